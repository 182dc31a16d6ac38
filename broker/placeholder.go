package broker

import (
	"context"
	"strings"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/kube/adoption"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/secret"
)

// errWrongPlaceholder is the one answer for a placeholder that is unknown, incomplete or another caller's.
var errWrongPlaceholder = fault.New(fault.NotAllowed,
	"the placeholder is not that of any Credential that lists this caller; 'credctl placeholder' gives the current one")

// Placeholder returns what a platform is to hold in place of a Credential's root, by the names of the root's fields.
func (b *Broker) Placeholder(
	ctx context.Context, call *Call, r ref.Ref, stamp adoption.Stamp,
) (map[string]string, error) {
	serve := func(scope authz.Scope, line *audit.Entry) (map[string]string, error) {
		decision := call.state.Policy.DecideProbe(scope, r)
		describe(line, r, decision.Credential)
		if decision.Denial != nil {
			return nil, decision.Denial
		}
		entry := call.state.Entry(decision.Credential.Name)
		owner, ok := entry.Minter.(provider.PlaceholderOwner)
		if !ok {
			return nil, fault.New(fault.RequestNotAllowed, "a Credential for %s has no placeholder", entry.Doc.Provider())
		}
		current, err := b.placeholders.Current(entry.Doc)
		if err != nil {
			return nil, err
		}
		return owner.Placeholder(current, func() (root.Root, error) { return entry.Root.ReadStamped(ctx, stamp) })
	}
	return operated(b, call, config.VerbPlaceholder, serve)
}

// A Login is a client's attempt to log in with a placeholder.
type Login struct {
	PlaceholderID, URL string
	// Name is that of the user or the client, if the login has one.
	Name string
	// Proof is the password, the secret or the signed assertion.
	Proof secret.Value
}

// CheckLogin returns the Credential whose placeholder a client has logged in with. It mints nothing and
// allows nothing, so it does not look at suspensions: each call with the placeholder is decided on by itself.
func (b *Broker) CheckLogin(call *Call, login Login) (*config.Credential, error) {
	return recorded(b, call, func(line *audit.Entry) (*config.Credential, error) {
		line.Endpoint = endpoint.Redact(login.URL)
		return b.verifyLogin(call, login, line)
	})
}

func (b *Broker) verifyLogin(call *Call, login Login, line *audit.Entry) (*config.Credential, error) {
	entry, claimed, err := b.findPlaceholder(call, login.PlaceholderID, line)
	if err != nil {
		return nil, err
	}
	owner, ok := entry.Minter.(provider.LoginOwner)
	if !ok || !owner.VerifyLogin(claimed, login.Name, login.Proof) {
		return nil, errWrongPlaceholder.Because("the login does not have every part of the placeholder")
	}
	origin := owner.LoginURL().Origin()
	if !strings.HasPrefix(login.URL+"/", origin+"/") {
		return nil, fault.New(fault.EndpointNotPaired, "the clients of Credential %q log in at %s", entry.Doc.Name, origin)
	}
	return entry.Doc, nil
}

// decideRelay is the policy's DecideRelay, and also demands that a request's placeholder is still accepted.
// After it was verified, it may have been replaced, or its Credential's name may have passed to another tenant.
func (b *Broker) decideRelay(p *authz.Policy, c authz.Caller, x Exchange) authz.Decision {
	decision := p.DecideRelay(c, x.Ref, x.Method, x.URL)
	if decision.Denial == nil && !b.isAccepted(x.PlaceholderID, decision.Credential) {
		return authz.Decision{Denial: errReplacedPlaceholder, Endpoint: decision.Endpoint}
	}
	return decision
}

var errReplacedPlaceholder = errWrongPlaceholder.Because("the placeholder was replaced during the call")

// isAccepted reports whether a placeholder is still one of a Credential's tenant. It is true if the id is empty.
func (b *Broker) isAccepted(id string, doc *config.Credential) bool {
	if id == "" {
		return true
	}
	owner, _, _ := b.placeholders.Find(id) // With an error, there is no owner.
	return owner != nil && owner.Doc.Tenant == doc.Tenant
}

// verifyRequest returns the reference that a request's placeholder stands for, and that placeholder.
func (b *Broker) verifyRequest(call *Call, x Exchange, line *audit.Entry) (ref.Ref, placeholder.Placeholder, error) {
	entry, claimed, err := b.findPlaceholder(call, x.PlaceholderID, line)
	if err != nil {
		return ref.Ref{}, placeholder.Placeholder{}, err
	}
	proof := provider.Proof{Method: x.Method, URL: x.URL, Header: x.Header, Length: x.Length, BodySHA256: x.BodySHA256}
	owner, ok := entry.Minter.(provider.PlaceholderOwner)
	if !ok || !call.proved.Verify(owner, claimed, proof) {
		return ref.Ref{}, placeholder.Placeholder{},
			errWrongPlaceholder.Because("the request has the placeholder's id, but its secret or signature is wrong")
	}
	return ref.Ref{Name: entry.Doc.Name}, claimed, nil
}

// findPlaceholder returns the placeholder that has an id, if its Credential lists the caller. It verifies nothing.
func (b *Broker) findPlaceholder(
	call *Call, id string, line *audit.Entry,
) (*snapshot.Entry, placeholder.Placeholder, error) {
	entry, claimed, err := b.placeholders.Find(id)
	if err != nil {
		return nil, claimed, err
	}
	if entry == nil {
		return nil, claimed, errWrongPlaceholder.Because("no Credential has this placeholder; it may have been replaced")
	}
	line.Tenant, line.Credential = entry.Doc.Tenant, entry.Doc.Name
	if call.state.Policy.Selected(call.caller, ref.Ref{Name: entry.Doc.Name}) == nil {
		return nil, placeholder.Placeholder{},
			errWrongPlaceholder.Because("the placeholder's Credential does not list this caller")
	}
	return entry, claimed, nil
}
