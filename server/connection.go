package server

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/credbroker/credbroker/internal/limit/budget"
	"github.com/credbroker/credbroker/internal/limit/connlimit"
)

// refusalsAtOnce is how many calls of one connection may be on their way to a refusal. They
// have no claim on the budget, so the connection is not read while there are more.
const refusalsAtOnce = 4

// A connection to the API is a stranger's until a call on it logs in. From then on it has
// an owner, whose share of the budget pays for it, and for its calls until they log in too.
type connection struct {
	*connlimit.Conn
	life     context.Context //nolint:containedctx // It ends when the connection closes.
	peer     string
	claim    *budget.Claim
	refusals chan struct{}
	owner    atomic.Pointer[budget.Holder] // nil for a stranger
	// refusedAt is when a new call last found no room. Only the goroutine that reads the connection touches it.
	refusedAt time.Time

	mu    sync.Mutex
	extra int64 // what charge has added up to
	// replies has the claims of those that are not written yet. gRPC does not free them when a connection closes.
	replies map[*budget.Claim]struct{}
	writing bool
	waiting []func() // for the write that is under way
}

type apiListener struct {
	net.Listener // of connlimit
	budget       *budget.Budget
}

func (l apiListener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	life, end := context.WithCancel(context.Background())
	c := &connection{
		Conn:     inner.(*connlimit.Conn),
		life:     life,
		claim:    l.budget.Claim(),
		refusals: make(chan struct{}, refusalsAtOnce),
	}
	c.peer = inner.RemoteAddr().String()
	c.replies = map[*budget.Claim]struct{}{}
	c.OnClose(func() {
		end()
		c.claim.Release()
		go c.releaseReplies() // Whoever closes the connection to make room may hold its lock.
	})
	return c, nil
}

// LocalAddr carries the connection to its calls, which gRPC tells nothing else about it.
func (c *connection) LocalAddr() net.Addr { return connectionAddr{c.Conn.LocalAddr(), c} }

type connectionAddr struct {
	net.Addr
	connection *connection
}

// adopt gives the connection its owner, if that caller's share has room for it.
func (c *connection) adopt(caller budget.Holder) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	connections := partOf(caller, "the caller, with its connections,")
	if err := c.claim.Set(c.life, 0, connectionMemory, caller, connections); err != nil {
		return err
	}
	c.claim.Add(c.extra)
	c.owner.Store(&caller)
	c.Admit()
	return nil
}

// charge counts memory that is in use already against the connection, or takes it off again.
func (c *connection) charge(bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.extra += bytes
	if c.owner.Load() != nil {
		c.claim.Add(bytes)
	} else {
		c.AddWeight(bytes)
	}
}

// hold keeps a reply's claim until release is called, or the connection closes.
func (c *connection) hold(claim *budget.Claim) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil {
		claim.Release()
		return
	}
	c.replies[claim] = struct{}{}
}

func (c *connection) release(claim *budget.Claim) {
	claim.Release()
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.replies, claim)
}

func (c *connection) releaseReplies() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for claim := range c.replies {
		claim.Release()
	}
}

// afterWrite calls f once no write is under way. While a peer that does not read holds a
// write up, gRPC keeps the calls that have ended, so their memory is not free yet.
func (c *connection) afterWrite(f func()) {
	c.mu.Lock()
	writing := c.writing
	if writing {
		c.waiting = append(c.waiting, f)
	}
	c.mu.Unlock()
	if !writing {
		f()
	}
}

// Write is called by one goroutine at a time, since TLS is above it.
func (c *connection) Write(p []byte) (int, error) {
	c.mu.Lock()
	c.writing = true
	c.mu.Unlock()

	n, err := c.Conn.Write(p)

	c.mu.Lock()
	waiting := c.waiting
	c.writing, c.waiting = false, nil
	c.mu.Unlock()
	for _, f := range waiting {
		f()
	}
	return n, err
}
