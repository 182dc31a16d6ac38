package openstack

import (
	"maps"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
)

var _ interface {
	provider.PlaceholderOwner
	provider.LoginOwner
} = (*minter)(nil)

// Placeholder gives both forms for a root that has both, so that an unused password is replaced too.
func (m *minter) Placeholder(p placeholder.Placeholder, readRoot func() (root.Root, error)) (map[string]string, error) {
	r, err := readRoot()
	if err != nil {
		return nil, err
	}
	values := m.scopeFields(r)
	hasPassword, hasName := has(r, password), has(r, credentialName)
	if hasPassword {
		values[password.Name] = p.Secret().Reveal()
	}
	if hasName && !isPassword(r) {
		values[credentialName.Name] = p.Name()
	}
	if has(r, userID) {
		values[userID.Name] = p.Name()
	}
	if has(r, username) && (hasPassword || hasName) || hasPassword && !has(r, userID) {
		values[username.Name] = p.Name()
	}
	if has(r, credentialID) {
		values[credentialID.Name] = p.KeystoneID()
	}
	if !isPassword(r) {
		values[credentialSecret.Name] = p.Secret().Reveal()
	}
	maps.DeleteFunc(values, func(_, value string) bool { return value == "" })
	return values, nil
}

// scopeFields returns the real domain and project, as the broker itself logs in with them.
func (m *minter) scopeFields(r root.Root) map[string]string {
	scope := m.scope(r)
	values := map[string]string{projectID.Name: scope.ProjectID, projectName.Name: scope.ProjectName}
	if m.spec.ProjectID+m.spec.ProjectName == "" {
		values[projectName.Name] = r.Get(projectName).Reveal() // Gardener demands it, even beside an id.
	}
	namesDomain := m.spec.DomainName+m.spec.ProjectDomainName != "" ||
		firstDomain(r, userDomain, projectDomain, bothDomains, defaultDomain) != domain{}
	if !namesDomain && !namesUser(r) && (!isPassword(r) || scope.ProjectID != "") {
		return values // This login is in no default domain.
	}
	ofUser := m.userDomain(r)
	ofProject := ofUser
	if scope.ProjectID == "" {
		ofProject = m.projectDomain(r)
	}
	// A client that knows only one domain also looks for the project there. The placeholder's user is in any.
	bothDomains.set(values, ofProject)
	if ofProject == ofUser && firstDomain(r, userDomain, projectDomain) == (domain{}) {
		return values
	}
	projectDomain.set(values, ofProject)
	if !has(r, userID) || userDomain.get(r) != (domain{}) { // gophercloud refuses a domain beside a user's id.
		userDomain.set(values, ofUser)
	}
	if ofProject.id != "" && !has(r, domainID) { // To the openstack CLI, a DOMAIN_ID can ask for another scope.
		bothDomains.set(values, bothDomains.get(r))
	}
	return values
}

func (*minter) VerifyRequest(p placeholder.Placeholder, proof provider.Proof) bool {
	tokens := proof.Header.Values("X-Auth-Token")
	return len(tokens) == 1 && p.HasSecret(tokens[0])
}

func (m *minter) LoginURL() endpoint.URL { return m.keystone.url }

// VerifyLogin takes either form, whatever the root is now. A login with a token has no name.
func (*minter) VerifyLogin(p placeholder.Placeholder, name string, proof secret.Value) bool {
	return p.HasSecret(proof.Reveal()) && (name == "" || name == p.Name() || name == p.KeystoneID())
}
