package openstack_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/protocol/openstack"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/agent/relay"
	"github.com/credbroker/credbroker/internal/endpoint"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakekeystone"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	origin  = "https://cloud.test"
	tokens  = "/identity/v3/auth/tokens"
	servers = "/compute/v2.1/servers"
	// passedOn is the status of a request that the protocol did not take. The body is then the request's.
	passedOn = http.StatusTeapot
)

type object = map[string]any

var passwordRoot = map[string]string{
	"username": fakekeystone.Username, "password": fakekeystone.Password, "project": fakekeystone.Project,
}

// A cloud has Keystone and Nova on one host. The protocol answers for that host, with a broker behind it.
type cloud struct {
	*Rig
	t        *testing.T
	keystone *fakekeystone.Keystone
	// name, id and secret are the parts of acme's placeholder.
	name, id, secret string
}

func withCloud(t *testing.T, test func(*testing.T, *cloud)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cloud{Rig: New(t), t: t, keystone: &fakekeystone.Keystone{Catalog: map[string][]string{
			"compute": {origin + "/compute/v2.1"}, "volumev3": {"https://unpaired.test/v3"},
		}}}
		c.keystone.Add(fakekeystone.ApplicationCredential{ID: "root-id", Name: "root", Secret: "root-marker-secret"})
		mux := http.NewServeMux()
		mux.Handle("/identity/", c.keystone)
		mux.HandleFunc(servers, func(w http.ResponseWriter, r *http.Request) {
			_, _ = fmt.Fprint(w, "accepted: ", c.keystone.Accepts(r.Header.Get("X-Auth-Token")))
		})
		c.Serve("cloud.test:443", mux)
		c.Mount("secrets/cluster-globex/cloud", passwordRoot)
		c.configure("")
		c.Write("config/placeholders.yaml", `{apiVersion: credbroker.io/v1, kind: Operator, metadata: {name: swapper},
  spec: {callers: [{issuer: platform, subject: swapper}], verbs: [placeholder]}}`)
		c.Mount("secrets/cluster-acme/cloud", credentialRoot(passwordRoot))
		c.Start()
		fields := c.placeholder("acme")
		c.name, c.id, c.secret = fields["USERNAME"], fields["APPLICATION_CREDENTIAL_ID"], fields["PASSWORD"]
		c.setRoot(passwordRoot)
		c.serveProtocol()
		test(t, c)
	})
}

// credentialRoot returns an application credential with further fields.
func credentialRoot(more map[string]string) map[string]string {
	fields := map[string]string{"applicationCredentialID": "root-id", "applicationCredentialSecret": "root-marker-secret"}
	maps.Copy(fields, more)
	return fields
}

// configure lets the agent's caller use acme, and not globex.
func (c *cloud) configure(moreFields string) {
	var documents []string
	for _, tenant := range []string{"acme", "globex"} {
		documents = append(documents, fmt.Sprintf(`apiVersion: credbroker.io/v1
kind: Credential
metadata: {name: %[1]s}
spec:
  from: {secretRef: {namespace: cluster-%[1]s, name: cloud}}
  callers: [{issuer: platform, subject: %[2]q}]
  endpoints: [%[3]s/identity/v3, %[3]s/compute]
  caBundle: %[4]q
  openstack: {authURL: "%[3]s/identity", %[5]s}
`, tenant, Subject(tenant), origin, c.CA.PEM, moreFields))
	}
	c.Configure(strings.Join(documents, "---\n"))
}

func (c *cloud) setRoot(fields map[string]string) {
	c.Mount("secrets/cluster-acme/cloud", fields)
	c.settle()
}

// settle lets simulated time pass, in which the broker reads its files.
func (c *cloud) settle() { time.Sleep(10 * time.Second) }

func (c *cloud) placeholder(credential string) map[string]string {
	c.t.Helper()
	reply, err := c.As("swapper").GetPlaceholder(c.t.Context(), &pb.GetPlaceholderRequest{Ref: Ref(credential)})
	c.Must(err)
	return reply.GetFields()
}

func (c *cloud) serveProtocol() {
	broker := c.Client(Target, Subject("acme"))
	services := protocol.Services{Broker: broker, Relay: relay.New(broker, nil, 0, promauto.With(nil))}
	interceptor := openstack.Definition.New(services).(protocol.Interceptor)
	at, err := endpoint.Parse(origin)
	c.Must(err)
	c.Serve("127.0.0.1:9911", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handler, taken := interceptor.Intercept(r, protocol.Host{Origin: at})
		if !taken {
			body, _ := io.ReadAll(r.Body) // What is missing fails the test.
			w.WriteHeader(passedOn)
			_, _ = w.Write(body)
			return
		}
		if err := handler.Serve(w, r); err != nil {
			handler.WriteError(w, refusal.From(err).ForController())
		}
	}))
}

type reply struct {
	status      int
	token, body string
}

// call takes headers as pairs of name and value.
func (c *cloud) call(method, path, body string, headers ...string) reply {
	c.t.Helper()
	r, err := http.NewRequestWithContext(c.t.Context(), method, "http://127.0.0.1:9911"+path, strings.NewReader(body))
	c.Must(err)
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Add(pair[0], pair[1])
	}
	answer, err := (&http.Transport{DialContext: c.Net.Dial, DisableKeepAlives: true}).RoundTrip(r)
	c.Must(err)
	defer answer.Body.Close()
	text, err := io.ReadAll(answer.Body)
	c.Must(err)
	return reply{answer.StatusCode, answer.Header.Get("X-Subject-Token"), string(text)}
}

func (c *cloud) expect(what string, got reply, status int, texts ...string) {
	c.t.Helper()
	if got.status != status {
		c.t.Errorf("%s: got status %d, want %d: %s", what, got.status, status, got.body)
	}
	Contains(c.t, got.body, texts...)
}

func (c *cloud) logIn(body string) reply {
	c.t.Helper()
	return c.call(http.MethodPost, tokens, body)
}

func login(method string, fields object, scope any) string {
	auth := object{"identity": object{"methods": []string{method}, method: fields}}
	if scope != nil {
		auth["scope"] = scope
	}
	text, _ := json.Marshal(object{"auth": auth}) // Maps and strings.
	return string(text)
}

func byPassword(user, password string, scope any) string {
	return login("password", object{"user": object{"name": user, "password": password}}, scope)
}

func byCredential(fields object) string { return login("application_credential", fields, nil) }

func TestEveryFormLogsInWhateverTheRootIs(t *testing.T) {
	withCloud(t, func(t *testing.T, c *cloud) {
		for _, root := range []map[string]string{passwordRoot, credentialRoot(nil)} {
			c.setRoot(root)
			for form, body := range map[string]string{
				"user name":       byPassword(c.name, c.secret, nil),
				"user id":         login("password", object{"user": object{"id": c.name, "password": c.secret}}, nil),
				"credential id":   byCredential(object{"id": c.id, "secret": c.secret}),
				"credential name": byCredential(object{"name": c.id, "user": object{"name": c.name}, "secret": c.secret}),
				"token":           login("token", object{"id": c.secret}, nil),
				"escapes":         strings.ReplaceAll(byPassword(c.name, c.secret, nil), "credbroker", `\u0063redbroker`),
			} {
				got := c.logIn(body)
				c.expect(form, got, http.StatusCreated, `"url":"`+origin+`/compute/v2.1"`, fakekeystone.ProjectID)
				if got.token != c.secret || strings.Contains(got.body, "unpaired") {
					t.Errorf("%s: got another token, or an endpoint that is not paired: %s", form, got.body)
				}
			}
			c.expect("a call", c.call(http.MethodGet, servers, "", "X-Auth-Token", c.secret), http.StatusOK, "accepted: true")
		}
	})
}

func TestAPartOfAPlaceholderIsRefused(t *testing.T) {
	withCloud(t, func(_ *testing.T, c *cloud) {
		other := c.placeholder("globex")
		damaged := c.secret[:len(c.secret)-1]
		for what, body := range map[string]string{
			"own user":         byPassword("tenant", c.secret, nil),
			"no user":          byPassword("", c.secret, nil),
			"own password":     byPassword(c.name, "the tenant's", nil),
			"name as password": byPassword(c.name, c.name, nil),
			"damaged password": byPassword(c.name, damaged, nil),
			"another's user":   byPassword(other["USERNAME"], c.secret, nil),
			"another caller's": byPassword(other["USERNAME"], other["PASSWORD"], nil),
			"own id":           byCredential(object{"id": "0123", "secret": c.secret}),
			"own secret":       byCredential(object{"id": c.id, "secret": "the tenant's"}),
			"own owner":        byCredential(object{"name": c.name, "user": object{"id": "tenant"}, "secret": c.secret}),
			"damaged token":    login("token", object{"id": damaged}, nil),
		} {
			c.expect(what, c.logIn(body), http.StatusFailedDependency, "placeholder")
		}
		for what, headers := range map[string][]string{
			"damaged":          {"X-Auth-Token", damaged},
			"only the name":    {"X-Auth-Token", c.name},
			"another caller's": {"X-Auth-Token", other["PASSWORD"]},
			"first of two":     {"X-Auth-Token", c.secret, "X-Auth-Token", "the-tenants"},
			"second of two":    {"X-Auth-Token", "the-tenants", "X-Auth-Token", c.secret},
			"as the subject":   {"X-Auth-Token", "the-tenants", "X-Subject-Token", c.secret},
			"as a service's":   {"X-Service-Token", c.secret},
		} {
			c.expect(what, c.call(http.MethodGet, servers, "", headers...), http.StatusFailedDependency, "placeholder")
		}
	})
}

func TestAMalformedLoginIsRefused(t *testing.T) {
	withCloud(t, func(_ *testing.T, c *cloud) {
		good := byPassword(c.name, c.secret, nil)
		for what, body := range map[string]string{
			"not JSON":       good + "}",
			"two methods":    strings.Replace(good, `["password"]`, `["password","totp"]`, 1),
			"an unused part": strings.Replace(good, `"methods"`, `"token":{"id":"the-tenants"},"methods"`, 1),
			"another method": login("totp", object{"user": object{"name": c.name, "passcode": c.secret}}, nil),
			"too long":       strings.Repeat(" ", protocol.MaxBody) + good,
		} {
			c.expect(what, c.logIn(body), http.StatusBadRequest)
		}
		version2 := fmt.Sprintf(`{"auth": {"passwordCredentials": {"username": %q, "password": %q}}}`, c.name, c.secret)
		c.expect("version 2", c.call(http.MethodPost, "/identity/v2.0/tokens", version2), http.StatusBadRequest)
		c.expect("another Keystone", c.call(http.MethodPost, "/other/v3/auth/tokens", good),
			http.StatusFailedDependency, "logs in at "+origin+"/identity/v3")
	})
}

func TestALoginGetsOnlyTheScopeThatItAsksFor(t *testing.T) {
	withCloud(t, func(_ *testing.T, c *cloud) {
		for scope, status := range map[string]int{
			`"unscoped"`:                        http.StatusCreated,
			`{"project": {"id": "project-id"}}`: http.StatusCreated,
			`{"project": {"name": "ACME", "domain": {"name": "default"}}}`: http.StatusCreated,
			`{"project": {"name": "acme", "domain": {"id": "default"}}}`:   http.StatusCreated,
			`{"project": {"id": "other", "name": "acme"}}`:                 http.StatusFailedDependency,
			`{"project": {"name": "other", "domain": {"id": "default"}}}`:  http.StatusFailedDependency,
			`{"project": {"name": "acme", "domain": {"name": "other"}}}`:   http.StatusFailedDependency,
			`{"domain": {"id": "default"}}`:                                http.StatusFailedDependency,
			`{"project": {"id": "project-id"}, "system": {"all": true}}`:   http.StatusFailedDependency,
		} {
			c.expect(scope, c.logIn(byPassword(c.name, c.secret, json.RawMessage(scope))), status)
		}
	})
}

func TestWhatHasNoPlaceholderIsLeftAsItWas(t *testing.T) {
	withCloud(t, func(_ *testing.T, c *cloud) {
		own := byPassword("tenant", "the tenant's", nil)
		c.expect("a login", c.logIn(own), passedOn, own)
		c.expect("discovery", c.call(http.MethodGet, "/identity", ""), passedOn)
		c.expect("a validation", c.call(http.MethodGet, tokens, "", "X-Auth-Token", "own", "X-Subject-Token", "own"), passedOn)
		c.expect("user data", c.call(http.MethodPost, servers, c.secret, "X-Auth-Token", "own"), passedOn, c.secret)
	})
}

func TestValidatingAndRevokingEndNothing(t *testing.T) {
	withCloud(t, func(t *testing.T, c *cloud) {
		about := func(method, query, token, subject string) reply {
			return c.call(method, tokens+query, "", "X-Auth-Token", token, "X-Subject-Token", subject)
		}
		c.expect("GET", about(http.MethodGet, "", c.secret, c.secret), http.StatusOK, `"catalog"`)
		c.expect("HEAD", about(http.MethodHead, "", c.secret, c.secret), http.StatusOK)
		if got := about(http.MethodGet, "?nocatalog", c.secret, c.secret); got.token != c.secret || strings.Contains(got.body, "catalog") {
			t.Errorf("with nocatalog, got %s", got.body)
		}
		before := c.keystone.ApplicationCredentials()
		c.expect("DELETE", about(http.MethodDelete, "", c.secret, c.secret), http.StatusNoContent)
		c.expect("a call", c.call(http.MethodGet, servers, "", "X-Auth-Token", c.secret), http.StatusOK, "accepted: true")
		if after := c.keystone.ApplicationCredentials(); len(after) != 1+1 || fmt.Sprint(after) != fmt.Sprint(before) {
			t.Error("Keystone should have the root's application credential and the first lease's, and no other")
		}

		for _, method := range []string{http.MethodGet, http.MethodDelete} {
			c.expect("a damaged token", about(method, "", c.secret+"x", c.secret+"x"), http.StatusFailedDependency)
			c.expect("another token", about(method, "", c.secret, "the-tenants"), http.StatusForbidden, "never relayed")
		}
	})
}

func TestNoOutageOrSuspensionIsTerminal(t *testing.T) {
	withCloud(t, func(t *testing.T, c *cloud) {
		expectBoth := func(status int, cause string) {
			t.Helper()
			c.expect("a login", c.logIn(byPassword(c.name, c.secret, nil)), status, cause)
			c.expect("a call", c.call(http.MethodDelete, servers, "", "X-Auth-Token", c.secret), status, cause)
		}
		c.setRoot(map[string]string{"username": "someone", "password": "not the right one", "project": "acme"})
		expectBoth(http.StatusFailedDependency, "UPSTREAM_REFUSED")

		c.Must(os.RemoveAll(c.Path("secrets/cluster-acme")))
		c.settle()
		began := time.Now()
		expectBoth(http.StatusFailedDependency, "SOURCE_UNAVAILABLE")
		if took := time.Since(began); took > time.Second {
			t.Errorf("a missing root held the controller up for %v", took)
		}

		c.setRoot(passwordRoot)
		_, err := c.As(Operator).Suspend(t.Context(), &pb.SuspendRequest{Selector: &pb.Selector{Tenant: "acme"}})
		c.Must(err)
		expectBoth(http.StatusFailedDependency, "SUSPENDED")

		c.Stop()
		expectBoth(http.StatusServiceUnavailable, "BROKER_UNAVAILABLE")
	})
}

func TestALaunchThatCannotBeStagedIsNotTerminal(t *testing.T) {
	withCloud(t, func(_ *testing.T, c *cloud) {
		documents, err := os.ReadFile(c.Path("config/credentials.yaml"))
		c.Must(err)
		staging := strings.Replace(string(documents), "spec:\n", "spec:\n  bootstrap: acme\n", 1)
		for cause, more := range map[string]string{"spec.ifCannotStage": Bootstrap("acme"), "no such Bootstrap": ""} {
			c.Configure(staging + more)
			launch := c.call(http.MethodPost, servers, `{"server": {"user_data": "not base64"}}`, "X-Auth-Token", c.secret)
			c.expect("a launch", launch, http.StatusFailedDependency, cause)
		}
	})
}

func TestPlaceholderHasTheRootsFormAndScope(t *testing.T) {
	withCloud(t, func(t *testing.T, c *cloud) {
		if !regexp.MustCompile(`^[0-9a-f]{32}$`).MatchString(c.id) {
			t.Errorf("%q is not shaped as an application credential's id", c.id)
		}
		user := map[string]string{"USERNAME": c.name, "PASSWORD": c.secret}
		credential := map[string]string{"APPLICATION_CREDENTIAL_ID": c.id, "APPLICATION_CREDENTIAL_SECRET": c.secret}
		domains := map[string]string{"username": "u", "password": "p", "project": "acme", "userDomainName": "people", "projectDomainName": "things"}
		for _, test := range []struct {
			spec              string
			root, form, scope map[string]string
		}{
			{"", passwordRoot, user, map[string]string{"PROJECT_NAME": "acme", "DOMAIN_NAME": "Default"}},
			{"", credentialRoot(nil), credential, nil},
			{
				"", credentialRoot(map[string]string{"domainName": "d", "tenantName": "acme", "tenantID": "1"}),
				credential,
				map[string]string{"DOMAIN_NAME": "d", "PROJECT_NAME": "acme", "PROJECT_ID": "1"},
			},
			{"", domains, user, map[string]string{
				"PROJECT_NAME": "acme", "DOMAIN_NAME": "things", "USER_DOMAIN_NAME": "people", "PROJECT_DOMAIN_NAME": "things",
			}},
			{"projectID: other", passwordRoot, user, map[string]string{"PROJECT_ID": "other", "DOMAIN_NAME": "Default"}},
		} {
			c.configure(test.spec)
			c.setRoot(test.root)
			want := maps.Clone(test.form)
			maps.Copy(want, test.scope)
			if got := c.placeholder("acme"); !maps.Equal(got, want) {
				t.Errorf("%s: got %v, want %v", cmp.Or(test.spec, fmt.Sprint(test.root)), got, want)
			}
		}
	})
}
