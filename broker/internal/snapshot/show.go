package snapshot

import (
	"slices"
	"strings"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/ref"
)

// Shown is a Credential as an operator sees it.
type Shown struct {
	Doc *config.Credential
	// TenantIssuers are those of its callers' Issuers that are bound to its tenant.
	TenantIssuers []string
}

var errNoReader = fault.New(fault.NotAllowed,
	"no Credential or template of this operator's tenants would read that Secret")

// Show finds a Credential. With supposed, it is the one that would read the Secret r if that had such metadata.
func (s *State) Show(scope authz.Scope, r ref.Ref, supposed *config.SecretMeta) (Shown, error) {
	decision := s.Policy.DecideProbe(scope, r)
	isWritten := decision.Denial == nil && decision.Credential.Template == ""
	isAbsent := decision.Denial != nil && decision.Denial.Reason == fault.NotAllowed
	switch {
	case supposed != nil && r.Kind != ref.Secret:
		return Shown{}, fault.New(fault.InvalidRequest, "only a Secret can be supposed; give secret:NAMESPACE/NAME")
	case decision.Denial != nil && (supposed == nil || !isAbsent):
		return Shown{}, decision.Denial
	case supposed == nil || isWritten:
		return s.shown(decision.Credential, nil), nil
	}
	meta := *supposed
	meta.Namespace, meta.Name = r.Namespace, r.Name
	return s.suppose(scope, meta)
}

// suppose yields for a Secret. It does not look for conflicts between Issuers, which only loading finds.
func (s *State) suppose(scope authz.Scope, meta config.SecretMeta) (Shown, error) {
	selecting := slices.DeleteFunc(slices.Clone(s.Templates), func(t *config.Template) bool { return !t.Selects(meta) })
	if len(selecting) == 0 || !scope.All() && !scope.Has(selecting[0].TenantOf(meta)) {
		return Shown{}, errNoReader
	}
	if len(selecting) > 1 {
		return Shown{}, fault.New(fault.InvalidRequest, "two templates would select that Secret, so neither would yield")
	}
	source := ref.Ref{Kind: ref.Secret, Namespace: meta.Namespace, Name: meta.Name}
	// Another tenant's Credential counts as absent, or an operator could try out which names exist.
	if other := s.Entry(meta.Name); other != nil && other.Doc.Source != source && scope.Has(other.Doc.Tenant) {
		return Shown{}, fault.New(fault.InvalidRequest, "a Credential with another source has that Secret's name")
	}
	var report config.Report
	yield := selecting[0].Yield(meta, &report)
	if problems := report.Errors(); len(problems) > 0 {
		return Shown{}, fault.New(fault.InvalidRequest, "the template %s would yield nothing: %s", selecting[0].Name, causes(problems))
	}
	return s.shown(yield.Credentials[0], yield.Issuers), nil
}

// causes puts the problems of one yield on one line.
func causes(problems []config.Problem) string {
	var texts []string
	for _, p := range problems {
		p.Origin = config.Origin{}
		texts = append(texts, p.String())
	}
	return strings.Join(texts, "; ")
}

func (s *State) shown(doc *config.Credential, yielded []*config.Issuer) Shown {
	var names []string
	for _, caller := range doc.Spec.Callers {
		isYielded := slices.ContainsFunc(yielded, func(i *config.Issuer) bool { return i.Name == caller.Issuer })
		tenant, _ := s.issuerTenants.Get(caller.Issuer)
		if isYielded || tenant != "" && tenant == doc.Tenant {
			names = append(names, caller.Issuer)
		}
	}
	slices.Sort(names)
	return Shown{doc, slices.Compact(names)}
}
