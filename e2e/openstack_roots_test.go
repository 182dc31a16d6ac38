//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// A twin is a project in a domain of its own, which has the name of an account's project in the default domain.
type twin struct{ domainID, domainName, projectID string }

func (a *account) newTwin(t *testing.T) twin {
	t.Helper()
	w := twin{domainName: "domain-" + a.name}
	w.domainID = a.create(t, "domain", object{"name": w.domainName})
	w.projectID = a.create(t, "project", object{"name": a.project, "domain_id": w.domainID})
	var found struct{ Roles []struct{ ID string } }
	a.call(http.MethodGet, "/roles?name=member", a.admin, nil).into(t, &found)
	a.call(http.MethodPut, "/projects/"+w.projectID+"/users/"+a.id+"/roles/"+found.Roles[0].ID, a.admin, nil).into(t, nil)
	return w
}

func rootsByIDAndByName(t *testing.T, c *cloud) {
	other, made := c.newTwin(t), c.newApplicationCredential(t, object{"name": "root"})
	type keys = map[string]string
	password := func(more keys) keys {
		all := keys{"OS_USERNAME": c.name, "OS_PASSWORD": c.password, "OS_PROJECT_NAME": c.project}
		maps.Copy(all, more)
		return all
	}
	gardener := keys{
		"applicationCredentialName": "root", "applicationCredentialSecret": made.Secret, "applicationCredentialID": "",
		"username": c.name, "domainName": "Default", "tenantName": c.project,
	}
	cases := map[string]struct {
		keys keys
		// domain is the id of the token's project's domain. says is in the refusal, or else in the warning.
		domain, says string
	}{
		"project-domain-id": {keys: password(keys{"OS_PROJECT_DOMAIN_ID": other.domainID}), domain: other.domainID},
		"domain-id":         {keys: password(keys{"domainID": other.domainID, "userDomainID": "default"}), domain: other.domainID},
		"default-domain":    {keys: password(keys{"OS_DEFAULT_DOMAIN": other.domainID, "OS_USER_DOMAIN_NAME": "Default"}), domain: other.domainID},
		"user-id":           {keys: password(keys{"OS_USERNAME": "", "OS_USER_ID": c.id, "OS_DOMAIN_ID": other.domainID}), domain: other.domainID},
		"id-and-its-name":   {keys: password(keys{"projectDomainID": other.domainID, "projectDomainName": other.domainName}), domain: other.domainID},
		"id-and-other-name": {keys: password(keys{"projectDomainID": other.domainID, "projectDomainName": "Default"}), says: "PROJECT_DOMAIN_ID than its PROJECT_DOMAIN_NAME"},
		"id-overrules":      {keys: password(keys{"projectID": other.projectID, "projectDomainID": "default"}), domain: other.domainID, says: "root's PROJECT_DOMAIN_ID"},
		"trust":             {keys: password(keys{"OS_TRUST_ID": "1"}), says: "TRUST_ID"},
		"gardener":          {keys: gardener, domain: "default"},
		"name-and-user-id":  {keys: keys{"applicationCredentialName": "root", "applicationCredentialSecret": made.Secret, "userID": c.id}, domain: "default"},
	}
	documents := ""
	for name, root := range cases {
		c.Mount("secrets/cluster-acme/"+name, root.keys)
		documents += fmt.Sprintf("---\n{apiVersion: credbroker.io/v1, kind: Credential, metadata: {name: %s}, spec: {tenant: acme,"+
			" from: {secretRef: {namespace: cluster-acme, name: %[1]s}}, callers: [{issuer: platform, subject: %q}, {issuer: platform, subject: only-%[1]s}],"+
			" endpoints: [%[3]q, %[4]q], openstack: {authURL: %[3]q}}}\n", name, Subject("acme"), c.url, c.nova)
	}
	c.Configure(documents)
	broker, addr := c.serve()
	acme := c.client(addr, Subject("acme"))
	for name, root := range cases {
		got, err := acme.Issue(t.Context(), name, c.nova)
		c.eventually(name+" to be logged with "+root.says, func() bool { return strings.Contains(broker.out.String(), root.says) })
		if (err == nil) != (root.domain != "") {
			t.Errorf("%s: got the error %v", name, err)
		} else if err == nil {
			var valid struct {
				Token struct {
					Project struct{ Domain struct{ ID string } }
				}
			}
			c.validate(got.OpenStack.Token.Reveal()).into(t, &valid)
			if domain := valid.Token.Project.Domain.ID; domain != root.domain {
				t.Errorf("%s: the token is for the project in the domain %s, want %s", name, domain, root.domain)
			}
		}
	}
	for _, name := range []string{"gardener", "user-id"} {
		spec := `{"cloudProvider": "openstack", "cloudProviderSpec": {"domainName": %q, "projectName": %q}}`
		for domain, allowed := range map[string]bool{"Default": true, "elsewhere": false} {
			one := c.client(addr, "only-"+name)
			if _, err := one.ResolveProviderSpec(t.Context(), fmt.Appendf(nil, spec, domain, c.project), nil); (err == nil) != allowed {
				t.Errorf("%s: a Machine in the domain %s got %v", name, domain, err)
			}
		}
	}
}

// rootsByIDAndByNameHavePlaceholders replaces acme's root, and logs a client in with each new placeholder.
func (o *namedOpenStack) rootsByIDAndByNameHavePlaceholders(a *account) {
	other, made := a.newTwin(o.t), a.newApplicationCredential(o.t, object{"name": "by-name"})
	for _, root := range []map[string]string{
		{
			"APPLICATION_CREDENTIAL_NAME": made.Name, "APPLICATION_CREDENTIAL_SECRET": made.Secret,
			"USERNAME": a.name, "DOMAIN_NAME": "Default", "PROJECT_NAME": a.project,
		},
		{"USER_ID": a.id, "PASSWORD": a.password, "PROJECT_NAME": a.project, "PROJECT_DOMAIN_ID": other.domainID},
	} {
		o.setRoot("acme", root)
		fields := o.placeholder("acme")
		for name, value := range root {
			isReal := strings.Contains(name, "DOMAIN") || name == "PROJECT_NAME"
			if fields[name] == "" || (fields[name] == value) != isReal {
				o.t.Errorf("the placeholder's %s is missing, or should be the root's: %v", name, isReal)
			}
		}
		if root["PASSWORD"] == "" {
			o.user(fields).expectServers("acme-1", "acme-2", "acme-3")
		} else {
			// The broker serves the old root's session until the new one is there.
			o.eventually("the CLI to get the other project", func() bool {
				out, _ := o.try(o.cli(fields, "token", "issue", "-f", "value", "-c", "project_id")...)
				return strings.Contains(out, other.projectID)
			})
		}
	}
}
