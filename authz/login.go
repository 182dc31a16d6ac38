package authz

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"time"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/text/printable"
)

const (
	maxTokenSize = 16 << 10
	maxLogins    = 100_000
	// loginLife is how long a checked signature is remembered, and so how long
	// a token outlasts a key that its issuer has withdrawn.
	loginLife = time.Minute
)

// loginFailed is the one answer to every bad token or certificate.
var loginFailed = fault.New(fault.Unauthenticated,
	"the caller's token or certificate is missing or was not accepted; the broker's audit log has the reason")

// A Caller is an authenticated identity. The zero Caller matches no document.
type Caller struct {
	issuer, subject string
	tenant          string // only from a tenant's Issuer
	expires         time.Time
	pod             *pod // only from a kubernetes Issuer
	listed          bool
	supposed        bool // in a Question, and taken to meet every condition
}

// Issuer returns the name of the Issuer document that vouched for the caller.
func (c Caller) Issuer() string { return c.issuer }

// Subject returns the caller's name at its issuer.
func (c Caller) Subject() string { return c.subject }

// Expires returns when the caller's token or certificate expires.
func (c Caller) Expires() time.Time { return c.expires }

// Listed reports whether any document lists the caller. That alone allows nothing.
func (c Caller) Listed() bool { return c.listed }

// A Proof is what a caller presented. It has no field for where the caller is,
// since that grants nothing.
type Proof struct {
	// Token, if there is one, decides alone: a bad token is not saved by a good certificate.
	Token secret.Value
	// Certificates is the chain whose key the TLS handshake proved, leaf first.
	Certificates []*x509.Certificate
}

// A login is remembered across changes of the documents, so it holds nothing that it learned from Credentials.
type login struct {
	caller Caller
	until  time.Time
	issuer *issuer
	// inspected is what was asked about the caller's pod.
	inspected inspection
	// err is a cluster's refusal, which is remembered so that it is not asked over and over.
	err error
}

// stands reports whether a remembered login is as good as a new one.
func (p *Policy) stands(l login, now time.Time) bool {
	switch {
	case !now.Before(l.until):
		return false
	case l.err != nil:
		return true
	case !now.Before(l.caller.expires), l.issuer != p.issuerNamed(l.caller.issuer):
		return false
	}
	return l.caller.pod == nil || l.inspected == p.inspectionOf(l.caller)
}

// KeepsIssuer reports whether p has, unchanged, the Issuer that vouched for a caller under an earlier Policy.
// If it does not, the caller must log in again.
func (p *Policy) KeepsIssuer(earlier *Policy, c Caller) bool {
	return p.issuerNamed(c.issuer) == earlier.issuerNamed(c.issuer)
}

// withListed returns the caller with what p's documents say of it.
func (p *Policy) withListed(c Caller) Caller {
	for range p.admitting(c) {
		c.listed = true
		break
	}
	return c
}

// Authenticate returns the caller that a proof stands for.
func (p *Policy) Authenticate(ctx context.Context, proof Proof) (Caller, error) {
	token := proof.Token.Reveal()
	var key [sha256.Size]byte
	switch {
	case len(token) > maxTokenSize:
		return Caller{}, fault.New(fault.Unauthenticated,
			"the caller's token is longer than the limit of %d KiB", maxTokenSize>>10)
	case token != "":
		key = p.digests.of(token)
	case len(proof.Certificates) > 0:
		// Certificates are public. The flipped bit keeps one that is sent as a
		// token from finding the login of its owner.
		key = sha256.Sum256(proof.Certificates[0].Raw)
		key[0] ^= 1
	default:
		return Caller{}, loginFailed.Because("no bearer token and no client certificate")
	}

	now := time.Now()
	if known, ok := p.logins.GetIfPresent(key); ok && p.stands(known, now) {
		return p.withListed(known.caller), known.err
	}
	var l login
	if token != "" {
		l.caller, l.err = p.verifyToken(ctx, token)
	} else {
		l.caller, l.err = p.verifyCertificates(proof.Certificates)
	}
	l.issuer = p.issuerNamed(l.caller.issuer)
	switch {
	case errors.Is(l.err, errReviewed), l.caller.pod != nil:
		l.until, l.inspected = now.Add(reviewLife), p.inspectionOf(l.caller)
		p.logins.Set(key, l)
	case l.err == nil && l.issuer.mayRemember():
		l.until = now.Add(loginLife)
		p.logins.Set(key, l)
	}
	return p.withListed(l.caller), l.err
}

// soleIssuer asks each issuer in turn. If two vouch for a caller, the operator
// has not said who it is.
func soleIssuer[I any](issuers []I, verify func(I) (Caller, error)) (Caller, error) {
	var caller Caller
	var errs []error
	for _, issuer := range issuers {
		c, err := verify(issuer)
		switch {
		case err != nil:
			errs = append(errs, err)
		case caller != Caller{}:
			return Caller{}, loginFailed.Because("both Issuer %s and Issuer %s accept the caller; remove one",
				caller.issuer, c.issuer)
		default:
			caller = c
		}
	}
	err := errors.Join(errs...)
	switch {
	case caller == Caller{} && errors.Is(err, errReviewed):
		return Caller{}, errors.Join(loginFailed.Because("%v", err), errReviewed)
	case caller == Caller{} && errors.Is(err, errIssuerUnavailable):
		return Caller{}, fault.New(fault.IssuerUnavailable, "the broker cannot reach the caller's issuer at present").
			Because("%v", err).Retry(time.Second)
	case caller == Caller{}:
		return Caller{}, loginFailed.Because("%v", err)
	case !validSubject(caller.subject):
		return Caller{}, loginFailed.Because(
			"Issuer %s: the subject is missing, over %d bytes, or has an invisible character", caller.issuer, config.MaxSubject)
	}
	return caller, nil
}

func validSubject(s string) bool { return s != "" && len(s) <= config.MaxSubject && printable.Is(s) }
