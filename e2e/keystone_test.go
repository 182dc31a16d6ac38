//go:build e2e

package e2e

import (
	"cmp"
	"crypto/rand"
	"database/sql"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	keystoneRegion = "RegionOne"
	// unpairedURL is in the catalog, and in no Credential. Nothing calls it.
	unpairedURL = "https://volumes.invalid/v3"
)

const keystoneConfig = `[DEFAULT]
use_stderr = true
[database]
connection = sqlite:///%[1]s/keystone.db
sqlite_synchronous = false
[identity]
password_hash_rounds = 4
[oslo_middleware]
enable_proxy_headers_parsing = true
[fernet_tokens]
key_repository = %[1]s/keys
[fernet_receipts]
key_repository = %[1]s/keys
[credential]
key_repository = %[1]s/keys
`

// keystone is a real Keystone, whose catalog has a stand-in for Nova. It takes
// long to start, so tests share one, each with an account of its own.
type keystone struct {
	url, nova, glance string
	admin             string // a token
}

func startKeystone(t *testing.T) *keystone {
	t.Helper()
	w := newWorld(t)
	addr, password := w.freeAddr(), rand.Text()
	k := &keystone{url: "http://" + addr + "/v3"}
	config := w.Write("keystone.conf", fmt.Sprintf(keystoneConfig, w.Dir))
	w.Write("keys/0", base64.URLEncoding.EncodeToString([]byte(rand.Text() + rand.Text())[:32]))
	// In SQLite's default mode, Keystone's readers lock out its own writes.
	db, err := sql.Open("sqlite", w.Path("keystone.db"))
	w.Must(err)
	_, err = db.Exec("PRAGMA journal_mode = WAL")
	w.Must(errors.Join(err, db.Close()))
	w.run("keystone-manage", "--config-file", config, "db_sync")
	server := w.start("OS_KEYSTONE_CONFIG_FILES="+config, "keystone-wsgi-public", "--host", "127.0.0.1", "--port", strings.TrimPrefix(addr, "127.0.0.1:"))
	w.run("OS_BOOTSTRAP_PASSWORD="+password, "keystone-manage", "--config-file", config, "bootstrap",
		"--bootstrap-region-id", keystoneRegion, "--bootstrap-public-url", k.url)
	w.await(server, "Available at")
	k.admin = k.login(t, passwordLogin("admin", password, "admin"))

	nova := httptest.NewServer(k.novaHandler())
	t.Cleanup(nova.Close)
	k.nova, k.glance = nova.URL+"/v2.1", nova.URL+"/image"
	for kind, url := range map[string]string{"compute": k.nova, "image": k.glance, "volumev3": unpairedURL} {
		service := k.create(t, "service", object{"type": kind, "name": kind})
		k.create(t, "endpoint", object{"service_id": service, "interface": "public", "region_id": keystoneRegion, "url": url})
	}
	return k
}

type object = map[string]any

// A reply is Keystone's. Its status is 0 if there was none.
type reply struct {
	status      int
	token, body string
}

// call takes headers as pairs of name and value.
func (k *keystone) call(method, path, token string, body any, headers ...string) reply {
	var text []byte
	if body != nil {
		text, _ = json.Marshal(body) // Maps and strings.
	}
	req, err := http.NewRequest(method, k.url+path, strings.NewReader(string(text)))
	if err != nil {
		return reply{body: err.Error()}
	}
	req.Close = true // An idle connection would block Keystone's one thread.
	req.Header.Set("Content-Type", "application/json")
	for pair := range slices.Chunk(append(headers, "X-Auth-Token", token), 2) {
		if pair[1] != "" {
			req.Header.Set(pair[0], pair[1])
		}
	}
	resp, err := (&http.Client{Timeout: 30 * time.Second}).Do(req)
	if err != nil {
		return reply{body: err.Error()}
	}
	defer resp.Body.Close()
	if text, err = io.ReadAll(resp.Body); err != nil {
		return reply{body: err.Error()}
	}
	return reply{resp.StatusCode, resp.Header.Get("X-Subject-Token"), string(text)}
}

// into ends the test unless the call succeeded, and decodes the body.
func (r reply) into(t *testing.T, v any) {
	t.Helper()
	if err := json.Unmarshal([]byte(cmp.Or(r.body, "null")), &v); err != nil || r.status/100 != 2 {
		t.Fatalf("Keystone answered HTTP %d: %s", r.status, r.body)
	}
}

func passwordLogin(user, password, project string) object {
	domain := object{"id": "default"}
	return object{"auth": object{
		"identity": object{"methods": []string{"password"}, "password": object{"user": object{"name": user, "domain": domain, "password": password}}},
		"scope":    object{"project": object{"name": project, "domain": domain}},
	}}
}

func (k *keystone) login(t *testing.T, body object) string {
	t.Helper()
	r := k.call(http.MethodPost, "/auth/tokens", "", body)
	r.into(t, nil)
	return r.token
}

func (k *keystone) validate(token string) reply {
	return k.call(http.MethodGet, "/auth/tokens", k.admin, nil, "X-Subject-Token", token, "OpenStack-Identity-Access-Rules", "1.0")
}

// accepts ends the test if Keystone says neither yes nor no.
func (k *keystone) accepts(t *testing.T, token string) bool {
	t.Helper()
	r := k.validate(token)
	if r.status != http.StatusNotFound {
		r.into(t, nil)
	}
	return r.status == http.StatusOK
}

func (k *keystone) create(t *testing.T, kind string, fields object) (id string) {
	t.Helper()
	var made map[string]struct{ ID string }
	k.call(http.MethodPost, "/"+kind+"s", k.admin, object{kind: fields}).into(t, &made)
	return made[kind].ID
}

// An account is a user who is a member of two projects.
type account struct {
	*keystone
	id, name, password    string
	project, otherProject string // names
}

func (k *keystone) newAccount(t *testing.T) *account {
	t.Helper()
	return k.newAccountWith(t, "root-marker-"+rand.Text())
}

// newAccountWith spares a change of password, which would also end the tokens made later in that second.
func (k *keystone) newAccountWith(t *testing.T, password string) *account {
	t.Helper()
	name := strings.ToLower(rand.Text()[:8])
	a := &account{keystone: k, name: "user-" + name, password: password, project: "project-" + name, otherProject: "other-" + name}
	a.id = k.create(t, "user", object{"name": a.name, "password": a.password, "domain_id": "default"})
	var found struct{ Roles []struct{ ID string } }
	k.call(http.MethodGet, "/roles?name=member", k.admin, nil).into(t, &found)
	for _, project := range []string{a.project, a.otherProject} {
		id := k.create(t, "project", object{"name": project, "domain_id": "default"})
		k.call(http.MethodPut, "/projects/"+id+"/users/"+a.id+"/roles/"+found.Roles[0].ID, k.admin, nil).into(t, nil)
	}
	return a
}

type applicationCredential struct{ ID, Name, Secret string }

func (a *account) credentialsPath() string { return "/users/" + a.id + "/application_credentials" }

func (a *account) newApplicationCredential(t *testing.T, fields object) applicationCredential {
	t.Helper()
	var made map[string]applicationCredential
	token := a.login(t, passwordLogin(a.name, a.password, a.project))
	a.call(http.MethodPost, a.credentialsPath(), token, object{"application_credential": fields}).into(t, &made)
	return made["application_credential"]
}

// applicationCredentials returns their names, in order.
func (a *account) applicationCredentials(t *testing.T) (names []string) {
	t.Helper()
	var list struct {
		Items []applicationCredential `json:"application_credentials"`
	}
	a.call(http.MethodGet, a.credentialsPath(), a.admin, nil).into(t, &list)
	for _, item := range list.Items {
		names = append(names, item.Name)
	}
	slices.Sort(names)
	return names
}

// novaServers is how many servers each project has. A page holds two.
const novaServers = 5

// novaHandler names each server after the project that Keystone finds in the token.
func (k *keystone) novaHandler() http.Handler {
	mux := http.NewServeMux()
	send := func(w http.ResponseWriter, body object) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(body) // The client will notice.
	}
	version := func(r *http.Request) object {
		return object{
			"id": "v2.1", "status": "CURRENT", "version": "2.93", "min_version": "2.1",
			"links": []object{{"rel": "self", "href": "http://" + r.Host + "/v2.1/"}},
		}
	}
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { send(w, object{"versions": []object{version(r)}}) })
	for _, pattern := range []string{"GET /v2.1", "GET /v2.1/{$}"} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { send(w, object{"version": version(r)}) })
	}
	// The CLI looks for Glance before it lists servers.
	mux.HandleFunc("GET /image", func(w http.ResponseWriter, r *http.Request) {
		send(w, object{"versions": []object{{"id": "v2.0", "status": "CURRENT", "links": []object{{"rel": "self", "href": "http://" + r.Host + "/image/v2/"}}}}})
	})
	mux.HandleFunc("GET /v2.1/servers/detail", func(w http.ResponseWriter, r *http.Request) {
		var valid struct {
			Token struct{ Project struct{ Name string } }
		}
		if verdict := k.validate(r.Header.Get("X-Auth-Token")); verdict.status != http.StatusOK || json.Unmarshal([]byte(verdict.body), &valid) != nil {
			http.Error(w, `{"error": {"code": 401, "message": "Keystone rejects the token"}}`, http.StatusUnauthorized)
			return
		}
		servers, last := []object{}, ""
		for i := 1; i <= novaServers && len(servers) < 2; i++ {
			if id := fmt.Sprint("id-", i); id > r.URL.Query().Get("marker") {
				last = id
				servers = append(servers, object{
					"id": id, "name": fmt.Sprint(valid.Token.Project.Name, "-server-", i), "status": "ACTIVE",
					"image": "", "flavor": object{"id": "1"}, "addresses": object{}, "metadata": object{},
				})
			}
		}
		page := object{"servers": servers}
		if len(servers) == 2 {
			page["servers_links"] = []object{{"rel": "next", "href": "http://" + r.Host + r.URL.Path + "?limit=2&marker=" + last}}
		}
		send(w, page)
	})
	return mux
}
