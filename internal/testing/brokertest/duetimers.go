package brokertest

import (
	"context"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc/test/bufconn"
)

// In a synctest bubble, Go 1.26 fires a timer that is already due on the thread that starts it, with race detector state
// that the whole bubble shares. Two at once can crash the test. bufconn starts such timers for each new connection,
// and for a write deadline that is due. This file keeps the first kind apart, and avoids the second.

var makingConnection sync.Mutex

// dialInTurn makes one connection at a time, but lets many wait for their listeners.
func dialInTurn(ctx context.Context, listener *bufconn.Listener) (net.Conn, error) {
	makingConnection.Lock()
	unlock := sync.OnceFunc(makingConnection.Unlock)
	defer unlock()
	return guard(listener.DialContext(waitNotifier{ctx, unlock}))
}

// A waitNotifier tells when its user begins to wait. bufconn has started its timers by then.
type waitNotifier struct {
	context.Context //nolint:containedctx // It is a context itself.
	notify          func()
}

func (w waitNotifier) Done() <-chan struct{} {
	w.notify()
	return w.Context.Done()
}

// A guardedConn ignores a write deadline that is already due, which crypto/tls sets just before it closes a connection.
type guardedConn struct{ net.Conn }

func (c guardedConn) SetWriteDeadline(deadline time.Time) error {
	if !deadline.After(time.Now()) {
		deadline = time.Time{}
	}
	return c.Conn.SetWriteDeadline(deadline)
}

func guard(conn net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	return guardedConn{conn}, nil
}

type guardedListener struct{ net.Listener }

func (l guardedListener) Accept() (net.Conn, error) { return guard(l.Listener.Accept()) }
