package broker_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/kube"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakekeystone"
	"github.com/credbroker/credbroker/internal/testing/fakekube"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func wantVerified(t *testing.T, c *fakekube.Cluster, name, prefix string, parts ...string) {
	t.Helper()
	settleCluster()
	wantCondition(t, c, "Credential", name, "Verified", prefix, parts...)
}

func TestVerifiedCostsOneMint(t *testing.T) {
	withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		c.Apply(Credential("acme", FromSecret("acme")...))
		r.Start()
		wantVerified(t, c, "acme", "False SOURCE_UNAVAILABLE", "does not exist")
		applyAWSRoot(r, c, SecretType, Root("acme"))
		wantVerified(t, c, "acme", "True Minted")
		if line := r.LastAudit(); line.Action != "Verify" || line.Verdict != audit.Allow {
			t.Errorf("the audit line is %+v", line)
		}
		writes := c.Calls("patch", "credentials")
		r.StartOn(r.Net.Listen(second))
		time.Sleep(10 * time.Minute)
		wantCalls(t, r, 1)
		if c.Calls("patch", "credentials") != writes {
			t.Error("a status that was right was written again")
		}
		applyAWSRoot(r, c, SecretType, Root("rotated"))
		wantVerified(t, c, "acme", "True Minted")
		if calls := r.STS.Calls(); calls[len(calls)-1].KeyID != Root("rotated").ID {
			t.Error("the new root was not tried")
		}
	})
}

// withPasswordResource makes the OpenStack Credential a resource, and gives a way to set its password.
func withPasswordResource(t *testing.T, test func(*testing.T, *openstack, *fakekube.Cluster, func(password string))) {
	t.Helper()
	withOpenStack(t, func(t *testing.T, o *openstack) {
		c := o.UseCluster()
		o.Configure("")
		c.Apply(o.document())
		setPassword := func(password string) {
			c.ApplySecret("cluster-acme", "cloud", SecretType,
				"username", fakekeystone.Username, "password", password, "project", fakekeystone.Project)
		}
		setPassword(fakekeystone.Password)
		o.Start()
		wantVerified(t, c, "acme", "True")
		test(t, o, c, setPassword)
	})
}

func TestWrongPasswordIsVerifiedAgain(t *testing.T) {
	for _, when := range []string{"running", "stopped", "with two replicas"} {
		t.Run(when, func(t *testing.T) {
			withPasswordResource(t, func(t *testing.T, o *openstack, c *fakekube.Cluster, setPassword func(string)) {
				version := func() string {
					return kube.Text(c.Get("Credential", fakekube.Namespace, "acme"), "status", "rootVersion")
				}
				before := version()
				switch when {
				case "stopped":
					o.Stop()
				case "with two replicas":
					o.StartOn(o.Net.Listen(second))
					settleCluster()
				}
				setPassword("wrong")
				if when == "stopped" {
					o.Start()
				}
				for range 20 {
					wantVerified(t, c, "acme", "False UPSTREAM_REFUSED", "HTTP 401")
				}
				if version() != before {
					t.Error("the status depends on the password, so guesses can be tested against it")
				}
				setPassword(fakekeystone.Password)
				wantVerified(t, c, "acme", "True")
			})
		})
	}
}

func TestNewPasswordIsNotVerifiedByTheOld(t *testing.T) {
	withPasswordResource(t, func(t *testing.T, o *openstack, c *fakekube.Cluster, setPassword func(string)) {
		answer := make(chan struct{})
		defer close(answer)
		o.onReply(func(string, *httptest.ResponseRecorder) { <-answer })
		setPassword("wrong")
		wantVerified(t, c, "acme", "Unknown Verifying")
	})
}

func TestRefusedMintEndsVerified(t *testing.T) {
	withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		c.Apply(Credential("acme"))
		r.Start().StartOn(r.Net.Listen(second))
		wantVerified(t, c, "acme", "True")
		r.STS.Set(down)
		r.As(Subject("acme")).Refused("acme", fault.UpstreamUnavailable)
		wantVerified(t, c, "acme", "True")

		r.STS.Set(answering(http.StatusForbidden, "AccessDenied"))
		r.As(Subject("acme")).Refused("acme", fault.UpstreamRefused)
		for range 20 { // The other replica must not answer with its older success.
			wantVerified(t, c, "acme", "False UPSTREAM_REFUSED", "AccessDenied")
		}
		r.STS.Set(fakests.Faults{})
		time.Sleep(30 * time.Second)
		for range 20 {
			wantVerified(t, c, "acme", "True")
		}
	})
}

func probeOf(r *Rig, name string) *pb.ProbeResponse {
	r.TB.Helper()
	reply, err := r.As(Operator).Probe(r.TB.Context(), &pb.ProbeRequest{Ref: Ref(name)})
	r.Must(err)
	return reply
}

func TestAPITokenWithoutAProbeIsNotVerified(t *testing.T) {
	withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		r.ServeAPI("acme", http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the API was called") }))
		c.Apply(r.APICredential("acme") + `status: {conditions: [{type: Verified, status: "True", reason: Minted, observedGeneration: 1}]}`)
		r.Start()
		wantVerified(t, c, "acme-api", "Unknown NoProbe", "no call was made", "spec.http.probe")
		reply := probeOf(r, "acme-api")
		Contains(t, strings.Join(reply.GetWarnings(), "\n"), "no call was made", "spec.http.probe")
		if !reply.GetOk() {
			t.Errorf("scripts rely on such a probe passing: %v", reply)
		}
		wantVerified(t, c, "acme-api", "Unknown NoProbe")
	})
}

func probed(r *Rig, path string) string {
	return r.APICredential("acme", "auth: bearer", fmt.Sprintf("auth: bearer, probe: %q", path))
}

func TestAPITokenIsProbed(t *testing.T) {
	withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		var calls atomic.Int32
		r.ServeAPI("acme", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			calls.Add(1)
			if req.Method+" "+req.RequestURI != "GET /v1/account/" || req.Header.Get("Authorization") != "Bearer "+APIToken("acme") {
				w.WriteHeader(http.StatusUnauthorized)
			}
		}))
		c.Apply(probed(r, "/v1/account/"))
		r.Start()
		wantVerified(t, c, "acme-api", "True Probed")
		reply := probeOf(r, "acme-api")
		if !reply.GetOk() || len(reply.GetWarnings()) > 0 || calls.Load() != 2 {
			t.Errorf("after %d calls: %v", calls.Load(), reply)
		}
		for _, line := range r.AuditLines() {
			if line.Method != http.MethodGet || line.Endpoint != API+"/account/" {
				t.Errorf("the audit line does not name the call: %+v", line)
			}
		}

		r.Setenv("MACHINE_ACME_API_TOKEN", "made-up")
		wantVerified(t, c, "acme-api", "False UPSTREAM_REFUSED", "HTTP 401")
		// A caller is still served. Its session takes no call, and so proves nothing.
		relayed, err := (&http.Client{Transport: r.Client(Target, Subject("acme")).Relay("acme-api")}).Get(API + "/servers")
		r.Must(err)
		r.Must(relayed.Body.Close())
		wantVerified(t, c, "acme-api", "False UPSTREAM_REFUSED")
		Contains(t, statusOf(t, r, "acme-api").GetLastError(), "HTTP 401")
	})
}

func TestHarmlessChangeIsVerifiedAtOnce(t *testing.T) {
	withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		r.ServeAPI("acme", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		r.Setenv("MACHINE_ACME_API_TOKEN", "short")
		c.Apply(probed(r, "/v1/account"))
		r.Start()
		wantVerified(t, c, "acme-api", "True")
		r.Setenv("MACHINE_ACME_API_TOKEN", "shorter")
		wantVerified(t, c, "acme-api", "True")
		c.Apply(strings.Replace(probed(r, "/v1/account"), "machine-controller", "other", 1))
		wantVerified(t, c, "acme-api", "True")
		if trials := len(r.AuditLines()); trials != 3 {
			t.Errorf("%d trials, want one for each change", trials)
		}
	})
}

func TestFailedProbeQuotesNothing(t *testing.T) {
	const garbage = 0
	for status, want := range map[int]fault.Reason{
		http.StatusUnauthorized: fault.UpstreamRefused, http.StatusForbidden: fault.UpstreamRefused,
		http.StatusNotFound: fault.UpstreamRefused, http.StatusFound: fault.UpstreamRefused,
		http.StatusTooManyRequests: fault.UpstreamUnavailable, http.StatusBadGateway: fault.UpstreamUnavailable,
		garbage: fault.UpstreamUnavailable,
	} {
		withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
			r.ServeAPI("acme", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				if req.URL.Path != "/v1/account" {
					t.Error("a redirect was followed")
				}
				conn, _, _ := http.NewResponseController(w).Hijack()
				defer conn.Close()
				if status != garbage {
					_, _ = fmt.Fprintf(conn, "HTTP/1.1 %d marker\r\nLocation: /v1/marker\r\n\r\n", status)
				}
				_, _ = fmt.Fprintln(conn, APIToken("acme"))
			}))
			c.Apply(probed(r, "/v1/account"))
			reply := probeOf(r.Start(), "acme-api")
			if reply.GetOk() || reply.GetReason() != string(want) {
				t.Errorf("HTTP %d: %v", status, reply)
			}
			wantVerified(t, c, "acme-api", "False "+string(want))
			said := reply.String() + c.Condition("Credential", "acme-api", "Verified") + r.Audit.String() + r.Log.String()
			if strings.Contains(said, "marker") {
				t.Errorf("HTTP %d: the reply is quoted in:\n%s", status, said)
			}
			time.Sleep(10 * time.Second) // The API's side of each connection takes a while to close.
		})
	}
}

func TestProbePathIsChecked(t *testing.T) {
	r := New(t)
	for path, want := range map[string]string{
		"/v1": "", "/v1/account/": "",
		"/v2/account": "under none", "/v10": "under none", "/": "under none",
		"v1/account": "must be a path", API: "must be a path", ".other.test/v1": "must be a path",
		"//other.test/v1": "must be a path", "/v1/../admin": "must be a path", "/v1/%2e%2e/admin": "must be a path",
		"/v1/account?x=1": "must be a path", "/v1/account#x": "must be a path", "/v1/*": "must be a path",
	} {
		r.Configure(probed(r, path))
		var report config.Report
		broker.Check(r.Path("config"), "MACHINE_", &report)
		if err := report.Err(); (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}
