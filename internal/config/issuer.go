package config

import (
	"cmp"
	"strings"

	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/text/printable"
)

func (i *Issuer) check(r *Report) {
	i.checkTenant(r)
	switch jwt, x509, cluster := i.Spec.JWT, i.Spec.X509, i.Spec.Kubernetes; {
	case jwt != nil && x509 == nil && cluster == nil:
		i.checkJWT(jwt, r)
	case x509 != nil && jwt == nil && cluster == nil:
		if (x509.CAFile == "") == (x509.CABundle == "") {
			r.Errorf(i.Origin, "spec.x509", "needs exactly one of caFile and caBundle")
		}
	case cluster != nil && jwt == nil && x509 == nil:
		cluster.Audience = cmp.Or(cluster.Audience, "credbroker")
	default:
		r.Errorf(i.Origin, "spec", "needs exactly one of jwt, kubernetes and x509")
	}
}

func (i *Issuer) checkJWT(jwt *JWTIssuer, r *Report) {
	if jwt.Issuer == "" || !printable.Is(jwt.Issuer) {
		r.Errorf(i.Origin, "spec.jwt.issuer", "is required, on one line: the iss claim of the tokens")
	}
	if jwt.Audience == "" || !printable.Is(jwt.Audience) {
		r.Errorf(i.Origin, "spec.jwt.audience",
			"is required, on one line: an aud claim that only this broker accepts, such as credbroker")
	}
	if jwt.CAFile != "" && jwt.CABundle != "" {
		r.Errorf(i.Origin, "spec.jwt.caBundle", "cannot be used with caFile; keep one")
	}
	switch {
	case jwt.JWKSFile != "" && jwt.JWKS != "":
		r.Errorf(i.Origin, "spec.jwt.jwks", "cannot be used with jwksFile; keep one")
	case jwt.JWKSFile != "" || jwt.JWKS != "":
		if jwt.JWKSURL != "" || jwt.TokenFile != "" || jwt.Trust != (Trust{}) {
			r.Errorf(i.Origin, "spec.jwt",
				"jwks and jwksFile cannot be used with jwksURL, tokenFile, caFile or caBundle, which are "+
					"for fetching keys")
		}
	case jwt.JWKSURL != "":
		if _, err := endpoint.Parse(jwt.JWKSURL); err != nil {
			r.Errorf(i.Origin, "spec.jwt.jwksURL", "%v", err)
		}
	default:
		if _, err := endpoint.Parse(jwt.Issuer); err != nil || !strings.Contains(jwt.Issuer, "://") {
			r.Errorf(i.Origin, "spec.jwt.issuer",
				"is not an https URL, so its keys cannot be discovered; set jwksFile or jwksURL")
		}
	}
}

// inline takes the keys that the spec itself holds.
func (i *Issuer) inline() {
	if jwt := i.Spec.JWT; jwt != nil {
		i.JWKS, i.CA = []byte(jwt.JWKS), []byte(jwt.CABundle)
	} else if x509 := i.Spec.X509; x509 != nil {
		i.CA = []byte(x509.CABundle)
	}
}
