package authz

import (
	"fmt"
	"strings"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providers"
	"github.com/credbroker/credbroker/internal/ref"
)

// notAllowed is the one answer for "no such Credential" and "not yours".
var notAllowed = fault.New(fault.NotAllowed,
	"no Credential by that reference lists this caller; 'credctl list' shows those that do")

// A Grant is the proof that a mint was allowed. The zero Grant allows nothing.
type Grant struct {
	caller     Caller
	credential *config.Credential
	endpoint   endpoint.URL
	purpose    providers.Purpose

	method string
	target endpoint.Target
}

// forOwnUse returns a grant whose session stays in the broker. The caller only names the session.
func forOwnUse(c Caller, doc *config.Credential, url endpoint.URL) Grant {
	return Grant{caller: c, credential: doc, endpoint: url, purpose: providers.ForOwnUse}
}

// Caller returns whom the grant is for.
func (g Grant) Caller() Caller { return g.caller }

// Credential returns what may be minted. It is nil in the zero Grant.
func (g Grant) Credential() *config.Credential { return g.credential }

// Endpoint returns the entry of the allowlist that matched.
func (g Grant) Endpoint() endpoint.URL { return g.endpoint }

// Purpose returns what the session may be used for.
func (g Grant) Purpose() providers.Purpose { return g.purpose }

// A Decision is the answer to a request.
type Decision struct {
	// Denial is nil if the request is allowed, and Grant is zero if it is not.
	Denial *fault.Error
	Grant  Grant
	// Credential is what the reference selected, even if the endpoint was refused.
	Credential *config.Credential
	// Endpoint is the requested endpoint in a form that is safe to record.
	Endpoint string
	// Profiles are those that the Credential gives the caller.
	Profiles []string

	requested endpoint.URL
	pattern   *pattern
}

func (d Decision) deny(denial *fault.Error) Decision {
	d.Denial, d.Grant = denial, Grant{}
	return d
}

// Decide says whether a caller may be handed a credential for an endpoint.
func (p *Policy) Decide(c Caller, r ref.Ref, rawEndpoint string) Decision {
	d := p.parseAndPair(c, r, rawEndpoint, providers.ForHandingOut)
	if d.Denial != nil {
		return d
	}
	if len(d.Profiles) > 0 {
		return d.deny(fault.New(fault.RelayOnly,
			"Credential %q holds the caller to %s, and so is never handed out to it; "+
				"make the call through credbroker-agent or Relay", d.Credential.Name, profilesInWords(d.Profiles)))
	}
	if d.Credential.OnlyRelayed() {
		return d.deny(fault.New(fault.RelayOnly,
			"Credential %q is never handed out; make the call through credbroker-agent or Relay", d.Credential.Name))
	}
	return d
}

func (p *Policy) parseAndPair(c Caller, r ref.Ref, rawEndpoint string, purpose providers.Purpose) Decision {
	url, err := endpoint.Parse(rawEndpoint)
	if err != nil {
		return Decision{
			Endpoint: endpoint.Redact(rawEndpoint),
			Denial:   fault.New(fault.InvalidRequest, "the endpoint %v", err),
		}
	}
	return p.pair(c, r, url, purpose)
}

// pair says whether the operator has paired a caller, a reference and an endpoint. Every decision goes through it.
func (p *Policy) pair(c Caller, r ref.Ref, url endpoint.URL, purpose providers.Purpose) Decision {
	d := Decision{Endpoint: url.String(), requested: url}
	if err := r.Check(); err != nil {
		d.Denial = fault.New(fault.InvalidRequest, "%v", err)
		return d
	}

	var selected []*config.Credential
	unmet := ""
	for pat := range p.patterns.matching(c.issuer, c.subject) {
		docs := c.withinTenant(pat.find(r))
		if len(docs) == 0 {
			continue
		}
		if why := c.unmet(pat.Caller); why != "" {
			unmet = why
		} else {
			selected, d.pattern = append(selected, docs...), pat
		}
	}
	if len(selected) == 0 && unmet != "" {
		d.Denial = notAllowed.Because("the Credential lists the caller on a condition that is not met: %s", unmet)
		return d
	}
	d.Credential, d.Denial = p.only(selected, r)
	if d.Denial != nil {
		return d
	}
	d.Profiles = c.profilesIn(d.Credential)
	if why := c.unmetProfile(d.Credential); len(d.Profiles) == 0 && why != "" {
		d.Denial = notAllowed.Because("the caller's profile has a condition that is not met: %s", why)
		return d
	}

	entry, ok := pairedEntry(d.Credential, url)
	if !ok {
		d.Denial = fault.New(fault.EndpointNotPaired,
			"%s is not paired with Credential %q; 'credctl list' shows the endpoints that are", url, d.Credential.Name)
		return d
	}
	if d.Credential.Spec.Suspended {
		d.Denial = fault.New(fault.Suspended, "an operator has suspended Credential %q", d.Credential.Name)
		return d
	}
	d.Grant.endpoint = entry
	if !c.supposed {
		d.Grant.caller, d.Grant.credential, d.Grant.purpose = c, d.Credential, purpose
	}
	return d
}

// Pairs is the part that all decisions share. Its Grant has the endpoint, and allows nothing.
func (p *Policy) Pairs(c Caller, r ref.Ref, url endpoint.URL) Decision {
	d := p.pair(c, r, url, 0)
	d.Grant = Grant{endpoint: d.Grant.endpoint}
	return d
}

// Selected returns one of the caller's Credentials that a reference selects, or nil. That allows nothing.
func (p *Policy) Selected(c Caller, r ref.Ref) *config.Credential {
	for pat := range p.admitting(c) {
		if docs := c.withinTenant(pat.find(r)); len(docs) > 0 {
			return docs[0]
		}
	}
	return nil
}

// pairedEntry returns the narrowest of a Credential's endpoints that covers url.
func pairedEntry(doc *config.Credential, url endpoint.URL) (entry endpoint.URL, ok bool) {
	for _, candidate := range doc.Endpoints {
		if candidate.Covers(url) && (!ok || entry.Covers(candidate)) {
			entry, ok = candidate, true
		}
	}
	return entry, ok
}

// only returns the one Credential that a reference selected.
func (p *Policy) only(selected []*config.Credential, r ref.Ref) (*config.Credential, *fault.Error) {
	selected = distinct(selected)
	switch {
	case len(selected) == 1:
		return selected[0], nil
	case len(selected) > 1:
		return nil, fault.New(fault.AmbiguousReference,
			"%s matches the Credentials %s; ask for one by name", r, names(selected))
	case !p.selectable.has(r):
		return nil, notAllowed.Because("no Credential has this reference")
	default:
		return nil, notAllowed.Because("the Credential exists, and is not this caller's")
	}
}

func names(docs []*config.Credential) string {
	const most = 20
	var list []string
	for _, doc := range docs[:min(most, len(docs))] {
		list = append(list, doc.Name)
	}
	if len(docs) > most {
		list = append(list, fmt.Sprintf("and %d more", len(docs)-most))
	}
	return strings.Join(list, ", ")
}
