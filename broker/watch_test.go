package broker_test

import (
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/dev/throwaway"
	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

type watcher struct {
	t      *testing.T
	stream grpc.ServerStreamingClient[pb.WatchResponse]
}

func watch(t *testing.T, c *Caller, reference string) watcher {
	t.Helper()
	stream, err := c.Watch(t.Context(), &pb.WatchRequest{Ref: Ref(reference), Endpoint: Endpoint})
	if err != nil {
		t.Fatal(err)
	}
	return watcher{t, stream}
}

// next wants a credential, or the stream's end for a reason, within a time.
func (w watcher) next(want fault.Reason, within time.Duration) *pb.Credential {
	w.t.Helper()
	start := time.Now()
	reply, err := w.stream.Recv()
	if Reason(err) != want || time.Since(start) > within {
		w.t.Fatalf("after %v: got %v, want %q within %v", time.Since(start), err, want, within)
	}
	return reply.GetCredential()
}

func TestWatchRenews(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		w := watch(t, r.Start().As(Subject("acme")), "acme")
		last := w.next("", 0)
		r.Configure(Credential("acme")) // A change that does not concern this stream.
		for range 3 {
			renewed := w.next("", time.Hour)
			if !time.Now().Equal(last.GetRenewAt().AsTime()) || r.LastAudit().AccessKeyID != renewed.GetAws().GetAccessKeyId() {
				t.Errorf("renewed at %v, not %v; audited as %+v", time.Now(), last.GetRenewAt().AsTime(), r.LastAudit())
			}
			last = renewed
		}
		if wantCalls(t, r, 4); len(r.AuditLines()) != 4 {
			t.Errorf("%d audit lines for 4 releases", len(r.AuditLines()))
		}
	})
}

func TestWatchEnds(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Rig)
		want   fault.Reason
		within time.Duration
	}{
		"caller removed":   {func(r *Rig) { r.Configure(Credential("acme", "machine-controller", "other")) }, fault.NotAllowed, 0},
		"endpoint removed": {func(r *Rig) { r.Configure(Credential("acme", "eu-central-1", "eu-west-1")) }, fault.EndpointNotPaired, 0},
		"token expires":    {func(*Rig) {}, fault.Unauthenticated, 2*time.Hour + time.Second},
		"root removed":     {func(r *Rig) { r.Setenv("MACHINE_ACME_ACCESS_KEY_ID", "") }, fault.SourceUnavailable, 30 * time.Second},
		"replica stops":    {func(r *Rig) { r.Stop() }, fault.ShuttingDown, 0},
		"key withdrawn": {func(r *Rig) {
			r.Write("config/jwks.json", string(throwaway.JWKS(throwaway.NewIssuer(r.Issuer.URL))))
			r.Broker.Reload()
		}, fault.Unauthenticated, 0},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, r *Rig) {
				r.STS.AddRole(Role("acme"), fakests.Role{MaxDuration: 12 * time.Hour})
				r.Configure(Credential("acme") + "  ttl: 12h\n")
				w := watch(t, r.Start().WithToken(r.Issuer.Token(Subject("acme"), 2*time.Hour+time.Second)), "acme")
				w.next("", 0)
				c.change(r)
				w.next(c.want, c.within)
				if line := r.LastAudit(); c.want != fault.ShuttingDown && line.Reason != string(c.want) {
					t.Errorf("audited as %+v", line)
				}
				time.Sleep(24 * time.Hour)
				wantCalls(t, r, 1)
			})
		})
	}
}

func TestWatchRidesOutAnOutage(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		w := watch(t, r.Start().As(Subject("acme")), "acme")
		w.next("", 0)
		r.STS.Set(down)
		time.Sleep(50 * time.Minute)
		r.STS.Set(fakests.Faults{})
		w.next("", 11*time.Second)
		r.STS.Set(down)
		w.next(fault.UpstreamUnavailable, time.Hour)
	})
}

func TestWatchesOfOneCallerAreBounded(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.ServerOptions.CallerRate = 1000
		acme := r.Start().As(Subject("acme"))
		for range 1000 {
			watch(t, acme, "acme").next("", 0)
		}
		watch(t, acme, "acme").next(fault.RateLimited, 0)
		watch(t, r.As(Subject("globex")), "globex").next("", 0)
		wantCalls(t, r, 2)
	})
}
