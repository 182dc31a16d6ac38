package openstack

import (
	"cmp"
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
	if isPassword(r) || !r.Get(password).Empty() {
		values[username.Name] = p.Name()
		values[password.Name] = p.Secret().Reveal()
	}
	if !isPassword(r) {
		values[credentialID.Name] = p.KeystoneID()
		values[credentialSecret.Name] = p.Secret().Reveal()
	}
	maps.DeleteFunc(values, func(_, value string) bool { return value == "" })
	return values, nil
}

// scopeFields returns the real domain and project, as the broker itself logs in with them.
func (m *minter) scopeFields(r root.Root) map[string]string {
	login := m.passwordLogin(r)
	values := map[string]string{projectID.Name: login.Scope.ProjectID, projectName.Name: login.Scope.ProjectName}
	if m.spec.ProjectID+m.spec.ProjectName == "" {
		values[projectName.Name] = r.Get(projectName).Reveal() // Gardener demands it, even beside an id.
	}
	namesDomain := m.spec.DomainName != "" || m.spec.ProjectDomainName != "" ||
		!r.Get(domainName).Empty() || !r.Get(userDomainName).Empty() || !r.Get(projectDomainName).Empty()
	if !isPassword(r) && !namesDomain {
		return values // An application credential is in no default domain.
	}
	// A client that knows only one domain also looks for the project there. The placeholder's user is in any.
	ofProject := cmp.Or(login.Scope.DomainName, login.DomainName)
	values[domainName.Name] = ofProject
	if ofProject != login.DomainName || !r.Get(userDomainName).Empty() || !r.Get(projectDomainName).Empty() {
		values[userDomainName.Name] = login.DomainName
		values[projectDomainName.Name] = ofProject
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
