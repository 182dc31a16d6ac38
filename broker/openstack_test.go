package broker_test

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakekeystone"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// All services share one host, and Keystone has two more names.
const (
	authURL = "https://cloud.test/identity/v3"
	novaURL = "https://cloud.test/compute/v2.1"

	listedAlias   = "https://keystone.test"
	unlistedAlias = "https://alias.test"

	logins = "POST /identity/v3/auth/tokens"
)

var rootCredential = fakekeystone.ApplicationCredential{ID: "root-credential-id", Name: "root", Secret: "root/marker+credential"}

type openstack struct {
	*Rig
	t        *testing.T
	keystone *fakekeystone.Keystone
	calls    *Sink
	// tamper may change Keystone's reply to a call such as logins.
	tamper atomic.Pointer[func(call string, reply *httptest.ResponseRecorder)]
}

// withOpenStack gives acme a password, and a Credential that is not loaded yet.
func withOpenStack(t *testing.T, test func(*testing.T, *openstack)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		o := &openstack{Rig: New(t), t: t, calls: &Sink{}, keystone: &fakekeystone.Keystone{Catalog: map[string][]string{
			"identity": {"https://cloud.test/identity", listedAlias + "/v3/"},
			"compute":  {"https://CLOUD.test:443/compute/v2.1/", "https://cloud.test/compute-internal", "http://cloud.test/compute"},
			"volumev3": {"https://volumes.test/v3"},
		}}}
		for _, host := range []string{"cloud.test", "keystone.test", "alias.test"} {
			o.Serve(host+":443", o)
		}
		o.mount("username", fakekeystone.Username, "password", fakekeystone.Password, "project", fakekeystone.Project)
		o.configure()
		test(t, o)
	})
}

func (o *openstack) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	call, reply := r.Method+" "+r.URL.Path, httptest.NewRecorder()
	_, _ = fmt.Fprintln(o.calls, call)
	if o.keystone.ServeHTTP(reply, r); o.tamper.Load() != nil {
		(*o.tamper.Load())(call, reply)
	}
	for name, values := range reply.Header() {
		w.Header()[name] = values
	}
	w.WriteHeader(reply.Code)
	_, _ = reply.Body.WriteTo(w)
}

func (o *openstack) onReply(tamper func(call string, reply *httptest.ResponseRecorder)) {
	o.tamper.Store(&tamper)
}

// rewrite replaces text in every reply of Keystone's.
func (o *openstack) rewrite(old, with string) {
	o.onReply(func(_ string, reply *httptest.ResponseRecorder) {
		text := strings.ReplaceAll(reply.Body.String(), old, with)
		reply.Body.Reset()
		reply.Body.WriteString(text)
	})
}

func (o *openstack) mount(keysAndValues ...string) {
	files := map[string]string{}
	for pair := range slices.Chunk(keysAndValues, 2) {
		files[pair[0]] = pair[1]
	}
	o.Mount("secrets/cluster-acme/cloud", files)
}

func (o *openstack) useCredential(c fakekeystone.ApplicationCredential) {
	o.keystone.Add(c)
	o.mount("applicationCredentialID", c.ID, "applicationCredentialSecret", c.Secret, "username", fakekeystone.Username, "password", fakekeystone.Password)
}

// configure adds lines to spec.openstack if they are indented by four spaces, and to spec if by two.
func (o *openstack) configure(lines ...string) {
	o.Configure(o.document() + strings.Join(lines, "\n") + "\n")
}

func (o *openstack) document() string {
	return fmt.Sprintf(`apiVersion: credbroker.io/v1
kind: Credential
metadata: {name: acme}
spec:
  from: {secretRef: {namespace: cluster-acme, name: cloud}}
  callers: [{issuer: platform, subject: %q}, {issuer: platform, subject: other}]
  endpoints: [%s, "https://cloud.test/compute", %s/v2.0, %[3]s/v3/users, %s]
  caBundle: %q
  openstack:
    authURL: %[2]s
`, Subject("acme"), authURL, listedAlias, unlistedAlias, o.CA.PEM)
}

func (o *openstack) issue(subject string) *pb.Credential {
	o.t.Helper()
	credential, err := o.As(subject).Try("acme", novaURL)
	if err != nil {
		o.t.Fatalf("%v: %+v", err, o.LastAudit())
	}
	return credential
}

func (o *openstack) token(subject string) string { return o.issue(subject).GetOpenstack().GetToken() }

func (o *openstack) probe() *pb.ProbeResponse {
	o.t.Helper()
	reply, err := o.As(Operator).Probe(o.t.Context(), &pb.ProbeRequest{Ref: Ref("acme")})
	o.Must(err)
	return reply
}

// fails checks what a caller and an operator are told.
func (o *openstack) fails(want fault.Reason, details ...string) {
	o.t.Helper()
	_, err := o.As(Subject("acme")).Try("acme", novaURL)
	if Reason(err) != want {
		o.t.Fatalf("got %q (%v), want %s", Reason(err), err, want)
	}
	detail := o.probe().GetDetail()
	Contains(o.t, detail, details...)
	if said := err.Error() + detail + o.Audit.String() + o.Log.String(); strings.Contains(said, "marker") {
		o.t.Errorf("the root is in:\n%s", said)
	}
}

func (o *openstack) credentialNames() (names []string) {
	for _, c := range o.keystone.ApplicationCredentials() {
		names = append(names, c.Name)
	}
	return names
}

func (o *openstack) relay(method, url string) (body string, reason fault.Reason) {
	o.t.Helper()
	stream, err := o.As(Subject("acme")).Relay(o.t.Context())
	o.Must(err)
	o.Must(stream.Send(&pb.RelayRequest{Ref: Ref("acme"), Head: &pb.HttpRequestHead{Method: method, Url: url}}))
	o.Must(stream.CloseSend())
	for {
		part, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return body, ""
		} else if err != nil {
			return body, Reason(err)
		}
		body += string(part.GetBody())
	}
}

func TestOpenStackPasswordGivesARestrictedToken(t *testing.T) {
	for ttl, want := range map[string]time.Duration{"20m": 20 * time.Minute, "3h": time.Hour} {
		withOpenStack(t, func(t *testing.T, o *openstack) {
			o.keystone.Skew = -7 * time.Hour
			o.configure("    roles: [reader]", "    accessRules: [{service: compute, method: GET, path: /v2.1/servers}]", "  ttl: "+ttl)
			o.Start()
			got, made := o.issue(Subject("acme")), o.keystone.ApplicationCredentials()
			if len(made) != 1 || !o.keystone.Accepts(got.GetOpenstack().GetToken()) {
				t.Fatalf("Keystone has %+v", made)
			}
			c := made[0]
			if c.Unrestricted || !strings.HasPrefix(c.Name, "credbroker-"+o.OpenStore().Installation()+"-") ||
				fmt.Sprint(c.Roles, c.AccessRules) != "[reader] [map[method:GET path:/v2.1/servers service:compute]]" {
				t.Errorf("made %+v", c)
			}
			if ours, theirs := time.Until(got.GetExpiresAt().AsTime()), time.Until(c.Expires)-o.keystone.Skew; ours != want || theirs != want {
				t.Errorf("the lease lasts %v and its application credential %v, want %v", ours, theirs, want)
			}
			if lease := leasesOf(o.Rig, o.As(Operator), &pb.ListLeasesRequest{})[0]; lease.GetAccessKeyId() != c.ID || lease.GetSessionName() != c.Name {
				t.Errorf("the lease is %v", lease)
			}
		})
	}
}

func TestOpenStackCatalogHasOnlyPairedEndpoints(t *testing.T) {
	withOpenStack(t, func(t *testing.T, o *openstack) {
		o.useCredential(rootCredential)
		o.Start()
		session := o.issue(Subject("acme")).GetOpenstack()
		var got []string
		for _, e := range session.GetCatalog() {
			got = append(got, e.GetType()+" "+e.GetUrl())
		}
		if want := []string{"compute " + novaURL, "identity " + authURL}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}

		described, err := o.As(Subject("acme")).DescribeSession(t.Context(), &pb.DescribeSessionRequest{Ref: Ref("acme"), Endpoint: authURL})
		o.Must(err)
		catalog, _ := o.relay(http.MethodGet, authURL+"/auth/catalog")
		Contains(t, string(described.GetJson()), `{"token":{`, fakekeystone.ProjectID, `"expires_at":"2000-01-01T01:00:00Z"`)
		for _, text := range []string{string(described.GetJson()), catalog} {
			Contains(t, text, `"catalog":[`, novaURL, authURL)
			for _, hidden := range []string{session.GetToken(), "audit", "volume", "internal", listedAlias, rootCredential.ID} {
				if strings.Contains(text, hidden) {
					t.Errorf("%q is in %s", hidden, text)
				}
			}
		}
	})
}

func TestOpenStackRootKeys(t *testing.T) {
	const user, password, project, id = fakekeystone.Username, fakekeystone.Password, fakekeystone.Project, fakekeystone.ProjectID
	for name, c := range map[string]struct {
		keys, lines []string
		lacks       string
	}{
		"Kubermatic":       {keys: []string{"username", user, "password", password, "domain", "Default", "tenant", project, "tenantID", ""}},
		"Gardener":         {keys: []string{"username", user, "password", password, "domainName", "Default", "tenantName", project}},
		"openrc":           {keys: []string{"OS_USERNAME", user, "OS_PASSWORD", password, "OS_USER_DOMAIN_NAME", "Default", "OS_PROJECT_ID", id}},
		"document's name":  {[]string{"username", user, "password", password, "projectID", "x", "domain", "x"}, []string{"    projectName: " + project, "    domainName: Default"}, ""},
		"document's id":    {[]string{"username", user, "password", password, "project", "x"}, []string{"    projectID: " + id}, ""},
		"no project":       {keys: []string{"username", user, "password", password}, lacks: "needs a project"},
		"no password":      {keys: []string{"username", user, "project", project}, lacks: "USERNAME and PASSWORD"},
		"half":             {keys: []string{"username", user, "password", password, "project", project, "applicationCredentialID", "x"}, lacks: "needs both"},
		"cannot be narrow": {[]string{"applicationCredentialID", "x", "applicationCredentialSecret", "y"}, []string{"    roles: [reader]"}, "cannot narrow"},
	} {
		t.Run(name, func(t *testing.T) {
			withOpenStack(t, func(t *testing.T, o *openstack) {
				o.mount(c.keys...)
				o.configure(c.lines...)
				if o.Start(); c.lacks != "" {
					o.fails(fault.SourceUnavailable, c.lacks)
				} else if !o.keystone.Accepts(o.token(Subject("acme"))) {
					t.Error("Keystone rejects the token")
				}
			})
		})
	}
}

func TestOpenStackDocumentErrors(t *testing.T) {
	withOpenStack(t, func(t *testing.T, o *openstack) {
		for line, field := range map[string]string{
			"    authURL: http://cloud.test/v3":                           "authURL",
			"    authURL: https://cloud.test/v2.0":                        "authURL",
			"    roles: []":                                               "roles",
			"    accessRules: []":                                         "accessRules",
			"    accessRules: [{service: compute, method: get, path: /}]": "accessRules[0]",
			"    projectID: a\n    projectName: b":                        "projectID",
			"  ttl: 25h":                                                  "spec.ttl",
		} {
			document := o.document()
			if field == "authURL" {
				document, _, _ = strings.Cut(document, "    authURL")
			}
			o.Configure(document + line + "\n")
			var report config.Report
			broker.Check(o.Path("config"), "MACHINE_", &report)
			if errs := report.Errors(); len(errs) != 1 || !strings.Contains(fmt.Sprint(errs[0]), field) {
				t.Errorf("%s: got %v", line, errs)
			}
		}
	})
}

func TestOpenStackRefusals(t *testing.T) {
	unrestricted := rootCredential
	unrestricted.Unrestricted = true
	status := func(code int, header ...string) func(*openstack) {
		return func(o *openstack) {
			o.onReply(func(_ string, reply *httptest.ResponseRecorder) {
				reply.Code = code
				reply.Body.Reset()
				fmt.Fprintf(reply.Body, `{"error": {"message": %q}}`, fakekeystone.Password+base64.StdEncoding.EncodeToString([]byte(fakekeystone.Password)))
				for pair := range slices.Chunk(header, 2) {
					reply.Header().Set(pair[0], pair[1])
				}
			})
		}
	}
	quoted, _ := json.Marshal(fakekeystone.Password)
	for name, c := range map[string]struct {
		prepare func(*openstack)
		reason  fault.Reason // UpstreamRefused if empty
		detail  string
	}{
		"unrestricted root": {func(o *openstack) { o.useCredential(unrestricted) }, "", "unrestricted"},
		"silent on restriction": {func(o *openstack) {
			o.useCredential(rootCredential)
			o.rewrite(`"restricted"`, `"other"`)
		}, "", "does not say"},
		"tokens of two days": {func(o *openstack) {
			o.useCredential(rootCredential)
			o.keystone.TokenLife = 48 * time.Hour
		}, "", "the limit is 24h"},
		"another project": {func(o *openstack) {
			o.useCredential(rootCredential)
			o.configure("    projectName: globex")
		}, "", "another project"},
		"access rules ignored": {func(o *openstack) {
			o.configure("    accessRules: [{service: compute, method: GET, path: /}]")
			o.rewrite(`"access_rules"`, `"other"`)
		}, "", "did not apply"},
		"second login fails": {func(o *openstack) { o.rewrite(`"secret":"`, `"secret":"wrong`) }, "", "[auth] methods"},
		"role not held":      {func(o *openstack) { o.configure("    roles: [admin]") }, "", "spec.openstack.roles"},
		"redirect":           {status(http.StatusTemporaryRedirect, "Location", unlistedAlias+"/v3/auth/tokens"), "", "final URL"},
		"echo in a refusal":  {status(http.StatusUnauthorized, "X-Openstack-Request-Id", fakekeystone.Password), "", "HTTP 401; check the user"},
		"echo in a failure":  {status(http.StatusBadGateway), fault.UpstreamUnavailable, "HTTP 502"},
		"echo in a name":     {func(o *openstack) { o.rewrite(`"reader"`, string(quoted)) }, "", "holds the root"},
		"echo in a time":     {func(o *openstack) { o.rewrite(`"issued_at":`, `"issued_at":`+string(quoted)+`,"x":`) }, fault.UpstreamUnavailable, "not Keystone's"},
		"untrusted CA": {func(o *openstack) {
			o.Configure(strings.Replace(o.document(), "  caBundle", "  #", 1))
		}, fault.UpstreamUnavailable, "spec.caBundle"},
	} {
		t.Run(name, func(t *testing.T) {
			withOpenStack(t, func(t *testing.T, o *openstack) {
				c.prepare(o)
				before := o.credentialNames()
				o.Start()
				o.fails(cmp.Or(c.reason, fault.UpstreamRefused), c.detail)
				if left := o.credentialNames(); !slices.Equal(left, before) || slices.Contains(o.Net.Dialled(), "alias.test:443") {
					t.Errorf("left %q behind, and dialled %q", left, o.Net.Dialled())
				}
			})
		})
	}
}

func TestOpenStackWarnsOfATokenThatOutlivesTTL(t *testing.T) {
	withOpenStack(t, func(t *testing.T, o *openstack) {
		o.useCredential(rootCredential)
		o.configure("  ttl: 10m")
		o.Start()
		Contains(t, strings.Join(o.probe().GetWarnings(), "\n"), "tokens last 1h0m0s, not spec.ttl")
		if left := time.Until(o.issue(Subject("acme")).GetExpiresAt().AsTime()); left != time.Hour {
			t.Errorf("the lease is said to last %v", left)
		}
	})
}

func TestOpenStackRelayGuardsKeystone(t *testing.T) {
	withOpenStack(t, func(t *testing.T, o *openstack) {
		const v3, user = authURL, "/users/" + fakekeystone.UserID
		o.Configure(strings.Replace(o.document(), "endpoints: [", "endpoints: [https://cloud.test, ", 1))
		o.Start()
		o.token(Subject("acme"))
		for want, requests := range map[fault.Reason][]string{
			"": {
				"GET " + v3, "GET https://cloud.test/identity/", "GET " + v3 + "/regions", "HEAD " + v3 + "/regions/one", "GET " + v3 + "/projects?name=acme",
				"GET " + v3 + "/auth/projects", "GET " + v3 + user, "GET " + v3 + user + "/projects", "GET " + v3 + "/limits",
				"POST " + novaURL + "/servers", "GET https://cloud.test/compute", "DELETE https://cloud.test/volume/v3/p/volumes/1", "GET " + unlistedAlias + "/v3/regions",
			},
			fault.RequestNotAllowed: {
				"POST " + v3 + "/auth/tokens", "GET " + v3 + "/auth/tokens", "POST " + v3 + "/regions", "PATCH " + v3 + user, "POST " + v3 + user + "/password",
				"GET " + v3 + "/users", "GET " + v3 + "/domains/default/config", "GET " + v3 + "/endpoints", "POST " + v3 + "/auth/catalog",
				"POST " + v3 + user + "/application_credentials", "GET " + v3 + user + "/credentials/OS-EC2", "GET " + v3 + "/%63redentials",
				"GET https://cloud.test/identity/V3/endpoints", "POST https://cloud.test/identity/v2.0/tokens", "GET https://cloud.test/identity/other",
				"POST " + listedAlias + "/v3/users", "GET " + listedAlias + "/v2.0/tenants",
				"POST " + unlistedAlias + "/v3/auth/tokens/", "POST " + unlistedAlias + "/x/V3/AUTH/%74okens", "POST " + unlistedAlias + "/v3/os-trust/trusts",
				"POST " + unlistedAlias + "/v3" + user + "/application%5Fcredentials", "POST " + unlistedAlias + "/v3/OS-OAUTH1/request_token",
				"POST " + unlistedAlias + "/v3/ec2tokens", "GET " + unlistedAlias + "/v3/auth/OS-FEDERATION/saml2",
			},
			fault.InvalidRequest: {"GET " + v3 + "/regions/%2e%2e/credentials", "GET " + v3 + "/regions/..%2Fcredentials", "POST " + v3 + "//auth/tokens"},
		} {
			for _, request := range requests {
				method, url, _ := strings.Cut(request, " ")
				before := o.calls.String()
				body, got := o.relay(method, url)
				if sent := o.calls.String() != before; got != want || sent != (want == "") || strings.Contains(body, "Unauthorized") {
					t.Errorf("%s: got %q %s, want %q; sent: %v", request, got, body, want, sent)
				}
			}
		}
	})
}

func TestOpenStackRelayReplacesARejectedToken(t *testing.T) {
	for _, code := range []int{http.StatusUnauthorized, http.StatusNotFound, http.StatusForbidden} {
		withOpenStack(t, func(t *testing.T, o *openstack) {
			o.Start()
			o.onReply(func(call string, reply *httptest.ResponseRecorder) {
				if strings.HasSuffix(call, "/regions") {
					reply.Code = code
				}
			})
			for range 5 {
				o.relay(http.MethodGet, authURL+"/regions")
			}
			if got, want := len(o.credentialNames()), map[bool]int{true: 1, false: 2}[code == http.StatusForbidden]; got != want {
				t.Errorf("after %d: %d mints, want %d", code, got, want)
			}
		})
	}
}
