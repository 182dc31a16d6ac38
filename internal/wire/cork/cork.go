// Package cork joins several writes to a connection into one system call.
//
// TLS writes each record of 16 KiB by itself, and net/http writes a chunk in three pieces. Each such write
// also wakes the peer, and for a large reply that costs more than the encryption.
package cork

import (
	"net"
	"sync"
)

// maxHeld is the most that is held back: 32 KiB, and the framing of HTTP and TLS.
const maxHeld = 33 << 10

var buffers = sync.Pool{New: func() any { return new([maxHeld]byte) }}

// A Conn holds back what is written between Cork and Uncork. It has a buffer only for that time.
type Conn struct {
	net.Conn

	mu   sync.Mutex
	held []byte // nil unless the Conn is corked
}

// Cork begins to hold writes back. The caller must call Uncork before it waits for anything.
func (c *Conn) Cork() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held == nil {
		c.held = buffers.Get().(*[maxHeld]byte)[:0]
	}
}

// Uncork writes what was held back.
func (c *Conn) Uncork() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held == nil {
		return nil
	}
	err := c.flush()
	buffers.Put((*[maxHeld]byte)(c.held[:maxHeld]))
	c.held = nil
	return err
}

func (c *Conn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.held)+len(p) > cap(c.held) {
		if err := c.flush(); err != nil {
			return 0, err
		}
	}
	if len(p) > cap(c.held) {
		return c.Conn.Write(p)
	}
	c.held = append(c.held, p...)
	return len(p), nil
}

func (c *Conn) flush() error {
	if len(c.held) == 0 {
		return nil
	}
	_, err := c.Conn.Write(c.held)
	c.held = c.held[:0]
	return err
}

// Listen returns a listener whose connections are each a *Conn.
func Listen(inner net.Listener) net.Listener { return listener{inner} }

type listener struct{ net.Listener }

func (l listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &Conn{Conn: conn}, nil
}
