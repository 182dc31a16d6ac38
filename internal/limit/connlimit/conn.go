package connlimit

import (
	"net"
	"sync/atomic"
	"time"
)

// A Conn is a connection of a limited listener.
type Conn struct {
	net.Conn
	listener *Listener
	address  string
	admitted atomic.Int32

	// The listener's lock guards the rest.
	source          *source // nil unless the connection counts as a stranger's
	since           time.Time
	weight, prepaid int64
	spoke, closed   bool
	onClose         func()
}

// Read adds what a stranger sends to its weight.
func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n == 0 || c.admitted.Load() > 0 {
		return n, err
	}
	l := c.listener
	l.mu.Lock()
	c.spoke = true
	unpaid := max(int64(n)-c.prepaid, 0)
	c.prepaid -= int64(n) - unpaid
	l.mu.Unlock()
	if unpaid > 0 {
		c.AddWeight(unpaid * l.limits.PerByte)
	}
	return n, err
}

// AddWeight counts more memory against a stranger's connection, or less. That may close it or another.
func (c *Conn) AddWeight(bytes int64) {
	l := c.listener
	l.mu.Lock()
	l.addWeight(c, bytes)
	l.mu.Unlock()
	if bytes > 0 {
		l.makeRoom(0, 0)
	}
}

// Admit protects the connection until dismiss is called, if ever.
func (c *Conn) Admit() (dismiss func()) {
	l := c.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	c.admitted.Add(1)
	l.leave(c)
	return c.dismiss
}

func (c *Conn) dismiss() {
	l := c.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.admitted.Add(-1) == 0 {
		l.enter(c)
	}
}

// OnClose sets what is called when the connection closes, perhaps more than once. Call it before the first Read.
func (c *Conn) OnClose(f func()) {
	c.listener.mu.Lock()
	c.onClose = f
	closed := c.closed
	c.listener.mu.Unlock()
	if closed {
		f()
	}
}

// Close frees the connection's place.
func (c *Conn) Close() error {
	l := c.listener
	l.mu.Lock()
	l.leave(c)
	c.closed = true
	onClose := c.onClose
	l.mu.Unlock()
	if onClose != nil {
		onClose()
	}
	return c.Conn.Close()
}

// LocalAddr carries the connection through TLS and tunnels to a request's context.
func (c *Conn) LocalAddr() net.Addr { return localAddr{c.Conn.LocalAddr(), c} }

type localAddr struct {
	net.Addr
	conn *Conn
}
