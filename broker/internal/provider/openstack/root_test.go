package openstack

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/broker/internal/source/envsource"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/ref"
)

const (
	user = "USERNAME=u PASSWORD=marker "
	prod = user + "PROJECT_NAME=prod "
)

// fromVariables reads a root from words like USERNAME=u, as the variables of an envRef.
func fromVariables(t *testing.T, m *minter, words string) (root.Root, error) {
	env := map[string]string{}
	for word := range strings.FieldsSeq(words) {
		name, value, _ := strings.Cut(word, "=")
		env["MACHINE_"+name] = value
	}
	source := envsource.Source(func(name string) string { return env[name] })
	r, err := source.Read(t.Context(), &config.Credential{Source: ref.Ref{Name: "MACHINE"}}, m.Fields())
	if err != nil {
		return r, err
	}
	return r, m.Check(r)
}

func TestWhichDomainAppliesToWhat(t *testing.T) {
	for _, c := range []struct {
		spec config.OpenStack
		root string
		// The user's domain and the project's, each as ID/NAME.
		want string
	}{
		{root: prod, want: "/Default /Default"},
		{root: prod + "PROJECT_DOMAIN_ID=p", want: "/Default p/"},
		{root: prod + "USER_DOMAIN_ID=u", want: "u/ u/"},
		{root: prod + "DOMAIN_ID=d DOMAIN_NAME=D", want: "d/ d/"},
		{root: prod + "DOMAIN_ID=d USER_DOMAIN_NAME=U", want: "/U d/"},
		{root: prod + "DOMAIN_NAME=D PROJECT_DOMAIN_ID=p PROJECT_DOMAIN_NAME=P", want: "/D p/"},
		{root: prod + "DEFAULT_DOMAIN=f USER_DOMAIN_NAME=U", want: "/U f/"},
		{root: prod + "DEFAULT_DOMAIN_NAME=F PROJECT_DOMAIN_ID=p", want: "/F p/"},
		{root: prod + "USER_ID=1 DOMAIN_ID=d", want: "/ d/"},
		{root: user + "TENANT_NAME=prod DOMAIN_ID=d AUTH_TYPE=v3password", want: "d/ d/"},
		{root: prod + "TENANT_ID=1 PROJECT_DOMAIN_ID=p", want: "/Default /"},
		{config.OpenStack{DomainName: "S"}, prod + "DOMAIN_ID=d", "/S /S"},
		{config.OpenStack{DomainName: "S"}, prod + "PROJECT_DOMAIN_ID=p", "/S p/"},
		{config.OpenStack{DomainName: "S"}, prod + "USER_DOMAIN_NAME=U PROJECT_DOMAIN_NAME=P", "/S /P"},
		{config.OpenStack{DomainName: "S"}, prod + "USER_DOMAIN_NAME=D PROJECT_DOMAIN_NAME=D", "/S /S"},
		{config.OpenStack{DomainName: "S", ProjectName: "x"}, prod + "PROJECT_DOMAIN_ID=p", "/S /S"},
		{config.OpenStack{ProjectDomainName: "S"}, prod + "PROJECT_DOMAIN_ID=p", "/Default /S"},
	} {
		m := &minter{spec: &c.spec}
		r, err := fromVariables(t, m, c.root)
		who, scope := m.identity(r), m.scope(r)
		got := fmt.Sprintf("%s/%s %s/%s", who.DomainID, who.DomainName, scope.DomainID, scope.DomainName)
		if err != nil || got != c.want {
			t.Errorf("%s with %+v: got %q (%v), want %q", c.root, c.spec, got, err, c.want)
		}
	}
}

func TestAVariableThatIsNotUsedIsRefusedByName(t *testing.T) {
	const byName = "APPLICATION_CREDENTIAL_NAME=n APPLICATION_CREDENTIAL_SECRET=marker "
	for words, want := range map[string]string{
		prod + "TRUST_ID=marker":                    "TRUST_ID asks for",
		prod + "SYSTEM_SCOPE=all":                   "SYSTEM_SCOPE asks for",
		prod + "PASSCODE=marker":                    "PASSCODE asks for",
		prod + "IDENTITY_PROVIDER=marker":           "IDENTITY_PROVIDER asks for",
		prod + "AUTH_TYPE=marker":                   "AUTH_TYPE must be",
		prod + "AUTH_TYPE=v3applicationcredential":  "AUTH_TYPE asks for an application credential",
		prod + byName + "AUTH_TYPE=password":        "AUTH_TYPE asks for a password",
		prod + "TENANT_NAME=marker":                 "MACHINE_PROJECT_NAME and MACHINE_TENANT_NAME differ",
		prod + "OS_TRUST_ID=marker":                 "MACHINE_OS_TRUST_ID is not read",
		prod + "OS_PROJECT_DOMAIN_ID=marker":        "rename it to MACHINE_PROJECT_DOMAIN_ID",
		prod + "OS_DEFAULT_DOMAIN=marker":           "MACHINE_OS_DEFAULT_DOMAIN is not read",
		"OS_USERNAME=u OS_PASSWORD=marker":          "rename it to MACHINE_PASSWORD",
		byName:                                      "USERNAME or USER_ID of its owner",
		"USERNAME=u APPLICATION_CREDENTIAL_NAME=n ": "needs APPLICATION_CREDENTIAL_SECRET",
	} {
		_, err := fromVariables(t, &minter{spec: &config.OpenStack{}}, words)
		if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "marker") {
			t.Errorf("%s: got %q, want %q and no value", words, text, want)
		}
	}
}

func TestTheVariablesOfAnotherRootChangeNothing(t *testing.T) {
	m := &minter{spec: &config.OpenStack{}}
	for _, own := range []string{prod, user + "PROJECT_ID=1 "} {
		alone, _ := fromVariables(t, m, own)
		for _, other := range []string{
			"TENANT_ID=entra CLIENT_ID=c CLIENT_SECRET=s",
			"TENANT_ID=entra FEDERATED_TOKEN=t",
			"OS_USERNAME=v OS_PASSWORD=other OS_PROJECT_NAME=test",
			"OS_APPLICATION_CREDENTIAL_ID=a OS_APPLICATION_CREDENTIAL_SECRET=s",
			"OS_TENANT_ID=entra OS_CLIENT_SECRET=s",
			"TOKEN=t ACCESS_KEY_ID=a SECRET_ACCESS_KEY=s",
		} {
			if r, err := fromVariables(t, m, own+other); err != nil || r.Version != alone.Version {
				t.Errorf("%s beside %s: got the version %s (%v), want %s", own, other, r.Version, err, alone.Version)
			}
		}
	}
}

func TestAddedFieldsChangeAVersionAndALoginOnlyIfTheyAreThere(t *testing.T) {
	m := &minter{spec: &config.OpenStack{}}
	released := fmt.Sprintf("%.6x", sha256.Sum256([]byte(`"u""""""""""prod"""`)))
	versions, logins := map[string]bool{}, map[string]bool{}
	for _, more := range []string{"", "USER_ID=x", "USER_DOMAIN_ID=x", "USER_DOMAIN_NAME=x", "PROJECT_DOMAIN_ID=x"} {
		r, err := fromVariables(t, m, prod+more)
		if err != nil || (r.Version.String() == released) != (more == "") {
			t.Errorf("with %q, the version is %s (%v), and the released one %s", more, r.Version, err, released)
		}
		login := provider.Authenticator(m).Login(r)
		versions[r.Version.String()], logins[fmt.Sprint(login.ID, login.Scope)] = true, true
	}
	if len(versions) != 5 || len(logins) != 5 {
		t.Errorf("five roots have %d versions and %d logins", len(versions), len(logins))
	}
}

func TestAPlaceholderHasTheRootsDomains(t *testing.T) {
	m := &minter{spec: &config.OpenStack{}}
	for words, want := range map[string]string{
		prod:                                       "map[DOMAIN_NAME:Default]",
		prod + "DOMAIN_ID=d":                       "map[DOMAIN_ID:d]",
		prod + "DEFAULT_DOMAIN=d":                  "map[DOMAIN_ID:d]",
		prod + "PROJECT_DOMAIN_ID=p":               "map[PROJECT_DOMAIN_ID:p USER_DOMAIN_NAME:Default]",
		prod + "PROJECT_DOMAIN_ID=p USER_ID=1":     "map[PROJECT_DOMAIN_ID:p]",
		prod + "PROJECT_DOMAIN_ID=p DOMAIN_NAME=D": "map[DOMAIN_NAME:D PROJECT_DOMAIN_ID:p USER_DOMAIN_NAME:D]",
		prod + "PROJECT_DOMAIN_NAME=P":             "map[DOMAIN_NAME:P PROJECT_DOMAIN_NAME:P USER_DOMAIN_NAME:Default]",
	} {
		r, err := fromVariables(t, m, words)
		values := m.scopeFields(r)
		maps.DeleteFunc(values, func(name, value string) bool {
			return value == "" || !strings.Contains(name, "DOMAIN")
		})
		if got := fmt.Sprint(values); err != nil || got != want {
			t.Errorf("%s: got %s (%v), want %s", words, got, err, want)
		}
	}
}
