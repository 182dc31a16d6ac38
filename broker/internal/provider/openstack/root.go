package openstack

import (
	"errors"
	"fmt"
	"strings"

	"github.com/credbroker/credbroker/broker/internal/root"
)

var (
	username          = field("USERNAME", 0)
	password          = field("PASSWORD", root.Always)
	domainName        = field("DOMAIN_NAME", 0).AsScope()
	userDomainName    = field("USER_DOMAIN_NAME", 0).AsScope()
	projectDomainName = field("PROJECT_DOMAIN_NAME", 0).AsScope()
	projectID         = also("TENANT_ID", field("PROJECT_ID", 0)).AsScope()
	projectName       = also("TENANT_NAME", field("PROJECT_NAME", 0)).AsScope()
	credentialID      = field("APPLICATION_CREDENTIAL_ID", 0)
	credentialSecret  = field("APPLICATION_CREDENTIAL_SECRET", root.Always)

	userID            = added("USER_ID", 0)
	domainID          = added("DOMAIN_ID", 0).AsScope()
	userDomainID      = added("USER_DOMAIN_ID", 0).AsScope()
	projectDomainID   = added("PROJECT_DOMAIN_ID", 0).AsScope()
	defaultDomainID   = also("DEFAULT_DOMAIN", added("DEFAULT_DOMAIN_ID", 0)).AsScope()
	defaultDomainName = added("DEFAULT_DOMAIN_NAME", 0).AsScope()
	credentialName    = added("APPLICATION_CREDENTIAL_NAME", 0)
	authType          = added("AUTH_TYPE", 0)

	// These are read only to be refused.
	trustID          = added("TRUST_ID", 0)
	systemScope      = added("SYSTEM_SCOPE", 0)
	identityProvider = added("IDENTITY_PROVIDER", 0)
	passcode         = added("PASSCODE", root.Always)
)

// clientPrefix begins the variables of OpenStack's own clients.
const clientPrefix = "OS_"

func field(name string, guessableBelow int) root.Field {
	return root.Field{Name: name, ClientPrefix: clientPrefix, Optional: true, GuessableBelow: guessableBelow}
}

func added(name string, guessableBelow int) root.Field {
	f := field(name, guessableBelow)
	f.Added = true
	return f
}

// also gives a field another name as a variable.
func also(name string, f root.Field) root.Field {
	f.Variables = append(f.Variables, name)
	return f
}

var fields = root.Declared("openstack",
	username, password, domainName, userDomainName, projectDomainName, projectID, projectName,
	credentialID, credentialSecret,
	userID, domainID, userDomainID, projectDomainID, defaultDomainID, defaultDomainName, credentialName, authType,
	trustID, systemScope, identityProvider, passcode)

// unsupported has the fields that ask for a login which the broker does not make.
var unsupported = []struct {
	field root.Field
	what  string
}{
	{trustID, "a token of a trust"},
	{systemScope, "a token of the whole system"},
	{identityProvider, "a federated login"},
	{passcode, "a second factor"},
}

func (*minter) Fields() []root.Field { return fields }

func has(r root.Root, f root.Field) bool { return !r.Get(f).Empty() }

// isPassword is false for half an application credential too, so that a slip does not bring a password into use.
func isPassword(r root.Root) bool { return !has(r, credentialID) && !has(r, credentialSecret) }

func (m *minter) Check(r root.Root) error {
	for _, u := range unsupported {
		if has(r, u.field) {
			return fmt.Errorf("%s asks for %s, which the broker does not support; "+
				"use a project's password or application credential, and remove it", u.field.Name, u.what)
		}
	}
	if err := checkAuthType(r); err != nil {
		return err
	}
	if isPassword(r) {
		return m.checkPassword(r)
	}
	return m.checkCredential(r)
}

// checkAuthType takes the names of keystoneauth's plugins.
func checkAuthType(r root.Root) error {
	plugin := strings.TrimPrefix(strings.ToLower(r.Get(authType).Reveal()), "v3")
	switch {
	case plugin == "password" && !isPassword(r):
		return errors.New(
			"AUTH_TYPE asks for a password, but the root has an application credential; remove one of them")
	case plugin == "applicationcredential" && isPassword(r):
		return errors.New("AUTH_TYPE asks for an application credential, but there is no APPLICATION_CREDENTIAL_SECRET")
	case plugin != "" && plugin != "password" && plugin != "applicationcredential":
		return errors.New(
			"AUTH_TYPE must be password, v3password or v3applicationcredential; no other login is supported")
	}
	return nil
}

func (m *minter) checkPassword(r root.Root) error {
	switch scope := m.scope(r); {
	case !has(r, password) && has(r, credentialName):
		return errors.New("APPLICATION_CREDENTIAL_NAME needs APPLICATION_CREDENTIAL_SECRET")
	case !has(r, password), !has(r, username) && !has(r, userID):
		return errors.New(
			"OpenStack needs USERNAME and PASSWORD, or APPLICATION_CREDENTIAL_ID and APPLICATION_CREDENTIAL_SECRET; " +
				"USER_ID may stand for USERNAME, and a TOKEN is no root")
	case scope.ProjectID+scope.ProjectName == "":
		return errors.New(
			"a password needs a project; " +
				"add PROJECT_ID or PROJECT_NAME, or set spec.openstack.projectID or projectName")
	}
	return nil
}

func (m *minter) checkCredential(r root.Root) error {
	switch {
	case !has(r, credentialSecret), !has(r, credentialID) && !has(r, credentialName):
		return errors.New("an application credential needs both APPLICATION_CREDENTIAL_ID and " +
			"APPLICATION_CREDENTIAL_SECRET; APPLICATION_CREDENTIAL_NAME with its user may stand for the id")
	case !has(r, credentialID) && !has(r, username) && !has(r, userID):
		return errors.New("APPLICATION_CREDENTIAL_NAME needs the USERNAME or USER_ID of its owner")
	case m.spec.Roles != nil || m.spec.AccessRules != nil:
		return errors.New(
			"spec.openstack.roles and accessRules cannot narrow a root that is an application credential; " +
				"remove them and create it with those limits, or use a password")
	}
	return nil
}
