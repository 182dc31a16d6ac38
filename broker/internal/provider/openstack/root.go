package openstack

import (
	"cmp"
	"errors"

	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"

	"github.com/credbroker/credbroker/broker/internal/root"
)

var (
	username          = field("USERNAME", 0)
	password          = field("PASSWORD", root.Always)
	domainName        = field("DOMAIN_NAME", 0, "domain")
	userDomainName    = field("USER_DOMAIN_NAME", 0)
	projectDomainName = field("PROJECT_DOMAIN_NAME", 0)
	projectID         = field("PROJECT_ID", 0, "tenantID", "OS_TENANT_ID")
	projectName       = field("PROJECT_NAME", 0, "project", "tenant", "tenantName", "OS_TENANT_NAME")
	credentialID      = field("APPLICATION_CREDENTIAL_ID", 0)
	credentialSecret  = field("APPLICATION_CREDENTIAL_SECRET", root.Always)
)

func field(name string, guessableBelow int, aliases ...string) root.Field {
	return root.Field{Name: name, Aliases: append(aliases, "OS_"+name), Optional: true, GuessableBelow: guessableBelow}
}

var fields = root.Declared("openstack",
	username, password, domainName, userDomainName, projectDomainName, projectID, projectName, credentialID, credentialSecret)

func (*minter) Fields() []root.Field { return fields }

// isPassword is false for half an application credential too, so that a slip does not bring a password into use.
func isPassword(r root.Root) bool {
	return r.Get(credentialID).Empty() && r.Get(credentialSecret).Empty()
}

func (m *minter) Check(r root.Root) error {
	if !isPassword(r) {
		if r.Get(credentialID).Empty() || r.Get(credentialSecret).Empty() {
			return errors.New(
				"an application credential needs both APPLICATION_CREDENTIAL_ID and APPLICATION_CREDENTIAL_SECRET")
		} else if m.spec.Roles != nil || m.spec.AccessRules != nil {
			return errors.New(
				"spec.openstack.roles and accessRules cannot narrow a root that is an application credential; " +
					"remove them and create it with those limits, or use a password")
		}
		return nil
	}
	if r.Get(username).Empty() || r.Get(password).Empty() {
		return errors.New(
			"OpenStack needs USERNAME and PASSWORD, or APPLICATION_CREDENTIAL_ID and APPLICATION_CREDENTIAL_SECRET")
	}
	if scope := m.passwordLogin(r).Scope; scope.ProjectID+scope.ProjectName == "" {
		return errors.New(
			"a password needs a project; " +
				"add PROJECT_ID or PROJECT_NAME, or set spec.openstack.projectID or projectName")
	}
	return nil
}

func (m *minter) passwordLogin(r root.Root) *tokens.AuthOptions {
	get := func(f root.Field) string { return r.Get(f).Reveal() }
	domain := cmp.Or(m.spec.DomainName, get(userDomainName), get(domainName), "Default")
	scope := tokens.Scope{ProjectID: m.spec.ProjectID}
	if m.spec.ProjectID+m.spec.ProjectName == "" {
		scope.ProjectID = get(projectID)
	}
	if scope.ProjectID == "" {
		scope.ProjectName = cmp.Or(m.spec.ProjectName, get(projectName))
		scope.DomainName = cmp.Or(m.spec.ProjectDomainName, m.spec.DomainName, get(projectDomainName), get(domainName),
			domain)
	}
	return &tokens.AuthOptions{Username: get(username), Password: get(password), DomainName: domain, Scope: scope}
}
