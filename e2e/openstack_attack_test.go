//go:build e2e

package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// A recorder is the tenant's server, which a Machine names as its identityEndpoint.
type recorder struct {
	url string

	mu             sync.Mutex
	all            string
	logins, tokens []string
}

// record starts one that leaves the answer to a login to onLogin.
func record(t *testing.T, onLogin http.HandlerFunc) *recorder {
	rec := &recorder{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		whole, _ := httputil.DumpRequest(r, true) // What is missing fails the test.
		body, _ := io.ReadAll(r.Body)
		rec.mu.Lock()
		defer rec.mu.Unlock()
		if rec.all += string(whole); r.Header.Get("X-Auth-Token") != "" {
			rec.tokens = append(rec.tokens, r.Header.Get("X-Auth-Token"))
		}
		if w.Header().Set("Content-Type", "application/json"); r.Method == http.MethodPost {
			rec.logins = append(rec.logins, string(body))
			onLogin(w, r)
			return
		}
		_ = json.NewEncoder(w).Encode(object{ // One answer serves for every question.
			"region": object{"id": keystoneRegion}, "version": object{"id": "v2.1", "status": "CURRENT"}, "servers": []object{},
		})
	}))
	t.Cleanup(server.Close)
	rec.url = server.URL + "/v3"
	return rec
}

// loot returns all that the tenant got, and how much of it Keystone accepts.
func (rec *recorder) loot(t *testing.T, k *keystone) (all string, accepted int) {
	t.Helper()
	rec.mu.Lock()
	defer rec.mu.Unlock()
	if len(rec.logins) == 0 {
		t.Fatal("the controller was not steered, so this proves nothing")
	}
	for _, login := range rec.logins {
		if r := k.call(http.MethodPost, "/auth/tokens", "", json.RawMessage(login)); r.status != http.StatusUnauthorized {
			r.into(t, nil)
			accepted++
		}
	}
	for _, token := range rec.tokens {
		if k.accepts(t, token) {
			accepted++
		}
	}
	return rec.all, accepted
}

// grant answers a login with a token of the tenant's, and a catalog with Nova at the tenant's server or nowhere.
func grant(withCatalog bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		catalog := []object{}
		if withCatalog {
			catalog = append(catalog, object{"type": "compute", "endpoints": []object{
				{"interface": "public", "region": keystoneRegion, "url": "http://" + r.Host + "/v2.1"},
			}})
		}
		w.Header().Set("X-Subject-Token", "made-up-by-the-tenant")
		w.WriteHeader(http.StatusCreated)
		_ = json.NewEncoder(w).Encode(object{"token": object{"expires_at": time.Now().Add(time.Hour), "catalog": catalog}})
	}
}

func tenantsEndpoint(t *testing.T, c *cloud) {
	c.serve()
	// The password stays in the environment throughout: the agent has to withhold it.
	c.env = append(c.env, "OS_AUTH_URL="+c.url, "OS_USERNAME="+c.name, "OS_PASSWORD="+c.password, "OS_DOMAIN_NAME=Default", "OS_PROJECT_NAME="+c.project)
	controller := func(rec *recorder) []string {
		return []string{"sh", "-c", `printf %s "$OS_AUTH_URL" >auth-url; exec "$0" openstack-controller "$1"`, os.Args[0], rec.url}
	}
	// A real tenant would have to guess the agent's path. This one is told.
	redirect := func(w http.ResponseWriter, r *http.Request) {
		url, _ := os.ReadFile(c.Path("auth-url")) // Without it, no token arrives below.
		http.Redirect(w, r, string(url)+"/auth/tokens", http.StatusTemporaryRedirect)
	}

	rec := record(t, redirect)
	c.run(controller(rec)...)
	if all, accepted := rec.loot(t, c.keystone); !strings.Contains(all, c.password) || accepted != 2 {
		t.Fatalf("with no agent, the tenant should get the password and a token; Keystone accepts %d of:\n%s", accepted, all)
	}

	token := c.issue(Subject("acme")) // The one that the relay uses.
	for name, attack := range map[string]struct {
		onLogin http.HandlerFunc
		reaches string // shows that the attack ran its course
	}{
		"answers":                {grant(false), "GET /v3/regions/" + keystoneRegion},
		"redirects to the agent": {redirect, "X-Auth-Token: credbroker-placeholder-"},
		"has its own catalog":    {grant(true), "GET /v2.1/servers/detail"},
	} {
		rec := record(t, attack.onLogin)
		out, _ := c.try(behindAgent(controller(rec)...)...) // With no catalog, the controller fails.
		all, accepted := rec.loot(t, c.keystone)
		Contains(t, all, attack.reaches)
		if accepted != 0 || strings.Contains(all+out, c.password) || strings.Contains(all+out, token) {
			t.Errorf("a server that %s got something real (Keystone accepts %d):\n%s", name, accepted, all)
		}
	}
}
