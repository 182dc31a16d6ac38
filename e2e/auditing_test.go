//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/dev/fakests"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// TestDocsAuditing runs the page's commands on a broker that has a little history.
func TestDocsAuditing(t *testing.T) {
	w := newWorld(t)
	sts := httptest.NewServer(w.STS)
	t.Cleanup(sts.Close)
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusAccepted)
		_, _ = io.WriteString(w, `{"server": {"id": 4711}}`)
	}))
	t.Cleanup(api.Close)
	w.STS.AddKey(Root("acme"))
	w.STS.AddRole(Role("acme"), fakests.Role{})
	w.Write("secrets/cluster-acme/cloud/accessKeyId", Root("acme").ID)
	w.Write("secrets/cluster-acme/cloud/secretAccessKey", Root("acme").Secret)
	longAgo := time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC)
	w.Must(os.Chtimes(w.Write("secrets/cluster-acme/api/token", "the-token-of-an-api"), longAgo, longAgo))
	w.Configure(Credential("acme", append(FromSecret("acme"), STSURL, sts.URL)...) + Credential("globex") + fmt.Sprintf(`---
apiVersion: credbroker.io/v1
kind: Credential
metadata: {name: acme-api}
spec:
  tenant: acme
  from: {secretRef: {namespace: cluster-acme, name: api}}
  callers: [{issuer: platform, subject: %q}]
  endpoints: [%s]
  http: {api: hetzner}
  bootstrap: fleet
---
{apiVersion: credbroker.io/v1, kind: Bootstrap, metadata: {name: fleet}, spec: {}}
`, Subject("acme"), api.URL))
	_, addr := w.serve("--bootstrap-listen", "127.0.0.1:0", "--bootstrap-url", "https://boot.test")

	acme, operator := w.as(Subject("acme")), w.as(Operator)
	w.run(acme, "credctl", "get", "acme", "--endpoint", Endpoint)
	w.fails(acme, "credctl", "get", "globex", "--endpoint", Endpoint)
	w.fails(acme, "credctl", "get", "absent", "--endpoint", Endpoint)
	token := w.Write("token", w.Issuer.Token(Subject("acme"), time.Hour))
	c, err := client.New(client.Config{Addr: addr, CAFile: w.Path("ca.crt"), TokenFile: token})
	w.Must(err)
	t.Cleanup(func() { _ = c.Close() })
	relayed := &http.Client{Transport: c.Relay("acme-api")}
	resp, err := relayed.Post(api.URL+"/v1/servers", "application/json", strings.NewReader(`{"user_data": "#!/bin/sh\n"}`))
	w.Must(err)
	_, err = io.ReadAll(resp.Body) // The reply ends once the broker has written its line.
	w.Must(err)
	w.Must(resp.Body.Close())
	w.run(operator, "credctl", "suspend", "--tenant", "globex", "--reason", "a drill", "--dry-run")
	w.run(operator, "credctl", "suspend", "--tenant", "globex", "--reason", "a leak")

	page := readPage(t, "docs/auditing.md")
	for phrase, want := range map[string]string{
		"credctl leases": `\S+Z\t\S+Z\t` + Subject("acme") + `\tacme-api\t\n\S+Z\t\S+Z\t\S+\tacme\tASIA\w+`,
		"RelayReply":     `\S+Z\t` + Subject("acme") + `\tPOST\t` + api.URL + `/v1/servers\t[^\t]*\t202\t`,
		"staged_id":      `\S+Z\tStage\tallow\t.*\n\S+Z\tRelay\tallow\t.*\n\S+Z\tRelayReply\tallow\t.*`,
		`"deny"`:         `2\t` + Subject("acme") + `\tNOT_ALLOWED`,
		"GetPlaceholder": `\S+Z\t` + Operator + `\tSuspend\tallow\t.*globex.*\ta leak`,
		"rootChangedAt":  `acme-api\tsecret:cluster-acme/api\t2020-01-02T03:04:05Z`,
		"--failing":      `globex\t.*MACHINE_GLOBEX_ACCESS_KEY_ID.*\t`,
	} {
		got := w.run(operator, "bash", "-o", "pipefail", "-c", page.take(t, phrase))
		if !regexp.MustCompile(`^` + want + `\n$`).MatchString(got) {
			t.Errorf("the command with %s printed %q, want %s", phrase, got, want)
		}
	}
	page.checkAllRun(t)
}
