package connlimit

import (
	"io"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// A door is a listener whose peers are pipes.
type door struct {
	net.Listener
	next net.Conn
}

func (d *door) Accept() (net.Conn, error) { return d.next, nil }

type pipeFrom struct {
	net.Conn
	ip string
}

func (p pipeFrom) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(p.ip)} }

// A room has a place for four connections.
type room struct {
	t        *testing.T
	door     door
	listener net.Listener
	conns    []*Conn
	peers    []net.Conn
	evicted  int
}

func newRoom(t *testing.T) *room {
	r := &room{t: t}
	r.listener = Listen(&r.door, Limits{Total: 4 << 20, PerConnection: 1 << 20, Prepaid: 10, PerByte: 100 << 10, Grace: grace}, func() { r.evicted++ })
	return r
}

func (r *room) connect(ips ...string) {
	for _, ip := range ips {
		peer, own := net.Pipe()
		r.door.next = pipeFrom{own, ip}
		conn, err := r.listener.Accept()
		if err != nil {
			r.t.Fatal(err)
		}
		r.conns, r.peers = append(r.conns, conn.(*Conn)), append(r.peers, peer)
		time.Sleep(time.Millisecond)
	}
}

func (r *room) send(i, bytes int) {
	go func() { _, _ = r.peers[i].Write(make([]byte, bytes)) }()
	if _, err := io.ReadFull(r.conns[i], make([]byte, bytes)); err != nil {
		r.t.Fatal(err)
	}
}

func (r *room) expectClosed(want ...int) {
	r.t.Helper()
	var closed []int
	for i, peer := range r.peers {
		if peer.SetDeadline(time.Time{}) != nil {
			closed = append(closed, i)
		}
	}
	if !slices.Equal(closed, want) || r.evicted != len(want) {
		r.t.Errorf("%v are closed, and %d were counted; want %v", closed, r.evicted, want)
	}
}

const (
	one, other = "192.0.2.1", "192.0.2.2"
	grace      = time.Second
)

func TestTheOldestGoesAfterItsGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, start := newRoom(t), time.Now()
		r.connect(one, one, one, one, one)
		r.expectClosed(0)
		if time.Since(start) < grace {
			t.Errorf("it had only %v to log in", time.Since(start))
		}
	})
}

func TestAnAddressCrowdsOutOnlyItself(t *testing.T) {
	for _, flood := range [][]string{
		{one, one, one, one, one},
		{"2001:db8::1", "2001:db8::2", "2001:db8::3", "2001:db8::4", "2001:db8::5"},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRoom(t)
			r.connect(other)
			r.connect(flood...)
			r.expectClosed(1, 2)
		})
	}
}

func TestASilentConnectionGoesBeforeOneInItsHandshake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRoom(t)
		r.connect(one, one, one, one)
		r.send(0, 5)
		r.connect(one)
		r.expectClosed(1)
	})
}

func TestWhatAStrangerSendsCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRoom(t)
		r.connect(one, one, one, one)
		r.send(2, 10)
		r.expectClosed()
		r.send(2, 10)
		r.expectClosed(2)
	})
}

func TestAnAdmittedConnectionStays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRoom(t)
		r.connect(one)
		dismiss := r.conns[0].Admit()
		r.send(0, 1000)
		r.connect(one, one, one, one, one)
		r.expectClosed(1)
		dismiss()
		time.Sleep(time.Millisecond)
		r.connect(one, one, one, one)
		r.expectClosed(0, 1, 2, 3, 4, 5)
	})
}
