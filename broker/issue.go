package broker

import (
	"context"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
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
	forRelaying *provider.Session // nil unless the grant is for relaying
	grant       authz.Grant
	controls    *controls // what the release was checked against
}

// with adds as much of a session as the grant's purpose allows.
func (r Release) with(s *provider.Session) Release {
	r.description = s.Description
	switch r.grant.Purpose() {
	case providers.ForHandingOut:
		r.Session = s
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

// issue is the only way to a caller's session. Its callers must record the line.
func (b *Broker) issue(ctx context.Context, call *Call, r ref.Ref, rawEndpoint string, decide decider, line *audit.Entry) (Release, error) {
	for {
		decision := decide(call.state.policy, call.caller, r, rawEndpoint)
		describe(line, r, decision.Credential)
		line.Endpoint = decision.Endpoint
		if decision.Denial != nil {
			return Release{}, decision.Denial
		}
		grant := decision.Grant
		controls, err := b.controls()
		if err != nil {
			return Release{}, err
		}
		if err := controls.check(grant); err != nil {
			return Release{}, err
		}

		held, how, err := b.session(ctx, call.state.entries[grant.Credential().Name], grant, controls)
		if err != nil {
			return Release{}, err
		}

		// A mint takes time, in which the caller may have lost its right, or the session been revoked.
		if b.state.Load() != call.state || b.news.latest.Load().controls != controls || controls.revoked[held.leaseID] {
			if err := b.login(ctx, call); err != nil {
				return Release{}, err
			}
			continue
		}
		held.describe(line)
		line.Cache = how
		return Release{
			Credential: grant.Credential(), Endpoint: grant.Endpoint(),
			RenewAt: held.renewAt, LeaseID: held.leaseID, grant: grant, controls: controls,
		}.with(held.Session), nil
	}
}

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
		if docs = call.state.policy.Credentials(call.caller, page.Token, size+1); len(docs) > size {
			docs, next = docs[:size], docs[size-1].Name
		}
		return docs, nil
	})
	if err != nil {
		return nil, "", err
	}
	return docs, next, nil
}
