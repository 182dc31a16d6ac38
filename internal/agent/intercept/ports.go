package intercept

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/credbroker/credbroker/internal/retry"
)

const (
	maxPorts = 512
	// acceptPause is the pause after a failure to accept, such as for want of file descriptors.
	acceptPause = 50 * time.Millisecond
)

// ports listens on a changing set of ports of one address, and gives their connections as one net.Listener.
// So they share one limit on connections.
type ports struct {
	*queue
	address netip.Addr

	mu    sync.Mutex
	bound map[uint16]net.Listener
	// main is the agent's --listen address.
	main netip.AddrPort
}

func newPorts(ctx context.Context, address netip.Addr) *ports {
	return &ports{queue: newQueue(ctx), address: address, bound: map[uint16]net.Listener{}}
}

// include adds the agent's main listener.
func (p *ports) include(main net.Listener) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.main = addrPort(main.Addr())
	p.feedFrom(main, p.offer)
}

// set binds the wanted ports and frees all others. It returns how many are bound, and why the rest are not.
func (p *ports) set(ctx context.Context, wanted []uint16) (bound int, failures []error) {
	wanted = slices.Compact(slices.Sorted(slices.Values(wanted)))
	p.mu.Lock()
	defer p.mu.Unlock()
	for port, listener := range p.bound {
		if _, stays := slices.BinarySearch(wanted, port); !stays {
			_ = listener.Close()
			delete(p.bound, port)
		}
	}
	for _, port := range wanted {
		if p.bound[port] != nil {
			continue
		}
		if err := p.bind(ctx, port); err != nil {
			failures = append(failures, err)
		}
	}
	return len(p.bound), failures
}

// bind needs the lock.
func (p *ports) bind(ctx context.Context, port uint16) error {
	if len(p.bound) >= maxPorts {
		return fmt.Errorf("port %d is not served, since the agent is at its limit of %d ports", port, maxPorts)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", netip.AddrPortFrom(p.address, port).String())
	switch {
	case errors.Is(err, syscall.EACCES):
		return fmt.Errorf("%w; give the agent the capability NET_BIND_SERVICE, "+
			"or its pod the sysctl net.ipv4.ip_unprivileged_port_start=0", err)
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("%w; move the program that has port %d to another, or have it listen on one address only",
			err, port)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return fmt.Errorf("%w; give --intercept-address one that this host has", err)
	case err != nil:
		return err
	}
	p.bound[port] = listener
	p.feedFrom(listener, p.offer)
	return nil
}

// isMain reports whether an address is the agent's --listen address.
func (p *ports) isMain(addr netip.AddrPort) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return addr == p.main
}

// isOwn reports whether the agent itself answers at an address.
func (p *ports) isOwn(addr netip.AddrPort) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return addr == p.main || addr.Addr() == p.address && p.bound[addr.Port()] != nil
}

// addrPort is zero for an address that is not TCP's.
func addrPort(addr net.Addr) netip.AddrPort {
	parsed, _ := netip.ParseAddrPort(addr.String())
	return parsed
}

// A queue is a net.Listener for connections that were accepted elsewhere.
type queue struct {
	ctx         context.Context //nolint:containedctx // It is the listener's life.
	stop        context.CancelFunc
	connections chan net.Conn
}

func newQueue(ctx context.Context) *queue {
	ctx, stop := context.WithCancel(ctx)
	return &queue{ctx: ctx, stop: stop, connections: make(chan net.Conn)}
}

// feedFrom gives a listener's connections to handle, one at a time. The listener is closed with the queue.
func (q *queue) feedFrom(listener net.Listener, handle func(net.Conn)) {
	forget := context.AfterFunc(q.ctx, func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err == nil {
				handle(conn)
				continue
			}
			if errors.Is(err, net.ErrClosed) {
				forget()
				return
			}
			if !retry.Sleep(q.ctx, acceptPause) {
				return
			}
		}
	}()
}

// offer waits until Accept has taken a connection.
func (q *queue) offer(conn net.Conn) {
	select {
	case q.connections <- conn:
	case <-q.ctx.Done():
		_ = conn.Close()
	}
}

func (q *queue) Accept() (net.Conn, error) {
	select {
	case conn := <-q.connections:
		return conn, nil
	case <-q.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (q *queue) Close() error {
	q.stop()
	return nil
}

func (*queue) Addr() net.Addr { return &net.TCPAddr{} }
