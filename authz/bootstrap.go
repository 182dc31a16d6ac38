package authz

import (
	"slices"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/ref"
)

func (p *Policy) warnOfStagedRoots(docs []*config.Bootstrap, report *config.Report) {
	for _, doc := range docs {
		for _, s := range doc.Spec.Secrets {
			if r := (ref.Ref{Kind: ref.Secret, Namespace: s.Namespace, Name: s.Name}); p.IsSource(r) {
				report.Warnf(doc.Origin, "spec.secrets",
					"lists %s, which is a Credential's root and will never be staged; "+
						"give machines a key of their own", r)
			}
		}
	}
}

// IsSource reports whether a Secret is the root of any Credential.
func (p *Policy) IsSource(secret ref.Ref) bool { return p.selectable.has(secret) }

// Bootstrap returns the one Bootstrap document that lists a caller and, unless name is empty, has that name.
func (p *Policy) Bootstrap(c Caller, name string) (*config.Bootstrap, error) {
	var found []*config.Bootstrap
	for pat := range p.admitting(c) {
		for _, doc := range pat.bootstraps {
			if c.tenant == "" && (name == "" || name == doc.Name) && !slices.Contains(found, doc) {
				found = append(found, doc)
				if len(found) > 1 {
					return nil, fault.New(fault.AmbiguousReference,
						"the Bootstrap documents %s and %s both list this caller; ask for one by name", found[0].Name, doc.Name)
				}
			}
		}
	}
	if found == nil {
		return nil, fault.New(fault.NotAllowed, "no such Bootstrap document lists this caller")
	}
	return found[0], nil
}

// ForBootData grants a session in the broker's own name, for keeping boot data at
// one of the Credential's endpoints.
func (*Policy) ForBootData(doc *config.Credential, url endpoint.URL) Grant {
	entry, ok := pairedEntry(doc, url)
	if !ok {
		return Grant{}
	}
	return forOwnUse(Caller{subject: "credbroker-bootstrap"}, doc, entry)
}
