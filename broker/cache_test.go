package broker_test

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/credbroker/credbroker/internal/cloud/stsxml"
	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// bubble runs a test on simulated time, against a broker with the tenants acme and globex.
func bubble(t *testing.T, test func(*testing.T, *Rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, New(t, "acme", "globex")) })
}

func answering(status int, code string) fakests.Faults {
	return fakests.Faults{Before: func(w http.ResponseWriter, _ *http.Request, _ fakests.Call) bool {
		stsxml.Error(w, status, code, "as the test asks", "aws-request-1")
		return true
	}}
}

var down = answering(http.StatusServiceUnavailable, "ServiceUnavailable")

func taking(d time.Duration) fakests.Faults {
	return fakests.Faults{Before: func(_ http.ResponseWriter, r *http.Request, _ fakests.Call) bool {
		select {
		case <-time.After(d):
			return false
		case <-r.Context().Done():
			return true
		}
	}}
}

func wantCalls(t *testing.T, r *Rig, want int) {
	t.Helper()
	if got := len(r.STS.Calls()); got != want {
		t.Fatalf("STS got %d calls, want %d", got, want)
	}
}

func TestColdRequestsShareOneMint(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.STS.Set(taking(time.Second))
		acme := r.Start().As(Subject("acme"))
		var all sync.WaitGroup
		for range 200 {
			all.Go(func() {
				if _, err := acme.Try("acme", Endpoint); err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
		wantCalls(t, r, 1)
		if n := len(r.AuditLines()); n != 200 {
			t.Errorf("%d audit lines, want one for each request", n)
		}
	})
}

func TestMintOutlivesItsFirstWaiter(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.STS.Set(taking(2 * time.Second))
		acme := r.Start().As(Subject("acme"))
		ctx, cancel := context.WithCancel(t.Context())
		first := make(chan error)
		go func() {
			_, err := acme.Issue(ctx, &pb.IssueRequest{Ref: Ref("acme"), Endpoint: Endpoint})
			first <- err
		}()
		synctest.Wait()
		time.AfterFunc(time.Second, cancel)
		acme.Get("acme")
		if <-first == nil {
			t.Error("the cancelled request succeeded")
		}
		wantCalls(t, r, 1)
	})
}

func TestNewTokenIsTheSameCaller(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		before := r.Start().As(Subject("acme")).KeyID("acme")
		r.STS.Set(down)
		if r.As(Subject("acme")).KeyID("env:MACHINE_ACME") != before || r.LastAudit().Cache != "hit" {
			t.Errorf("no cache hit: %+v", r.LastAudit())
		}
		wantCalls(t, r, 1)
	})
}

func TestCallersNeverShareASession(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.Configure(Credential("acme", "machine-controller", "*"))
		r.Start()
		a := r.As("system:serviceaccount:cluster-acme:a").Get("acme").GetAws()
		b := r.As("system:serviceaccount:cluster-acme:b").Get("acme").GetAws()
		if a.GetAccessKeyId() == b.GetAccessKeyId() || a.GetAssumedRoleId() == b.GetAssumedRoleId() {
			t.Errorf("both callers are %s", a.GetAssumedRoleId())
		}
	})
}

func TestSilenceCausesNoRenewal(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.Start().As(Subject("acme")).Get("acme")
		time.Sleep(3 * time.Hour)
		wantCalls(t, r, 1)
		Contains(t, r.Metrics(), "credbroker_cached_sessions 0")
	})
}

func TestPassingFailureIsNotRemembered(t *testing.T) {
	bubble(t, func(_ *testing.T, r *Rig) {
		acme := r.Start().As(Subject("acme"))
		r.STS.Set(down)
		acme.Refused("acme", fault.UpstreamUnavailable)
		r.STS.Set(fakests.Faults{})
		acme.Get("acme")
	})
}

func TestRefusalIsRememberedBriefly(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		acme := r.Start().As(Subject("acme"))
		r.STS.Set(answering(http.StatusForbidden, "AccessDenied"))
		acme.Refused("acme", fault.UpstreamRefused)
		r.STS.Set(fakests.Faults{})
		acme.Refused("acme", fault.UpstreamRefused)
		wantCalls(t, r, 1)
		time.Sleep(5 * time.Second)
		acme.Get("acme")
	})
}

func TestCacheHitIsAuthorized(t *testing.T) {
	for reason, changed := range map[fault.Reason]string{
		fault.NotAllowed:        Credential("acme", "machine-controller", "other"),
		fault.EndpointNotPaired: Credential("acme", "eu-central-1", "eu-west-1"),
	} {
		bubble(t, func(_ *testing.T, r *Rig) {
			acme := r.Start().As(Subject("acme"))
			acme.Get("acme")
			r.Configure(changed)
			acme.Refused("acme", reason)
		})
	}
}

func TestRightLostDuringMint(t *testing.T) {
	bubble(t, func(_ *testing.T, r *Rig) {
		r.STS.Set(taking(2 * time.Second))
		time.AfterFunc(time.Second, func() { r.Configure(Credential("globex")) })
		r.Start().As(Subject("acme")).Refused("acme", fault.NotAllowed)
	})
}

func TestOnlyChangesToASessionCostAMint(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		acme := r.Start().As(Subject("acme"))
		before := acme.KeyID("acme")
		r.Configure(Credential("acme", "callers: [", "callers: [{issuer: platform, subject: new}, "))
		if acme.KeyID("acme") != before {
			t.Error("another caller cost this one its session")
		}
		r.Configure(Credential("acme") + "    requireIMDSv2: true\n")
		if acme.KeyID("acme") == before {
			t.Error("a session from before the policy was tightened is still served")
		}
	})
}

func TestRenewalAtAboutHalfLife(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.Configure(Credential("acme", "machine-controller", "*"))
		r.Start()
		times := map[time.Duration]bool{}
		for _, name := range strings.Split("abcdefghij", "") {
			after := time.Until(r.As("system:serviceaccount:cluster-acme:" + name).Get("acme").GetRenewAt().AsTime())
			if times[after] = true; after < 27*time.Minute || after > 33*time.Minute {
				t.Errorf("renewal after %v", after)
			}
		}
		if len(times) < 5 {
			t.Errorf("no jitter: %v", times)
		}
		acme := r.As(Subject("acme"))
		first := acme.Get("acme")
		time.Sleep(time.Until(first.GetRenewAt().AsTime()) - time.Second)
		if acme.KeyID("acme") != first.GetAws().GetAccessKeyId() {
			t.Error("renewed early")
		}
		time.Sleep(time.Second)
		if acme.KeyID("acme") == first.GetAws().GetAccessKeyId() {
			t.Error("not renewed")
		}
	})
}

func TestFourteenMinutesLeft(t *testing.T) {
	for _, ttl := range []string{"20m", "25m", "1h"} {
		bubble(t, func(t *testing.T, r *Rig) {
			r.Configure(Credential("acme") + "  ttl: " + ttl + "\n")
			acme := r.Start().As(Subject("acme"))
			old := acme.Get("acme")
			time.Sleep(time.Until(old.GetExpiresAt().AsTime()) - 14*time.Minute)
			if acme.KeyID("acme") == old.GetAws().GetAccessKeyId() {
				t.Errorf("ttl %s: the old session was served", ttl)
			}
		})
	}
}

func TestOldSessionOnlyWhileSTSIsDown(t *testing.T) {
	for name, faults := range map[string]fakests.Faults{"failing": down, "hanging": taking(time.Hour)} {
		bubble(t, func(t *testing.T, r *Rig) {
			acme := r.Start().As(Subject("acme"))
			old := acme.KeyID("acme")
			time.Sleep(46 * time.Minute)
			r.STS.Set(faults)
			start := time.Now()
			if acme.KeyID("acme") != old || r.LastAudit().Cache != "stale" || time.Since(start) > time.Second {
				t.Errorf("%s: after %v: %+v", name, time.Since(start), r.LastAudit())
			}
			time.Sleep(14 * time.Minute)
			acme.Refused("acme", fault.UpstreamUnavailable)
		})
	}
}

func TestOldSessionIsNotServedOnceSTSRefuses(t *testing.T) {
	bubble(t, func(_ *testing.T, r *Rig) {
		acme := r.Start().As(Subject("acme"))
		acme.Get("acme")
		time.Sleep(40 * time.Minute)
		r.STS.Set(answering(http.StatusForbidden, "AccessDenied"))
		acme.Refused("acme", fault.UpstreamRefused)
		time.Sleep(time.Minute)
		r.STS.Set(down)
		acme.Refused("acme", fault.UpstreamUnavailable)
	})
}

func TestShorterGrantCounts(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.STS.Set(fakests.Faults{Grant: 10 * time.Minute})
		acme := r.Start().As(Subject("acme"))
		if left := time.Until(acme.Get("acme").GetExpiresAt().AsTime()); left != 10*time.Minute {
			t.Errorf("it expires in %v", left)
		}
		r.STS.Set(down)
		time.Sleep(10 * time.Minute)
		acme.Refused("acme", fault.UpstreamUnavailable)
	})
}

func TestShortTTLWarnsAndDoesNotLoop(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.Configure(Credential("acme") + "  ttl: 15m\n")
		acme := r.Start().As(Subject("acme"))
		Contains(t, r.Log.String(), "SDKs will refresh on every call")
		for range 100 {
			acme.Get("acme")
			time.Sleep(time.Second)
		}
		wantCalls(t, r, 1)
	})
}

func TestThrottlingIsRetriedAndSparesOthers(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		var mu sync.Mutex
		var tries []time.Time
		r.STS.Set(fakests.Faults{Before: func(w http.ResponseWriter, req *http.Request, call fakests.Call) bool {
			mu.Lock()
			defer mu.Unlock()
			if call.KeyID != Root("acme").ID {
				return false
			}
			tries = append(tries, time.Now())
			return len(tries) < 4 && answering(http.StatusBadRequest, "Throttling").Before(w, req, call)
		}})
		r.Start()
		acme, globex := r.As(Subject("acme")), r.As(Subject("globex"))
		done := make(chan error)
		go func() {
			_, err := acme.Try("acme", Endpoint)
			done <- err
		}()
		synctest.Wait()
		start := time.Now()
		if globex.Get("globex"); time.Since(start) > 0 {
			t.Error("the other tenant had to wait")
		}
		r.Must(<-done)
		first, second := tries[1].Sub(tries[0]), tries[2].Sub(tries[1])
		if first < 50*time.Millisecond || second == 2*first || second == first {
			t.Errorf("pauses of %v and %v have no jitter", first, second)
		}
	})
}

func TestTenantShareOfUpstreamCalls(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.BrokerOptions.TenantRate = 1
		r.Configure(Credential("acme", "machine-controller", "*") + Credential("globex"))
		r.Start()
		var all sync.WaitGroup
		var limited atomic.Int32
		for _, name := range strings.Split("abcdefghijklmnopqrst", "") {
			caller := r.As("system:serviceaccount:cluster-acme:" + name)
			all.Go(func() {
				if _, err := caller.Try("acme", Endpoint); Reason(err) == fault.RateLimited {
					limited.Add(1)
				}
			})
		}
		synctest.Wait()
		wantCalls(t, r, 5)
		start := time.Now()
		if r.As(Subject("globex")).Get("globex"); time.Since(start) > 0 {
			t.Error("the other tenant had to wait")
		}
		if all.Wait(); limited.Load() < 9 || limited.Load() > 11 {
			t.Errorf("%d were limited, want those beyond the burst and the queue, about 10", limited.Load())
		}
	})
}
