package openstack

import (
	"cmp"

	"github.com/credbroker/credbroker/broker/internal/root"
)

// A domain is known by its id, its name or both.
type domain struct{ id, name string }

// domainFields are the two fields by which a root can give one domain.
type domainFields struct{ id, name root.Field }

var (
	userDomain    = domainFields{userDomainID, userDomainName}
	projectDomain = domainFields{projectDomainID, projectDomainName}
	bothDomains   = domainFields{domainID, domainName}
	defaultDomain = domainFields{defaultDomainID, defaultDomainName}
)

func (f domainFields) get(r root.Root) domain {
	return domain{id: r.Get(f.id).Reveal(), name: r.Get(f.name).Reveal()}
}

func (f domainFields) set(values map[string]string, d domain) {
	values[f.id.Name], values[f.name.Name] = d.id, d.name
}

// firstDomain returns the first of the domains that the root gives, or the zero value.
func firstDomain(r root.Root, order ...domainFields) domain {
	for _, f := range order {
		if d := f.get(r); d != (domain{}) {
			return d
		}
	}
	return domain{}
}

// forLogin returns only one of the two, as Keystone wants. The id comes first, as in keystoneauth.
func (d domain) forLogin() (id, name string) {
	if d.id != "" {
		return d.id, ""
	}
	return "", d.name
}

func (m *minter) userDomain(r root.Root) domain {
	return cmp.Or(
		domain{name: m.spec.DomainName},
		firstDomain(r, userDomain, bothDomains, defaultDomain),
		domain{name: "Default"})
}

// projectDomain is where a project's name is looked up.
func (m *minter) projectDomain(r root.Root) domain {
	inSpec := domain{name: cmp.Or(m.spec.ProjectDomainName, m.spec.DomainName)}
	// The document's domainName replaces the root's one domain, but not a second one that the root gives its project.
	hasSecond := projectDomain.get(r) != firstDomain(r, userDomain, bothDomains)
	if hasSecond && m.spec.ProjectName+m.spec.ProjectDomainName == "" {
		inSpec = cmp.Or(projectDomain.get(r), inSpec)
	}
	return cmp.Or(inSpec, firstDomain(r, projectDomain, bothDomains, defaultDomain), m.userDomain(r))
}
