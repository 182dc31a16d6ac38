package authz

import (
	"slices"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/text/printable"
)

// A Scope is the tenants for which an operator holds a verb. The zero Scope has none.
type Scope struct {
	caller  Caller
	all     bool
	tenants []string
}

// All reports whether the scope has every tenant.
func (s Scope) All() bool { return s.all }

// Tenants returns the scope's tenants, or nil if it has all.
func (s Scope) Tenants() []string {
	if s.all {
		return nil
	}
	return append([]string{}, slices.Compact(slices.Sorted(slices.Values(s.tenants)))...)
}

// Has reports whether the scope has a tenant.
func (s Scope) Has(tenant string) bool { return s.all || slices.Contains(s.tenants, tenant) }

// Scope returns where Operator documents give a caller a verb, or a denial if nowhere.
func (p *Policy) Scope(c Caller, verb string) (Scope, error) {
	s := Scope{caller: c}
	for pat := range p.admitting(c) {
		for _, doc := range pat.operators {
			if c.tenant == "" && slices.Contains(doc.Spec.Verbs, verb) {
				s.all = s.all || doc.Spec.Tenants == nil
				s.tenants = append(s.tenants, doc.Spec.Tenants...)
			}
		}
	}
	if !s.all && len(s.tenants) == 0 {
		return Scope{}, fault.New(fault.NotAllowed,
			"this needs an Operator document that gives the caller the verb %q", verb)
	}
	return s, nil
}

func (p *Policy) visible(s Scope, r ref.Ref) []*config.Credential {
	return slices.DeleteFunc(slices.Clone(p.selectable.find(r)),
		func(doc *config.Credential) bool { return !s.Has(doc.Tenant) })
}

// DecideProbe grants a trial mint in the operator's name.
func (p *Policy) DecideProbe(s Scope, r ref.Ref) Decision {
	if err := r.Check(); err != nil {
		return Decision{Denial: fault.New(fault.InvalidRequest, "%v", err)}
	}
	visible := p.visible(s, r)
	if len(visible) == 0 {
		return Decision{Denial: fault.New(fault.NotAllowed,
			"no Credential of this operator's tenants has that reference; 'credctl status' lists them")}
	}
	doc, denial := p.only(visible, r)
	if denial != nil {
		return Decision{Denial: denial}
	}
	return Decision{Credential: doc, Grant: forOwnUse(s.caller, doc, doc.Endpoints[0])}
}

// SelfCheck grants a trial mint in the broker's own name, which no Issuer can vouch for.
func (*Policy) SelfCheck(doc *config.Credential) Grant {
	return forOwnUse(Caller{subject: "credbroker-verify"}, doc, doc.Endpoints[0])
}

var errNoCaller = fault.New(fault.InvalidRequest,
	"give an Issuer's name, and a subject of at most %d bytes on one line", config.MaxSubject)

// Suppose returns a caller to ask questions about. No grant to it allows anything.
func (p *Policy) Suppose(issuer, subject string) (Caller, error) {
	if !validSubject(subject) {
		return Caller{}, errNoCaller
	} else if p.issuerNamed(issuer) == nil {
		return Caller{}, fault.New(fault.InvalidRequest,
			"no Issuer is named %q; use the metadata.name of an Issuer document", printable.Clip(issuer, 253))
	}
	return p.supposed(issuer, subject), nil
}
