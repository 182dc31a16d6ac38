package authz

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/time/rate"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/outbound"
	"github.com/credbroker/credbroker/internal/text/printable"
)

// clockLeeway is how far an issuer's clock may be ahead of ours. Expiry gets none.
const clockLeeway = time.Minute

// With a symmetric algorithm, whoever can check a token can also make one.
var algorithms = []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"}

type jwtIssuer struct {
	doc    *config.Issuer
	parser *jwt.Parser
	// The keys are fixed, or else remote.
	fixed   []publicKey
	remote  *remoteKeys
	cluster Cluster // of a kubernetes Issuer
	// remembered limits the logins of a tenant's Issuer that are remembered.
	remembered *rate.Limiter
}

func (i *jwtIssuer) audience() string {
	if spec := i.doc.Spec.Kubernetes; spec != nil {
		return spec.Audience
	}
	return i.doc.Spec.JWT.Audience
}

func (i *jwtIssuer) keys(ctx context.Context, id string) ([]publicKey, error) {
	if i.remote == nil {
		return i.fixed, nil
	}
	return i.remote.get(ctx, id)
}

func newJWTIssuer(doc *config.Issuer, previous *Policy, dial outbound.DialFunc, report *config.Report) *jwtIssuer {
	spec := doc.Spec.JWT
	i := &jwtIssuer{doc: doc, parser: jwt.NewParser(
		jwt.WithValidMethods(algorithms), jwt.WithIssuer(spec.Issuer), jwt.WithAudience(spec.Audience),
		jwt.WithExpirationRequired(), jwt.WithLeeway(clockLeeway),
	)}
	parse := parseKeySet
	if doc.Spec.Tenant != "" {
		parse, i.remembered = parseTenantKeySet, rate.NewLimiter(tenantLoginRate, tenantLoginBurst)
	}
	if spec.JWKSFile != "" || spec.JWKS != "" {
		var err error
		i.fixed, err = parse(doc.JWKS)
		if err != nil && spec.JWKS != "" {
			report.Errorf(doc.Origin, "spec.jwt.jwks", "%v", err)
		} else if err != nil {
			report.Errorf(doc.Origin, "spec.jwt.jwksFile", "%s %v", spec.JWKSFile, err)
		}
		return i
	}
	if previous != nil {
		old := previous.issuerNamed(doc.Name)
		if old != nil && old.jwt != nil && *old.doc.Spec.JWT == *spec && bytes.Equal(old.doc.CA, doc.CA) &&
			old.doc.Spec.Tenant == doc.Spec.Tenant {
			i.remote = old.jwt.remote
			return i
		}
	}
	roots := issuerCA(doc, "spec.jwt", spec.Trust, report)
	i.remote = &remoteKeys{fetch: discovery{*spec, outbound.Client(roots, dial), parse}.fetch}
	if doc.Spec.Tenant != "" {
		i.remote.fetch = withShortErrors(i.remote.fetch)
	}
	return i
}

func (p *Policy) verifyToken(ctx context.Context, token string) (Caller, error) {
	var unverified jwt.RegisteredClaims
	parsed, _, err := jwt.NewParser().ParseUnverified(token, &unverified)
	if err != nil {
		// The parser's own message can quote the token.
		return Caller{}, loginFailed.Because("the token is not a JWT with a known algorithm")
	}
	keyID, _ := parsed.Header["kid"].(string)
	issuers := slices.Concat(p.jwtIssuersOf(unverified.Issuer, ""), p.clustersFor(unverified.Subject, keyID))
	if tenants := p.tenantIssuerFor(&unverified); tenants != nil {
		return p.verifyTenantToken(ctx, token, unverified.Audience, issuers, tenants)
	}
	if len(issuers) == 0 {
		return Caller{}, loginFailed.Because(
			"no Issuer has the token's iss, %q; a tenant's Issuer must also be the only one with its aud",
			printable.Clip(unverified.Issuer, 200))
	}
	return soleIssuer(issuers, func(i *jwtIssuer) (Caller, error) { return p.verifyAt(ctx, i, token) })
}

func (p *Policy) verifyAt(ctx context.Context, i *jwtIssuer, token string) (Caller, error) {
	caller, err := i.verify(ctx, token)
	if err == nil && i.cluster != nil {
		caller, err = p.review(ctx, i, token, caller)
	}
	if err != nil {
		return Caller{}, fmt.Errorf("at Issuer %s: %w", i.doc.Name, err)
	}
	return caller, nil
}

func (i *jwtIssuer) verify(ctx context.Context, token string) (Caller, error) {
	var claims jwt.RegisteredClaims
	_, err := i.parser.ParseWithClaims(token, &claims, func(t *jwt.Token) (any, error) {
		if t.Header["crit"] != nil {
			return nil, errors.New("the token has critical header extensions")
		}
		id, _ := t.Header["kid"].(string)
		keys, err := i.keys(ctx, id)
		if err != nil {
			return nil, err
		}
		var set jwt.VerificationKeySet
		for _, k := range keys {
			if k.matches(id) && (k.algorithm == "" || k.algorithm == t.Method.Alg()) {
				set.Keys = append(set.Keys, k.key)
			}
		}
		if len(set.Keys) == 0 {
			return nil, errors.New("no key has the token's kid and alg")
		}
		if len(set.Keys) > 1 && i.doc.Spec.Tenant != "" { // The tenant could make each token cost hundreds of checks.
			return nil, errors.New("several keys have the token's kid and alg; give each key and token a kid")
		}
		return set, nil
	})
	if err != nil {
		return Caller{}, err
	}
	if !time.Now().Before(claims.ExpiresAt.Time) {
		return Caller{}, jwt.ErrTokenExpired
	}
	if claims.ExpiresAt.Year() > 9999 {
		return Caller{}, errors.New("the token's exp is past the year 9999; it must be in seconds")
	}
	return Caller{
		issuer: i.doc.Name, tenant: i.doc.Spec.Tenant, subject: claims.Subject, expires: claims.ExpiresAt.Time,
	}, nil
}
