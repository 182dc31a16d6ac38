package authz

import (
	"context"
	"crypto/rsa"
	"errors"
	"fmt"
	"slices"

	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/time/rate"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/text/printable"
)

// A tenant's admin makes the keys and tokens of the tenant's Issuer. These bound what they cost the broker.
const (
	maxTenantAudiences = 8
	maxTenantKeySet    = 64 << 10
	maxTenantRSABits   = 8192
	maxTenantError     = 300
	// The logins that are remembered for one Issuer, each second and at once. Others are checked at each call.
	tenantLoginRate  rate.Limit = 1
	tenantLoginBurst int        = 64
)

// parseTenantKeySet is parseKeySet for a tenant's Issuer.
func parseTenantKeySet(text []byte) ([]publicKey, error) {
	if len(text) > maxTenantKeySet {
		return nil, fmt.Errorf("is larger than the limit of %d KiB for a tenant's keys", maxTenantKeySet>>10)
	}
	keys, err := parseKeySet(text)
	for _, k := range keys {
		if key, ok := k.key.(*rsa.PublicKey); ok && key.N.BitLen() > maxTenantRSABits {
			return nil, fmt.Errorf("holds an RSA key of over %d bits, which is the limit for a tenant's", maxTenantRSABits)
		}
	}
	return keys, err
}

// withShortErrors is for keys from a tenant's server, whose bytes an error may quote.
func withShortErrors(fetch fetchFunc) fetchFunc {
	return func(ctx context.Context) ([]publicKey, error) {
		keys, err := fetch(ctx)
		if err != nil {
			return nil, errors.New(printable.Clip(err.Error(), maxTenantError))
		}
		return keys, nil
	}
}

// tenantIssuerFor returns the one tenant's Issuer that has a token's iss and one of its audiences, or else nil.
func (p *Policy) tenantIssuerFor(claims *jwt.RegisteredClaims) (only *jwtIssuer) {
	if len(claims.Audience) > maxTenantAudiences {
		return nil
	}
	for _, audience := range claims.Audience {
		if audience == "" { // The platform's Issuers are filed under that.
			continue
		}
		for _, i := range p.jwtIssuersOf(claims.Issuer, audience) {
			if only != nil && only != i {
				return nil
			}
			only = i
		}
	}
	return only
}

// verifyTenantToken leaves to the platform's Issuers any token that is or may be theirs. Keys are public, so a
// tenant's Issuer can list the platform's; that must not change who the platform's callers are.
func (p *Policy) verifyTenantToken(
	ctx context.Context, token string, audiences []string, platforms []*jwtIssuer, tenants *jwtIssuer,
) (Caller, error) {
	isForOthers := func(i *jwtIssuer) bool { return !slices.Contains(audiences, i.audience()) }
	mayBeTheirs := false
	verify := func(i *jwtIssuer) (Caller, error) {
		caller, err := p.verifyAt(ctx, i, token)
		if err == nil || errors.Is(err, errReviewed) || errors.Is(err, errIssuerUnavailable) {
			mayBeTheirs = true
		}
		return caller, err
	}
	caller, err := soleIssuer(slices.DeleteFunc(platforms, isForOthers), verify)
	if mayBeTheirs {
		return caller, err
	}

	caller, err = soleIssuer([]*jwtIssuer{tenants}, verify)
	// Each subject that logs in has its own allowance of audit lines, and the tenant can make up any number.
	if err == nil && !p.withListed(caller).listed {
		return Caller{}, loginFailed.Because("at Issuer %s: no Credential of its tenant lists %q",
			caller.issuer, printable.Clip(caller.subject, 200))
	}
	return caller, err
}

// mayRemember keeps one tenant's tokens from crowding the others' logins out.
func (i *issuer) mayRemember() bool {
	return i.jwt == nil || i.jwt.remembered == nil || i.jwt.remembered.Allow()
}

// supposed returns a caller that is taken to meet every condition on its pod.
func (p *Policy) supposed(issuer, subject string) Caller {
	c := Caller{issuer: issuer, subject: subject, supposed: true}
	if i := p.issuerNamed(issuer); i != nil {
		c.tenant = i.doc.Spec.Tenant
	}
	return c
}

// withinTenant drops the Credentials of other tenants, if the caller's Issuer has one. It leaves docs as they are.
// No document that loads lists such a caller elsewhere, and no decision relies on that.
func (c Caller) withinTenant(docs []*config.Credential) []*config.Credential {
	isForeign := func(doc *config.Credential) bool { return doc.Tenant != c.tenant }
	if c.tenant == "" || !slices.ContainsFunc(docs, isForeign) {
		return docs
	}
	return slices.DeleteFunc(slices.Clone(docs), isForeign)
}
