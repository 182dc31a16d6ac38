package brokertest

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"

	"google.golang.org/grpc/test/bufconn"
)

// A Network exists only in memory. It works inside a synctest bubble, and lets
// a test use any host name without a packet leaving the process.
type Network struct {
	mu        sync.Mutex
	listeners map[string]*bufconn.Listener
	dialled   []string
}

// Listen takes over an address.
func (n *Network) Listen(addr string) net.Listener {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.listeners == nil {
		n.listeners = map[string]*bufconn.Listener{}
	}
	n.listeners[addr] = bufconn.Listen(1 << 20)
	return guardedListener{n.listeners[addr]}
}

// ListenHTTP is Listen for a server of net/http.
func (n *Network) ListenHTTP(addr string) net.Listener { return exactDeadlines{n.Listen(addr)} }

// Dial connects to a listener of this Network, or fails.
func (n *Network) Dial(ctx context.Context, _, addr string) (net.Conn, error) {
	n.mu.Lock()
	listener := n.listeners[addr]
	n.dialled = append(n.dialled, addr)
	n.mu.Unlock()
	if listener == nil {
		return nil, fmt.Errorf("dial %s: connection refused", addr)
	}
	return dialInTurn(ctx, listener)
}

// Dialled returns every address that was asked for, once.
func (n *Network) Dialled() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Compact(slices.Sorted(slices.Values(n.dialled)))
}

// exactDeadlines is for net/http, which interrupts its own reads by deadline. A
// bufconn deadline can fire after it was lifted, and would cancel the next request.
type exactDeadlines struct{ net.Listener }

func (l exactDeadlines) Accept() (net.Conn, error) {
	buffered, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	outer, inner := net.Pipe()
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // It ends when either side closes.
		_ = to.Close()
	}
	go pass(outer, buffered)
	go pass(buffered, outer)
	return inner, nil
}
