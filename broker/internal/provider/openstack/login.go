package openstack

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/secret"
)

var _ provider.Authenticator = (*minter)(nil)

// Login has the project as its scope, since Keystone answers 401 for a wrong project too.
func (m *minter) Login(r root.Root) provider.Login {
	who := m.identity(r)
	id := provider.NewLoginID("openstack", m.keystone.url.String(),
		who.DomainID, who.DomainName, who.UserID, who.Username, who.Password,
		who.ApplicationCredentialID, who.ApplicationCredentialName, who.ApplicationCredentialSecret)
	if !isPassword(r) {
		return provider.Login{ID: id}
	}
	scope := m.scope(r)
	return provider.Login{
		ID:       id,
		Password: true,
		Scope:    fmt.Sprintf("%q %q %q %q", scope.ProjectID, scope.ProjectName, scope.DomainID, scope.DomainName),
		Unscoped: func(ctx context.Context) error {
			if err := tokens.Create(ctx, m.keystoneFor(r).as(secret.Value{}), who).Err; err != nil {
				return passwordLogin.explain(err)
			}
			return nil
		},
	}
}

// namesUser reports whether the login gives its user by name, and so needs the user's domain.
func namesUser(r root.Root) bool { return !has(r, credentialID) && !has(r, userID) }

// identity returns the root's login with no scope. An id comes before a name, as in keystoneauth.
func (m *minter) identity(r root.Root) *tokens.AuthOptions {
	get := func(f root.Field) string { return r.Get(f).Reveal() }
	if has(r, credentialID) {
		return &tokens.AuthOptions{
			ApplicationCredentialID: get(credentialID), ApplicationCredentialSecret: get(credentialSecret),
		}
	}
	who := &tokens.AuthOptions{UserID: get(userID)}
	if namesUser(r) {
		who.Username = get(username)
		who.DomainID, who.DomainName = m.userDomain(r).forLogin()
	}
	if isPassword(r) {
		who.Password = get(password)
	} else {
		who.ApplicationCredentialName, who.ApplicationCredentialSecret = get(credentialName), get(credentialSecret)
	}
	return who
}

// scope returns the project that the document names, or else the root.
func (m *minter) scope(r root.Root) tokens.Scope {
	scope := tokens.Scope{ProjectID: m.spec.ProjectID}
	if m.spec.ProjectID+m.spec.ProjectName == "" {
		scope.ProjectID = r.Get(projectID).Reveal()
	}
	if scope.ProjectID == "" {
		scope.ProjectName = cmp.Or(m.spec.ProjectName, r.Get(projectName).Reveal())
		scope.DomainID, scope.DomainName = m.projectDomain(r).forLogin()
	}
	return scope
}

// login returns a token of the root itself.
func (m *minter) login(ctx context.Context, r root.Root) (*token, error) {
	options, s := m.identity(r), rootLogin
	if isPassword(r) {
		options.Scope, s = m.scope(r), passwordLogin
	}
	return m.keystoneFor(r).login(ctx, s, options)
}

// agrees ignores case, as Keystone does. Nothing disagrees with what is not given.
func agrees(given, actual string) bool { return given == "" || strings.EqualFold(given, actual) }

// checkNames refuses a root that gives an id and a name for one thing, if the token shows that they are two things.
// Clients differ in which of the two they take.
func checkNames(r root.Root, t *token) error {
	ofUser, ofProject := t.User.domain(), t.Project.domain()
	for _, pair := range []struct {
		id, name root.Field
		actual   named
	}{
		{userID, username, t.User},
		{userDomainID, userDomainName, ofUser},
		{projectDomainID, projectDomainName, ofProject},
		{domainID, domainName, ofUser},
		{domainID, domainName, ofProject},
		{defaultDomainID, defaultDomainName, ofUser},
		{defaultDomainID, defaultDomainName, ofProject},
	} {
		isMeant := has(r, pair.id) && r.Get(pair.id).Reveal() == pair.actual.ID
		if isMeant && !agrees(r.Get(pair.name).Reveal(), pair.actual.Name) {
			return refused.Because("Keystone has another name for the root's %s than its %s; remove the wrong one",
				pair.id.Name, pair.name.Name)
		}
	}
	return nil
}

// overruled returns the fields that the token contradicts, because an id or an application credential came before
// them. Those that the document overrides are left out.
func (m *minter) overruled(r root.Root, t *token) (names []string) {
	compare := func(f root.Field, actual string) {
		if !agrees(r.Get(f).Reveal(), actual) {
			names = append(names, f.Name)
		}
	}
	compare(userID, t.User.ID)
	compare(username, t.User.Name)
	compare(credentialName, t.Credential.Name)
	if m.spec.DomainName == "" {
		compare(userDomainID, t.User.domain().ID)
		compare(userDomainName, t.User.domain().Name)
	}
	if m.spec.ProjectID+m.spec.ProjectName+m.spec.ProjectDomainName == "" {
		compare(projectID, t.Project.ID)
		compare(projectName, t.Project.Name)
		compare(projectDomainID, t.Project.domain().ID)
		compare(projectDomainName, t.Project.domain().Name)
	}
	return names
}
