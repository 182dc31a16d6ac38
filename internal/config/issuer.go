package config

import (
	"cmp"
	"strings"

	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/text/printable"
)

// An Issuer vouches for callers.
type Issuer struct {
	Origin
	Spec IssuerSpec

	// What the spec's files and inline text hold.
	JWKS []byte
	CA   []byte
}

// IssuerSpec says how callers prove who they are. Exactly one of jwt, kubernetes and x509 is set.
// +kubebuilder:validation:XValidation:rule="[has(self.jwt), has(self.kubernetes), has(self.x509)].exists_one(set, set)",message="needs exactly one of jwt, kubernetes, x509"
type IssuerSpec struct {
	// The tenant whose own cluster this is. Only that tenant's Credentials can then list the Issuer, and only with the
	// profile csi. It needs jwt, with an issuer and audience that no other tenant's Issuer has.
	// +kubebuilder:validation:MinLength=1
	// +nullable
	Tenant string `json:"tenant,omitempty"`
	// Accepts signed tokens, such as those of an OIDC provider.
	// +nullable
	JWT *JWTIssuer `json:"jwt,omitempty"`
	// Accepts client certificates that these CAs have signed.
	// +nullable
	X509 *Trust `json:"x509,omitempty"`
	// Accepts service account tokens, and has the cluster review each one.
	// +nullable
	Kubernetes *KubernetesIssuer `json:"kubernetes,omitempty"`
}

// KubernetesIssuer asks a cluster about its service accounts' tokens.
type KubernetesIssuer struct {
	// The audience that a token must have. The default is "credbroker".
	// +nullable
	Audience string `json:"audience,omitempty"`
	// A kubeconfig file for a cluster other than the broker's own. A custom resource cannot set it.
	// +kubebuilder:validation:XValidation:rule="false",message="a resource cannot name a file on the broker's disk"
	// +nullable
	Kubeconfig string `json:"kubeconfig,omitempty"`
}

// JWTIssuer accepts signed tokens. With no jwks, jwksFile or jwksURL, it finds its keys by OIDC discovery. Its
// CAs are for the server that the keys are fetched from.
type JWTIssuer struct {
	// The value that a token's iss claim must have.
	// +nullable
	Issuer string `json:"issuer"`
	// A value that a token's aud claim must hold.
	// +nullable
	Audience string `json:"audience"`
	// The public keys, as the text of a JSON Web Key Set. By default, keys are found by OIDC discovery.
	// +nullable
	JWKS string `json:"jwks,omitempty"`
	// A file that holds the public keys. A custom resource cannot set it; use jwks there.
	// +kubebuilder:validation:XValidation:rule="false",message="a resource cannot name a file on the broker's disk"
	// +nullable
	JWKSFile string `json:"jwksFile,omitempty"`
	// The URL to fetch the public keys from. It is needed when discovery points to another host.
	// +nullable
	JWKSURL string `json:"jwksURL,omitempty"`
	// A file that holds a bearer token for fetching the keys. A custom resource cannot set it.
	// +kubebuilder:validation:XValidation:rule="false",message="a resource cannot name a file on the broker's disk"
	// +nullable
	TokenFile string `json:"tokenFile,omitempty"`
	Trust     `json:",inline"`
}

// Trust names CA certificates, in a file or inline.
type Trust struct {
	// A file that holds the CA certificates. A custom resource cannot set it; use caBundle there.
	// +kubebuilder:validation:XValidation:rule="false",message="a resource cannot name a file on the broker's disk"
	// +nullable
	CAFile string `json:"caFile,omitempty"`
	// The CA certificates, as PEM text. In x509, they sign the callers' certificates. In jwt, they replace the
	// system's CAs for fetching keys.
	// +nullable
	CABundle string `json:"caBundle,omitempty"`
}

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
