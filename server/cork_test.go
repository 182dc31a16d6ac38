package server

import (
	"net"
	"testing"
	"testing/synctest"

	"github.com/credbroker/credbroker/internal/wire/cork"
)

// politeConn stands for TLS, which says goodbye in Close unless one of its own writes is under way.
type politeConn struct {
	net.Conn
	saidGoodbye bool
}

func (c *politeConn) Close() error {
	c.saidGoodbye = true
	return c.Conn.Close()
}

func TestClosingDoesNotWaitForAStalledPeer(t *testing.T) {
	for _, stalled := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			raw, _ := net.Pipe()
			below := &cork.Conn{Conn: raw}
			above := &politeConn{Conn: below}
			conn := &corkedConn{Conn: above, below: below}
			if stalled {
				go func() { _, _ = conn.Write(make([]byte, 2*maxRecord)) }()
				synctest.Wait()
			}
			if err := conn.Close(); err != nil || above.saidGoodbye == stalled {
				t.Errorf("with a stalled peer: %v, Close said goodbye: %v, and returned %v", stalled, above.saidGoodbye, err)
			}
		})
	}
}
