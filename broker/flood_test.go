package broker_test

import (
	"context"
	"testing"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/secret"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

func TestFailedCallsStayWithinTheFloodLimit(t *testing.T) {
	const calls = 700
	fetch := func(ctx context.Context, r bootRig) {
		_, _ = r.Broker.Fetch(ctx, broker.NewCall("FetchBootData", "192.0.2.1:1"), secret.New("a guess"))
	}
	release := func(ctx context.Context, r bootRig) {
		call := broker.NewCall("Release", "192.0.2.1:1")
		r.Must(r.Broker.Login(r.t.Context(), call, authz.Proof{Token: secret.New(r.Issuer.Token(Subject("acme"), time.Hour))}))
		_, _ = r.Broker.ReleaseMachine(ctx, call, "", "m")
	}
	for name, c := range map[string]struct {
		call   func(context.Context, bootRig)
		hungUp bool
		reason fault.Reason
		burst  int
	}{
		"a stranger hangs up":        {fetch, true, fault.Unauthenticated, 50},
		"the store fails a stranger": {fetch, false, fault.StoreUnavailable, 50},
		"a caller hangs up":          {release, true, fault.Canceled, 500},
		"the store fails a caller":   {release, false, fault.StoreUnavailable, 500},
	} {
		t.Run(name, func(t *testing.T) {
			withBoot(t, Bootstrap("acme"), func(t *testing.T, r bootRig) {
				ctx, hangUp := context.WithCancel(t.Context())
				defer hangUp()
				if c.hungUp {
					hangUp()
				} else {
					alter(r.Rig, `ALTER TABLE boot_data RENAME TO away`)
				}
				for range calls {
					c.call(ctx, r)
				}
				time.Sleep(6 * time.Second)
				var own, summed int
				for _, line := range r.AuditLines() {
					if line.Reason != string(c.reason) {
						t.Fatalf("audited as %+v", line)
					}
					if line.Action != "Summary" {
						own++
					}
					summed += line.Count
				}
				if own != c.burst || own+summed != calls {
					t.Errorf("%d lines, and %d calls in sums", own, summed)
				}
			})
		})
	}
}

func TestHangUpDoesNotUseATicket(t *testing.T) {
	withBoot(t, Bootstrap("acme"), func(t *testing.T, r bootRig) {
		ticket := r.stage(r.acme, "m")
		gone, hangUp := context.WithCancel(t.Context())
		hangUp()
		_, err := r.Broker.Fetch(gone, broker.NewCall("FetchBootData", "192.0.2.1:1"), secret.New(ticket))
		if line := r.LastAudit(); err == nil || line.Reason != string(fault.Canceled) {
			t.Errorf("got %v, audited as %+v", err, line)
		}
		time.Sleep(10 * time.Minute) // The retry window of a used ticket is over.
		r.fetch("192.0.2.1", ticket, "")
	})
}
