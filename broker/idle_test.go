package broker_test

import (
	"sync/atomic"
	"testing"
	"time"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakekube"
)

func TestIdleResourceIsRarelyRead(t *testing.T) {
	withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		var reads atomic.Int32
		getenv := r.BrokerOptions.Getenv
		r.BrokerOptions.Getenv = func(name string) string {
			if name == "MACHINE_ACME_ACCESS_KEY_ID" {
				reads.Add(1)
			}
			return getenv(name)
		}
		c.Apply(Credential("acme"))
		r.Start()
		wantVerified(t, c, "acme", "True")
		time.Sleep(3 * time.Minute)
		reads.Store(0)
		time.Sleep(5 * time.Minute)
		if n := reads.Load(); n == 0 || n > 15 {
			t.Errorf("%d reads in five minutes, want about one every 30 seconds", n)
		}
	})
}
