package authz

import (
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providers"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/text/printable"
)

// DecideRelay says whether the broker may make a request for a caller.
func (p *Policy) DecideRelay(c Caller, r ref.Ref, method, rawURL string) Decision {
	target, err := endpoint.ParseTarget(rawURL)
	if err != nil {
		return Decision{Endpoint: endpoint.Redact(rawURL), Denial: fault.New(fault.InvalidRequest, "the URL %v", err)}
	}
	if !slices.Contains(config.Methods(), method) {
		return Decision{Endpoint: target.Endpoint.String(), Denial: fault.New(fault.InvalidRequest,
			"the method must be one of %s", strings.Join(config.Methods(), ", "))}
	}
	d := p.pair(c, r, target.Endpoint, providers.ForRelaying)
	d.Endpoint = target.Endpoint.Origin() + target.Path()
	if d.Denial != nil {
		return d
	}
	switch doc := d.Credential; {
	case doc.JudgedByAction(): // The action may be in the body, so the provider applies the rules.
	case doc.Spec.Rules != nil && !slices.ContainsFunc(doc.Spec.Rules,
		func(rule config.Rule) bool { return rule.Allows(method, target.Segments) }):
		return d.deny(fault.New(fault.RequestNotAllowed,
			"no rule of Credential %q allows %s %s", doc.Name, method, printable.Clip(target.Path(), 200)))
	}
	d.Grant.method, d.Grant.target = method, target
	return d
}

// DecideDescribe says whether a caller may learn what its relayed session is, without its secret.
func (p *Policy) DecideDescribe(c Caller, r ref.Ref, rawEndpoint string) Decision {
	d := p.parseAndPair(c, r, rawEndpoint, providers.ForDescribing)
	if d.Denial == nil && !d.Credential.Describable() {
		return d.deny(fault.New(fault.RequestNotAllowed, "Credential %q is not for %s, and has no session to describe",
			d.Credential.Name, providers.DescribableTitles()))
	}
	return d
}

// Request returns what may be relayed. The method is empty unless DecideRelay made the grant.
func (g Grant) Request() (method string, target endpoint.Target) { return g.method, g.target }
