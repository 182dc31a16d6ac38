//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/regions"

	"github.com/credbroker/credbroker/client"
	helper "github.com/credbroker/credbroker/client/openstack"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// TestOpenStack holds all tests that need Keystone, so that it starts once.
func TestOpenStack(t *testing.T) {
	k := startKeystone(t)
	for _, test := range []struct {
		name string
		run  func(*testing.T, *cloud)
	}{
		{"ClientsBehindTheAgent", clientsBehindTheAgent},
		{"ClientsWithAnIssuedToken", clientsWithAnIssuedToken},
		{"TokenOfAPassword", tokenIsConfinedAndRevoked},
		{"TokenOfAnApplicationCredential", func(t *testing.T, c *cloud) {
			c.useCredential(object{"name": "root"})
			tokenIsConfinedAndRevoked(t, c)
		}},
		{"RootsByIDAndByName", rootsByIDAndByName},
		{"UnrestrictedRoot", unrestrictedRoot},
		{"WholeFilesAsRoots", wholeFilesAsRoots},
		{"RolesAndAccessRules", rolesAndAccessRules},
		{"RootWithAccessRules", rootWithAccessRules},
		{"SweepAfterACrash", sweepAfterACrash},
		{"TenantsEndpoint", tenantsEndpoint},
		{"ControllerWithTheResolver", controllerWithTheResolver},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, newCloud(t, k)) })
	}
}

// A cloud is a world whose Credential, acme, has the password of a new account.
type cloud struct {
	*world
	*account
}

func newCloud(t *testing.T, k *keystone) *cloud {
	c := &cloud{newWorld(t), k.newAccount(t)}
	c.env = append(c.env, c.as(Subject("acme")))
	c.Mount("secrets/cluster-acme/cloud", map[string]string{"username": c.name, "password": c.password, "domain": "Default", "project": c.project})
	c.configure("")
	return c
}

func (c *cloud) configure(moreFields string) {
	c.Configure(fmt.Sprintf(`apiVersion: credbroker.io/v1
kind: Credential
metadata: {name: acme}
spec:
  from: {secretRef: {namespace: cluster-acme, name: cloud}}
  callers: [{issuer: platform, subject: %q}, {issuer: platform, subject: other}]
  endpoints: [%q, %q, %q]
  ttl: 30m
  openstack: {authURL: %[2]q, %[5]s}
`, Subject("acme"), c.url, c.nova, c.glance, moreFields))
}

func (c *cloud) useCredential(fields object) {
	made := c.newApplicationCredential(c.t, fields)
	c.Mount("secrets/cluster-acme/cloud", map[string]string{"applicationCredentialID": made.ID, "applicationCredentialSecret": made.Secret})
}

func (c *cloud) issue(subject string) (token string) {
	c.t.Helper()
	out := c.run(c.as(subject), "credctl", "get", "acme", "--endpoint", c.nova, "-o", "env")
	_, token, _ = strings.Cut(out, "OS_TOKEN=")
	token, _, _ = strings.Cut(token, "\n")
	if token = strings.Trim(token, "'"); !c.accepts(c.t, token) {
		c.t.Fatalf("Keystone rejects the token in:\n%s", out)
	}
	return token
}

func (c *cloud) hasAllServers(out string) {
	c.t.Helper()
	for i := range novaServers {
		Contains(c.t, out, fmt.Sprint(c.project, "-server-", i+1))
	}
}

// openStackController does what a machine controller does with a Machine, whose
// identityEndpoint, unless empty, comes before the environment's.
func openStackController(identityEndpoint string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	provider, err := openstack.AuthenticatedClient(ctx, gophercloud.AuthOptions{
		IdentityEndpoint: cmp.Or(identityEndpoint, os.Getenv("OS_AUTH_URL")),
		Username:         os.Getenv("OS_USERNAME"), Password: os.Getenv("OS_PASSWORD"),
		DomainName: os.Getenv("OS_DOMAIN_NAME"), TenantName: os.Getenv("OS_PROJECT_NAME"),
	})
	if err != nil {
		return err
	}
	found, err := survey(ctx, provider)
	fmt.Println(found)
	return err
}

// survey reads a region and lists all servers.
func survey(ctx context.Context, provider *gophercloud.ProviderClient) (found []string, err error) {
	identity, err := openstack.NewIdentityV3(provider, gophercloud.EndpointOpts{})
	if err != nil {
		return nil, err
	}
	region, err := regions.Get(ctx, identity, keystoneRegion).Extract()
	if err != nil {
		return nil, err
	}
	found = append(found, region.ID)
	compute, err := openstack.NewComputeV2(provider, gophercloud.EndpointOpts{Region: region.ID})
	if err != nil {
		return found, err
	}
	pages, err := servers.List(compute, nil).AllPages(ctx)
	if err != nil {
		return found, err
	}
	all, err := servers.ExtractServers(pages)
	for _, server := range all {
		found = append(found, server.Name)
	}
	return found, err
}

func behindAgent(command ...string) []string {
	return append([]string{"credbroker-agent", "--"}, command...)
}

func clientsBehindTheAgent(t *testing.T, c *cloud) {
	broker, _ := c.serve()
	out := c.run(behindAgent(os.Args[0], "openstack-controller", "")...)
	Contains(t, out, keystoneRegion)
	c.hasAllServers(out)
	pages := 0
	for _, line := range ParseAudit(t, c.auditLog()) {
		if line.Action == "Relay" && strings.HasSuffix(line.Endpoint, "/v2.1/servers/detail") {
			pages++
		}
	}
	if pages != 3 {
		t.Errorf("%d pages were relayed, want 3", pages)
	}

	Contains(t, c.run(behindAgent("openstack", "region", "list")...), keystoneRegion)
	listed := c.run(behindAgent("openstack", "server", "list", "--limit", "-1", "--no-name-lookup")...)
	c.hasAllServers(listed)
	refusal := c.fails(behindAgent("openstack", "--debug", "application", "credential", "create", "lasting")...)
	Contains(t, refusal, "could create or reveal a credential", "HTTP 403")
	if names := c.applicationCredentials(t); len(names) != 1 || !strings.HasPrefix(names[0], "credbroker-") {
		t.Errorf("the user has %q, want one application credential for the one lease", names)
	}

	token := c.issue(Subject("acme"))
	seen := out + listed + refusal + c.run(behindAgent("env")...) + c.auditLog() + broker.out.String()
	for name, hidden := range map[string]string{"password": c.password, "token": token, "unpaired endpoint": unpairedURL} {
		if strings.Contains(seen, hidden) {
			t.Errorf("the %s is in a client's output or environment, or in a log", name)
		}
	}
}

func clientsWithAnIssuedToken(t *testing.T, c *cloud) {
	_, addr := c.serve()
	under := func(endpoint, command string) string {
		return c.run("sh", "-ec", `variables=$(credctl get acme --endpoint "$0" -o env); eval "$variables"; `+command, endpoint)
	}
	c.hasAllServers(under(c.nova, "openstack server list --limit -1 --no-name-lookup"))
	Contains(t, under(c.url, "openstack region list"), keystoneRegion)

	_, tokenFile, _ := strings.Cut(c.as(Subject("acme")), "=")
	broker, err := client.New(client.Config{Addr: addr, CAFile: c.Path("ca.crt"), TokenFile: tokenFile})
	c.Must(err)
	defer broker.Close()
	provider, err := helper.NewProviderClient(t.Context(), broker, "acme", c.nova, nil)
	c.Must(err)
	for range 2 { // The second time, the helper has to replace its token.
		found, err := survey(t.Context(), provider)
		c.Must(err)
		c.hasAllServers(fmt.Sprint(found))
		c.run(c.as(Operator), "credctl", "revoke", "--tenant", "acme")
	}
}

func tokenIsConfinedAndRevoked(t *testing.T, c *cloud) {
	c.serve()
	token, spared := c.issue(Subject("acme")), c.issue("other")
	// A password's own token can do each of these, so a refusal is not for the request's form.
	unconfined := c.login(t, passwordLogin(c.name, c.password, c.project))
	for name, try := range map[string]func(token string) reply{
		"be re-scoped": func(token string) reply {
			return c.call(http.MethodPost, "/auth/tokens", "", object{"auth": object{
				"identity": object{"methods": []string{"token"}, "token": object{"id": token}},
				"scope":    object{"project": object{"name": c.otherProject, "domain": object{"id": "default"}}},
			}})
		},
		"create an application credential": func(token string) reply {
			return c.call(http.MethodPost, c.credentialsPath(), token, object{"application_credential": object{"name": "lasting"}})
		},
	} {
		if r := try(token); r.status != http.StatusForbidden && r.status != http.StatusUnauthorized {
			t.Errorf("can the token %s? HTTP %d", name, r.status)
		}
		try(unconfined).into(t, nil)
	}

	Contains(t, c.run(c.as(Operator), "credctl", "revoke", "--subject", Subject("acme")), "1 session ended at Keystone")
	if c.accepts(t, token) || !c.accepts(t, spared) {
		t.Errorf("Keystone accepts the revoked token: %v, and another caller's: %v", c.accepts(t, token), c.accepts(t, spared))
	}
	c.hasAllServers(c.run(behindAgent(os.Args[0], "openstack-controller", "")...))
}

func unrestrictedRoot(t *testing.T, c *cloud) {
	c.useCredential(object{"name": "root", "unrestricted": true})
	c.serve()
	Contains(t, c.fails("credctl", "get", "acme", "--endpoint", c.nova), "credctl probe")
	Contains(t, c.fails(c.as(Operator), "credctl", "probe", "acme"), "is unrestricted")
}

func rolesAndAccessRules(t *testing.T, c *cloud) {
	c.configure("roles: [reader], accessRules: [{service: compute, method: GET, path: /v2.1/servers/detail}]")
	c.serve()
	token := c.issue(Subject("acme"))
	var valid struct {
		Token struct {
			Roles     []struct{ Name string }
			ExpiresAt time.Time `json:"expires_at"`
		}
	}
	c.validate(token).into(t, &valid)
	if left := time.Until(valid.Token.ExpiresAt); fmt.Sprint(valid.Token.Roles) != "[{reader}]" || left > 30*time.Minute || left < 29*time.Minute {
		t.Errorf("the token is %+v", valid.Token)
	}
	Contains(t, c.validate(token).body, `"access_rules"`, `"/v2.1/servers/detail"`)
	if c.run(c.as(Operator), "credctl", "revoke", "--tenant", "acme"); c.accepts(t, token) {
		t.Error("Keystone accepts the revoked token")
	}
}

// Keystone answers 404 to revoking such a token, which goes on working.
func rootWithAccessRules(t *testing.T, c *cloud) {
	c.useCredential(object{"name": "root", "access_rules": []object{{"service": "identity", "method": "DELETE", "path": "/v3/auth/tokens"}}})
	c.serve()
	token := c.issue(Subject("acme"))
	if out, _ := c.try(c.as(Operator), "credctl", "revoke", "--tenant", "acme"); c.accepts(t, token) {
		Contains(t, out, "NOT ended", "valid until", "access rules")
	} else {
		Contains(t, out, "1 session ended")
	}
}

func sweepAfterACrash(t *testing.T, c *cloud) {
	broker, _ := c.serve("--data-dir", "data")
	token, live := c.issue(Subject("acme")), c.applicationCredentials(t)[0]
	_ = broker.stop(syscall.SIGKILL) // A killed process has an error for a status.

	// The first is what a mint leaves if the broker dies before it records the lease.
	kept, soon := []string{"credbroker-another-1", "someone-else"}, time.Now().Add(5*time.Second).UTC()
	for _, name := range append([]string{live + "-orphan"}, kept...) {
		c.newApplicationCredential(t, object{"name": name, "expires_at": soon.Format(time.RFC3339)})
	}
	c.serve("--data-dir", "data")
	c.eventually("the sweep", func() bool { return strings.Contains(c.auditLog(), `"Sweep"`) })
	if kept = slices.Sorted(slices.Values(append(kept, live))); !slices.Equal(c.applicationCredentials(t), kept) {
		t.Errorf("the user has %q, want %q", c.applicationCredentials(t), kept)
	}

	c.run(c.as(Operator), "credctl", "revoke", "--tenant", "acme")
	if c.accepts(t, token) {
		t.Error("a token from before the crash was not ended")
	}
}
