package broker

import (
	"context"
	"strings"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/revocation"
	"github.com/credbroker/credbroker/broker/internal/sessions"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/providers"
	"github.com/credbroker/credbroker/internal/ref"
)

// A Release is a session that a caller has been given.
type Release struct {
	// Session is nil unless the grant is for handing out.
	*provider.Session
	Credential *config.Credential
	// Endpoint is the entry of the allowlist that matched.
	Endpoint endpoint.URL
	RenewAt  time.Time
	LeaseID  string

	description []byte
	forRelaying *sessions.Session // nil unless the grant is for relaying
	grant       authz.Grant
	entry       *snapshot.Entry
	// These tell Watch when to decide again.
	revocations *revocation.List
	rootChanged <-chan struct{}
}

// with adds as much of a session as the grant's purpose allows.
func (r Release) with(s *sessions.Session) Release {
	r.description = s.Description
	switch r.grant.Purpose() {
	case providers.ForHandingOut:
		r.Session = s.Session
	case providers.ForRelaying:
		r.forRelaying = s
	case providers.ForDescribing, providers.ForOwnUse:
	}
	return r
}

// Issue returns a session if the operator has paired the caller, the reference
// and the endpoint.
func (b *Broker) Issue(ctx context.Context, call *Call, r ref.Ref, rawEndpoint string) (Release, error) {
	return recorded(b, call, func(line *audit.Entry) (Release, error) {
		return b.issue(ctx, call, r, rawEndpoint, (*authz.Policy).Decide, line)
	})
}

// A decider is one of the policy's decisions about a caller, a reference and a URL.
type decider func(*authz.Policy, authz.Caller, ref.Ref, string) authz.Decision

// issue is the only way to a caller's session. It fills in the audit line.
// The function that calls it must record that line.
func (b *Broker) issue(
	ctx context.Context, call *Call, r ref.Ref, rawEndpoint string, decide decider, line *audit.Entry,
) (Release, error) {
	for {
		// The documents must pair the caller, the Credential and the endpoint.
		decision := decide(call.state.Policy, call.caller, r, rawEndpoint)
		describe(line, r, decision.Credential)
		line.Endpoint, line.Profile = decision.Endpoint, strings.Join(decision.Profiles, ",")
		if decision.Denial != nil {
			return Release{}, decision.Denial
		}
		grant := decision.Grant

		// No operator may have suspended that use.
		revocations, err := b.revocations.Current()
		if err != nil {
			return Release{}, err
		}
		if denial := revocations.Check(grant); denial != nil {
			return Release{}, denial
		}

		// The session comes from the cache, or from a new mint. A relayed call may act in a role that it has assumed.
		entry, err := call.state.Entry(grant.Credential().Name).InRoleOf(grant, call.verified)
		if err != nil {
			return Release{}, err
		}
		var rootChanged <-chan struct{}
		if call.watches {
			rootChanged = entry.Root.Changed() // Taken before Get, so that a change during the mint is not missed.
		}
		session, hitOrMiss, err := b.sessions.Get(ctx, entry, grant, revocations)
		if err != nil {
			return Release{}, err
		}

		// A mint takes time, in which the caller may have lost its right, or the session been revoked.
		// If that may be so, the caller logs in under the current documents and is decided on again.
		now := b.documents.Current()
		isUpheld := now == call.state || now.Policy.KeepsIssuer(call.state.Policy, call.caller) &&
			decide(now.Policy, call.caller, r, rawEndpoint).Grant.Credential() == grant.Credential()
		if !isUpheld || b.revocations.Latest() != revocations || revocations.IsRevoked(session.LeaseID) {
			if err := b.login(ctx, call); err != nil {
				return Release{}, err
			}
			continue
		}
		call.state = now

		session.Describe(line)
		line.Cache = hitOrMiss
		return Release{
			Credential: grant.Credential(), Endpoint: grant.Endpoint(),
			RenewAt: session.RenewAt, LeaseID: session.LeaseID,
			grant: grant, entry: entry, revocations: revocations, rootChanged: rootChanged,
		}.with(session), nil
	}
}

// describe adds to an audit line what was asked for, and the Credential that it selects, if any.
func describe(line *audit.Entry, r ref.Ref, doc *config.Credential) {
	if r.Check() == nil { // What is not a reference may be a secret, pasted by mistake.
		line.Reference = r.String()
	}
	if doc != nil {
		line.Tenant, line.Credential = doc.Tenant, doc.Name
	}
}

// List returns a page of the Credentials that list the caller, and the next page's token.
func (b *Broker) List(call *Call, page Page) ([]*config.Credential, string, error) {
	var next string
	docs, err := recorded(b, call, func(*audit.Entry) (docs []*config.Credential, err error) {
		size, err := page.size()
		if err != nil {
			return nil, err
		}
		docs = call.state.Policy.Credentials(call.caller, page.Token, size+1)
		if len(docs) > size {
			docs, next = docs[:size], docs[size-1].Name
		}
		return docs, nil
	})
	if err != nil {
		return nil, "", err
	}
	return docs, next, nil
}
