package server_test

import (
	"net/http"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

func TestNothingIsReleasedWithoutAnAuditLine(t *testing.T) {
	for _, failure := range []string{"full disk", "blocked pipe"} {
		synctest.Test(t, func(t *testing.T) {
			r := New(t, "acme", "globex").Start()
			acme, globex := r.As(Subject("acme")), r.As(Subject("globex"))
			wantReady := func(want bool) {
				t.Helper()
				time.Sleep(2 * time.Second)
				ready, _ := r.Get("/readyz")
				alive, _ := r.Get("/healthz")
				health, err := healthpb.NewHealthClient(acme.Conn).Check(t.Context(), &healthpb.HealthCheckRequest{})
				r.Must(err)
				if (ready == http.StatusOK) != want || alive != http.StatusOK || (health.GetStatus() == healthpb.HealthCheckResponse_SERVING) != want {
					t.Fatalf("%s: /readyz %d, /healthz %d, gRPC health %v", failure, ready, alive, health)
				}
			}
			acme.Get("acme")
			wantReady(true)

			unblock := make(chan struct{})
			r.Audit.Before(func() error {
				if failure == "full disk" {
					return syscall.ENOSPC
				}
				<-unblock
				return nil
			})
			start := time.Now()
			refusal := acme.Refused("acme", fault.AuditUnavailable) // It is in the cache.
			globex.Refused("globex", fault.AuditUnavailable)
			if refusal.Code() != codes.Unavailable || time.Since(start) > time.Second || len(r.STS.Calls()) != 1 {
				t.Errorf("%s: %v after %v and %d mints", failure, refusal, time.Since(start), len(r.STS.Calls()))
			}
			acme.Refused("globex", fault.NotAllowed)
			wantReady(false)
			Contains(t, r.Metrics(), "credbroker_audit_writable 0")

			r.Audit.Before(nil)
			close(unblock)
			wantReady(true)
			globex.Get("globex")
			Contains(t, r.Audit.String(), `"action":"AuditResumed"`)
		})
	}
}

func TestDenialsAreSummedForEachCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme").Start()
		flooder := r.As("nobody")
		for range 600 {
			flooder.Refused("acme", fault.NotAllowed)
		}
		r.As("somebody").Refused("acme", fault.NotAllowed)
		time.Sleep(10 * time.Second)
		if lines := r.AuditLines(); len(lines) != 502 || lines[500].Caller != "somebody" || lines[501].Caller != "nobody" || lines[501].Count != 100 {
			t.Errorf("%d lines, ending in %+v", len(lines), lines[len(lines)-2:])
		}
	})
}

func TestFailedLoginsAreSummed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme").Start()
		stranger := r.WithToken("junk")
		for range 1000 {
			stranger.Refused("acme", fault.Unauthenticated)
		}
		r.As(Subject("acme")).Get("acme")
		time.Sleep(10 * time.Second)
		failed := 0
		for _, line := range r.AuditLines() {
			if line.Reason == string(fault.Unauthenticated) {
				failed += max(line.Count, 1)
			}
		}
		if lines := len(r.AuditLines()); failed != 1000 || lines != 52 {
			t.Errorf("%d lines account for %d failed logins", lines, failed)
		}
	})
}
