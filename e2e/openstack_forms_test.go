//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// wholeFilesAsRoots gives the broker a clouds.yaml and a cloud.conf, whose password both must quote.
func wholeFilesAsRoots(t *testing.T, c *cloud) {
	made := c.newApplicationCredential(t, object{"name": "root"})
	const password = `root-marker-with-quotes #;"\`
	owner := c.newAccountWith(t, password)
	clouds := fmt.Sprintf(`clouds:
  first: &first
    auth: &auth
      auth_url: %s
      username: %s
      password: '%s' # why
      project_name: %s
      user_domain_id: default
      project_domain_name: Default
    region_name: RegionOne
  second:
    <<: *first
    auth: {<<: *auth, project_name: %s}
`, strings.TrimSuffix(c.url, "/v3"), owner.name, password, owner.project, owner.otherProject)
	global := fmt.Sprintf("[Global]\nauth-url = %q\n", c.url)

	var documents strings.Builder
	cases := []struct{ name, key, text, entry, project string }{
		{"clouds", "clouds.yaml", "\ufeff" + strings.ReplaceAll(clouds, "\n", "\r\n"), "second", owner.otherProject},
		{"conf", "cloud.conf", global + fmt.Sprintf("user-id = %s\npassword = %q ; why\ntenant-name = %s\ntenant-domain-id = default\n",
			owner.id, password, owner.project), "", owner.project},
		{"kubermatic", "config", global + fmt.Sprintf("application-credential-id = %q\napplication-credential-secret = %q\n",
			made.ID, made.Secret), "", c.project},
	}
	for _, f := range cases {
		c.Mount("secrets/roots/"+f.name, map[string]string{f.key: f.text})
		fmt.Fprintf(&documents, `---
apiVersion: credbroker.io/v1
kind: Credential
metadata: {name: %s}
spec:
  from: {secretRef: {namespace: roots, name: %[1]s}}
  rootEntry: %q
  callers: [{issuer: platform, subject: %q}]
  endpoints: [%q, %q]
  openstack: {authURL: %[4]q}
`, f.name, f.entry, Subject("acme"), c.url, c.nova)
	}
	c.Configure(documents.String())
	c.serve()
	for _, f := range cases {
		_, token, _ := strings.Cut(c.run("credctl", "get", f.name, "--endpoint", c.nova, "-o", "env"), "OS_TOKEN=")
		token, _, _ = strings.Cut(token, "\n")
		var valid struct {
			Token struct{ Project struct{ Name string } }
		}
		c.validate(strings.Trim(token, "'")).into(t, &valid)
		if got := valid.Token.Project.Name; got != f.project {
			t.Errorf("%s: the token is for %s, want %s", f.key, got, f.project)
		}
	}
}
