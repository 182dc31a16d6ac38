package brokertest_test

import (
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/credbroker/credbroker/internal/testing/brokertest"
)

// Without either guard in duetimers.go, this crashes the race detector.
func TestManyConnectionsOpenAndCloseAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var network brokertest.Network
		listener := network.Listen("peer:443")
		dial := func() (net.Conn, error) { return network.Dial(t.Context(), "tcp", "peer:443") }
		var ends sync.WaitGroup
		for _, connect := range []func() (net.Conn, error){dial, dial, dial, listener.Accept, listener.Accept, listener.Accept} {
			ends.Go(func() {
				for range 500 {
					conn, err := connect()
					for i := 0; i < 20 && err == nil; i++ {
						err = conn.SetWriteDeadline(time.Now()) // As crypto/tls does when it closes.
					}
					if err != nil {
						t.Error(err)
					}
				}
			})
		}
		ends.Wait()
	})
}
