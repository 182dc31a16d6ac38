package broker_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakekeystone"
	"github.com/credbroker/credbroker/internal/testing/fakekube"
	"github.com/credbroker/credbroker/internal/testing/fakeoauth"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// countRefusals makes Keystone take a moment to answer, and refuse everything while refusing is set.
func (o *openstack) countRefusals() (refusals *atomic.Int32, refusing *atomic.Bool) {
	refusals, refusing = new(atomic.Int32), new(atomic.Bool)
	o.onReply(func(_ string, reply *httptest.ResponseRecorder) {
		time.Sleep(200 * time.Millisecond)
		if refusing.Load() {
			reply.Code = http.StatusUnauthorized
		}
		if reply.Code == http.StatusUnauthorized {
			refusals.Add(1)
		}
	})
	return refusals, refusing
}

// sharing returns a Credential that has acme's root, and lets in every caller named user-SOMETHING.
func (o *openstack) sharing(name, project string) string {
	document := strings.NewReplacer("{name: acme}", "{name: "+name+"}", "subject: other", `subject: "user-*"`).Replace(o.document())
	return "---\n" + document + "    projectName: " + project + "\n  tenant: acme\n"
}

// rush has several callers ask for each Credential at once, and wants one answer for all.
func (o *openstack) rush(want fault.Reason, names ...string) {
	o.t.Helper()
	var all sync.WaitGroup
	for i := range 4 {
		caller := o.As(fmt.Sprint("user-", i))
		for _, name := range names {
			all.Go(func() {
				if _, err := caller.Try(name, novaURL); Reason(err) != want {
					o.t.Errorf("%s: got %q (%v), want %q", name, Reason(err), err, want)
				}
			})
		}
	}
	all.Wait()
}

func wantRefusals(t *testing.T, refusals *atomic.Int32, want int32) {
	t.Helper()
	if got := refusals.Load(); got != want {
		t.Fatalf("the cloud refused %d logins, want %d", got, want)
	}
}

func TestWrongPasswordIsTriedOnce(t *testing.T) {
	withPasswordResource(t, func(t *testing.T, o *openstack, c *fakekube.Cluster, setPassword func(string)) {
		o.Configure(o.sharing("one", "acme") + o.sharing("two", "acme"))
		refusals, _ := o.countRefusals()
		token := o.token(Subject("acme"))
		setPassword("wrong")
		time.Sleep(10 * time.Millisecond)
		o.rush(fault.UpstreamRefused, "one", "two")
		revoke(o.Rig, o.As(Operator), acmeTenant)
		for range 4 { // Meanwhile the broker verifies, sweeps and ends sessions.
			time.Sleep(30 * time.Minute)
			o.rush(fault.UpstreamRefused, "one", "two")
		}
		wantRefusals(t, refusals, 1)
		Contains(t, statusOf(t, o.Rig, "two").GetLastError(), "HTTP 401", "backing off", "credctl probe")
		wantVerified(t, c, "acme", "False UPSTREAM_REFUSED", "backing off")

		Contains(t, o.probe().GetDetail(), "HTTP 401")
		time.Sleep(time.Minute)
		o.rush(fault.UpstreamRefused, "one", "two")
		wantRefusals(t, refusals, 2)

		setPassword(fakekeystone.Password)
		wantVerified(t, c, "acme", "True")
		o.rush("", "one", "two")
		if o.keystone.Accepts(token) {
			t.Error("the revoked token still works")
		}
	})
}

func TestSweepAloneReportsAWrongPassword(t *testing.T) {
	withOpenStack(t, func(t *testing.T, o *openstack) {
		refusals, refusing := o.countRefusals()
		refusing.Store(true)
		o.Start()
		time.Sleep(6 * time.Hour)
		wantRefusals(t, refusals, 1)
		Contains(t, statusOf(t, o.Rig, "acme").GetLastError(), "backing off")
	})
}

func TestPasswordThatWorkedIsTriedOnceMore(t *testing.T) {
	for _, mended := range []bool{true, false} {
		withOpenStack(t, func(t *testing.T, o *openstack) {
			o.Configure(o.sharing("acme", "acme") + o.sharing("two", "acme"))
			refusals, refusing := o.countRefusals()
			o.Start()
			o.token(Subject("acme"))
			time.Sleep(time.Minute)
			refusing.Store(true)
			o.rush(fault.UpstreamRefused, "acme", "two")
			refusing.Store(!mended)
			time.Sleep(29 * time.Minute)
			o.rush(fault.UpstreamRefused, "acme", "two")
			wantRefusals(t, refusals, 1)
			time.Sleep(3 * time.Minute)
			if !mended {
				for range 5 {
					o.rush(fault.UpstreamRefused, "acme", "two")
					time.Sleep(time.Hour)
				}
				wantRefusals(t, refusals, 2)
				refusing.Store(false)
				o.probe()
			}
			o.rush("", "acme", "two")
		})
	}
}

func TestWrongProjectSparesTheOthers(t *testing.T) {
	withOpenStack(t, func(t *testing.T, o *openstack) {
		o.Configure(o.sharing("typo", "acne") + o.sharing("right", "acme"))
		refusals, _ := o.countRefusals()
		o.Start()
		o.rush(fault.UpstreamRefused, "typo")
		o.rush("", "right")
		time.Sleep(time.Minute)
		o.rush(fault.UpstreamRefused, "typo")
		wantRefusals(t, refusals, 1)
	})
}

func TestWrongPasswordOfManyProjectsIsTriedTwice(t *testing.T) {
	withOpenStack(t, func(t *testing.T, o *openstack) {
		o.Configure(o.sharing("a", "a") + o.sharing("b", "b") + o.sharing("c", "c") + o.sharing("d", "d"))
		refusals, refusing := o.countRefusals()
		refusing.Store(true)
		o.Start()
		o.rush(fault.UpstreamRefused, "a", "b", "c", "d")
		time.Sleep(3 * time.Hour)
		wantRefusals(t, refusals, 2)
	})
}

func TestRefusedKeyHealsByItself(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.Configure(Credential("acme", "machine-controller", "*") + Credential("globex"))
		r.STS.Set(answering(http.StatusForbidden, "InvalidClientTokenId"))
		callers := []*Caller{r.Start().As(Subject("acme")), r.As("system:serviceaccount:cluster-acme:other")}
		for range 120 {
			for _, caller := range callers {
				caller.Refused("acme", fault.UpstreamRefused)
			}
			time.Sleep(10 * time.Second)
		}
		if calls := len(r.STS.Calls()); calls > 10 {
			t.Errorf("STS got %d calls in 20 minutes", calls)
		}
		Contains(t, statusOf(t, r, "acme").GetLastError(), "InvalidClientTokenId", "backing off", "credctl probe")
		r.STS.Set(fakests.Faults{})
		r.As(Subject("globex")).Get("globex")
		time.Sleep(5 * time.Minute)
		callers[0].Get("acme")
	})
}

func TestNewKeyIsSoonTriedAgain(t *testing.T) {
	bubble(t, func(_ *testing.T, r *Rig) {
		r.Configure(Credential("acme", "machine-controller", "*"))
		refuse := answering(http.StatusForbidden, "InvalidClientTokenId").Before
		r.STS.Set(fakests.Faults{Before: func(w http.ResponseWriter, req *http.Request, call fakests.Call) bool {
			time.Sleep(time.Second)
			return refuse(w, req, call)
		}})
		r.Start()
		var all sync.WaitGroup
		for i := range 8 {
			caller := r.As(fmt.Sprint("system:serviceaccount:cluster-acme:", i))
			all.Go(func() { caller.Refused("acme", fault.UpstreamRefused) })
		}
		all.Wait()
		r.STS.Set(fakests.Faults{})
		time.Sleep(5 * time.Second)
		r.As(Subject("acme")).Get("acme")
	})
}

func TestOtherRefusedRootsBackOff(t *testing.T) {
	unknownKey := strings.Replace(fakeoauth.ServiceAccount(googleTokenURL), fakeoauth.Account, "gone@acme.iam.gserviceaccount.com", 1)
	for _, c := range []struct{ rest, key, value, endpoint string }{
		{onAzure, "clientSecret", "wrong", manager},
		{onGoogle, "serviceAccount", unknownKey, compute},
	} {
		withBearer(t, fromSecret, c.rest, []string{c.key, c.value}, func(t *testing.T, r bearerRig) {
			Contains(t, r.grant(c.endpoint), "backing off until 2000-01-01T00:00:05Z")
			time.Sleep(6 * time.Second)
			Contains(t, r.grant(c.endpoint), "backing off until 2000-01-01T00:00:16Z")
		})
	}
	withOpenStack(t, func(t *testing.T, o *openstack) {
		o.Configure(o.sharing("acme", "acme"))
		o.mount("applicationCredentialID", rootCredential.ID, "applicationCredentialSecret", rootCredential.Secret)
		refusals, _ := o.countRefusals()
		o.Start()
		Contains(t, o.probe().GetDetail(), "backing off")
		o.rush(fault.UpstreamRefused, "acme")
		wantRefusals(t, refusals, 1)
		o.keystone.Add(rootCredential)
		time.Sleep(6 * time.Second)
		o.rush("", "acme")
	})
}

func TestRefusedRoleSparesOtherCallers(t *testing.T) {
	bubble(t, func(_ *testing.T, r *Rig) {
		r.Configure(Credential("acme", "machine-controller", "*"))
		r.STS.Set(answering(http.StatusForbidden, "AccessDenied"))
		r.Start().As(Subject("acme")).Refused("acme", fault.UpstreamRefused)
		r.STS.Set(fakests.Faults{})
		r.As("system:serviceaccount:cluster-acme:other").Get("acme")
	})
}

func TestProbeOfABasicPasswordIsTriedOnce(t *testing.T) {
	withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		var refusals atomic.Int32
		r.ServeAPI("acme", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			refusals.Add(1)
			w.WriteHeader(http.StatusUnauthorized)
		}))
		r.Setenv("MACHINE_ACME_API_TOKEN", "user:wrong")
		c.Apply(strings.Replace(probed(r, "/v1/account"), "bearer", "basic", 1))
		r.Start()
		time.Sleep(time.Hour)
		wantRefusals(t, &refusals, 1)
	})
}

func TestRevokedTokenIsEndedWhenItsCredentialReturns(t *testing.T) {
	for _, root := range []string{"password", "application credential"} {
		withOpenStack(t, func(t *testing.T, o *openstack) {
			if root != "password" {
				o.useCredential(rootCredential)
			}
			o.Start()
			token := o.token(Subject("acme"))
			o.Configure("")
			revoke(o.Rig, o.As(Operator), &pb.Selector{Subject: Subject("acme")})
			time.Sleep(time.Minute)
			o.Configure(Credential("globex"))
			time.Sleep(time.Minute)
			if !o.keystone.Accepts(token) {
				t.Fatal("the token ended without its Credential, so this test shows nothing")
			}
			o.configure()
			time.Sleep(time.Second)
			if o.keystone.Accepts(token) {
				t.Errorf("%s: the revoked token still works", root)
			}
		})
	}
}

func TestDeletedProjectsThatAreTriedTogetherDoNotBlockTheirPassword(t *testing.T) {
	withOpenStack(t, func(_ *testing.T, o *openstack) {
		o.Configure(o.sharing("gone", "gone") + o.sharing("lost", "lost") + o.sharing("healthy", "acme"))
		o.countRefusals() // Its delay makes the tries overlap.
		o.Start()
		_, err := o.As("user-first").Try("healthy", novaURL)
		o.Must(err)
		o.rush(fault.UpstreamRefused, "gone", "lost")
		o.rush("", "healthy")
	})
}

func TestDeletedProjectsDoNotBlockTheirPassword(t *testing.T) {
	withOpenStack(t, func(_ *testing.T, o *openstack) {
		o.Configure(o.sharing("gone", "gone") + o.sharing("lost", "lost") + o.sharing("healthy", "acme"))
		o.Start()
		o.rush(fault.UpstreamRefused, "gone")
		o.rush(fault.UpstreamRefused, "lost")
		o.rush("", "healthy")
	})
}
