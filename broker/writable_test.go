package broker_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// refuseLeases makes the database refuse the leases that meet a condition. All other writes succeed.
func refuseLeases(r *Rig, condition string) {
	alter(r, `CREATE TRIGGER full BEFORE INSERT ON leases WHEN `+condition+` BEGIN SELECT RAISE(FAIL, 'disk full'); END`)
}

func TestStoreThatTakesNoLeaseIsUnhealthy(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		operator := replicas(r)
		acme, globex := r.As(Subject("acme")), r.As(Subject("globex"))
		cached := acme.KeyID("acme")
		refuseLeases(r, "TRUE")
		for range 20 {
			globex.Refused("globex", fault.StoreUnavailable)
			Contains(t, r.Metrics(), "credbroker_store_reachable 0")
			time.Sleep(time.Second)
		}
		wantCalls(t, r, 2) // Only the mint that found it out is lost.

		status, err := operator.Status(t.Context(), &pb.StatusRequest{}) // This replica has tried no mint.
		r.Must(err)
		Contains(t, status.GetStoreError(), "cannot be written", "disk full")

		time.Sleep(r.BrokerOptions.StoreGrace)
		if ready, _ := r.Get("/readyz"); ready != http.StatusOK || acme.KeyID("acme") != cached {
			t.Errorf("/readyz says %d, or the cached session is gone", ready)
		}
		suspend(r, operator, acmeTenant)
		time.Sleep(time.Second)
		acme.Refused("acme", fault.Suspended)

		alter(r, `DROP TRIGGER full`)
		time.Sleep(2 * time.Second)
		Contains(t, r.Metrics(), "credbroker_store_reachable 1")
		globex.Get("globex")
	})
}

func TestStoreWithLittleRoomStaysUnhealthy(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.BrokerOptions.StorePoll = 250 * time.Millisecond
		r.Start()
		refuseLeases(r, "TRUE")
		time.Sleep(7 * time.Second)
		alter(r, `DROP TRIGGER full`)
		refuseLeases(r, "length(NEW.endpoint) > 64000")
		time.Sleep(time.Minute)
		Contains(t, r.Metrics(), "credbroker_store_reachable 0")
		if n := strings.Count(r.Log.String(), "the database cannot be written"); n != 1 {
			t.Errorf("the outage is logged %d times", n)
		}
	})
}

func TestOneTenantsFailedWriteStopsNoOther(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.Start()
		refuseLeases(r, "NEW.tenant = 'acme'")
		r.As(Subject("acme")).Refused("acme", fault.StoreUnavailable)
		r.As(Subject("globex")).Get("globex")
		if leases := leasesOf(r, r.As(Operator), nil); len(leases) != 1 {
			t.Errorf("a trial write has left a row: %v", leases)
		}
	})
}
