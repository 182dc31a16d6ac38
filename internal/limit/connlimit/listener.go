// Package connlimit bounds the memory of connections whose peers have not logged in.
//
// A fixed cap on connections would let whoever comes first keep everyone else out. Here
// each stranger's connection has a weight, which grows with what it sends, and a listener
// that is full closes another stranger's to make room. A connection that is admitted no
// longer counts and is never closed: whoever admits it must count it somewhere else.
package connlimit

import (
	"net"
	"slices"
	"sync"
	"time"
)

const (
	// Weights are compared in steps of this size, so that among ordinary connections age decides.
	weightStep = 256 << 10
	// A connection that has sent nothing ages this many times as fast. Real clients speak at once.
	silentAging = 8
)

// Limits say what strangers' connections weigh, in bytes of memory.
type Limits struct {
	// Total is the most that all may weigh together.
	Total int64
	// Spare, unless nil, returns how much more they may weigh at present, since nobody else needs it.
	Spare func() int64
	// PerConnection covers a connection and the first Prepaid bytes that it sends.
	PerConnection, Prepaid int64
	// PerByte is the weight of each further byte, once it is parsed.
	PerByte int64
	// Grace is how long a connection has to log in before a newcomer can take its place. While
	// all are in their grace, nobody is accepted, so a long one lets a flood delay everyone.
	Grace time.Duration
}

// A Listener accepts connections that are each a *Conn.
type Listener struct {
	net.Listener
	limits  Limits
	evicted func()

	mu        sync.Mutex
	weight    int64
	strangers map[*Conn]struct{}
	sources   map[string]*source
}

// A source is the strangers at one address.
type source struct{ weight int64 }

// Listen limits a listener. It calls evicted for each that it closes.
func Listen(inner net.Listener, limits Limits, evicted func()) *Listener {
	return &Listener{
		Listener:  inner,
		limits:    limits,
		evicted:   evicted,
		strangers: map[*Conn]struct{}{},
		sources:   map[string]*source{},
	}
}

// Accept waits while the listener is full of connections that are still in their grace.
// Further peers then wait their turn in the kernel's queue.
func (l *Listener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	for !l.makeRoom(l.limits.PerConnection, l.limits.Grace) {
		time.Sleep(time.Millisecond) // One of them may also log in or leave.
	}
	c := &Conn{Conn: inner, listener: l, address: addressOf(inner.RemoteAddr())}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.enter(c)
	return c, nil
}

// addressOf takes an IPv6 network for one peer, who could otherwise have any number of addresses.
func addressOf(peer net.Addr) string {
	tcp, ok := peer.(*net.TCPAddr)
	switch {
	case !ok:
		return peer.String()
	case tcp.IP.To4() != nil:
		return string(tcp.IP.To4())
	default:
		return string(tcp.IP.Mask(net.CIDRMask(64, 128)))
	}
}

// Trim closes the connections that no longer fit, now that less is spare.
func (l *Listener) Trim() { l.makeRoom(0, l.limits.Grace) }

// makeRoom closes connections until need more bytes fit. It gives up if the next to go is
// of ordinary weight, and younger than leastAge.
func (l *Listener) makeRoom(need int64, leastAge time.Duration) (fits bool) {
	for {
		victim, fits := l.takeVictim(need, leastAge)
		if victim == nil {
			return fits
		}
		_ = victim.Close() // It is gone either way.
		l.evicted()
	}
}

func (l *Listener) takeVictim(need int64, leastAge time.Duration) (victim *Conn, fits bool) {
	total := l.limits.Total
	if l.limits.Spare != nil {
		total += l.limits.Spare()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.weight+need <= total || len(l.strangers) == 0 {
		return nil, true
	}
	now := time.Now()
	var highest [3]int64
	for c := range l.strangers {
		if rank := c.rank(now); victim == nil || slices.Compare(rank[:], highest[:]) > 0 {
			victim, highest = c, rank
		}
	}
	if now.Sub(victim.since) < leastAge && victim.weight-l.limits.PerConnection < weightStep {
		return nil, false
	}
	l.leave(victim)
	victim.closed = true
	return victim, false
}

// rank puts the heaviest address first, then its heaviest connection, then the oldest.
func (c *Conn) rank(now time.Time) [3]int64 {
	age := now.Sub(c.since)
	if !c.spoke {
		age *= silentAging
	}
	return [3]int64{c.source.weight / weightStep, c.weight / weightStep, int64(age)}
}

// enter counts a connection as a stranger's that has sent nothing yet. Like leave and
// addWeight, it needs the lock.
func (l *Listener) enter(c *Conn) {
	if c.closed {
		return
	}
	if l.sources[c.address] == nil {
		l.sources[c.address] = &source{}
	}
	c.source, c.since, c.prepaid = l.sources[c.address], time.Now(), l.limits.Prepaid
	l.strangers[c] = struct{}{}
	l.addWeight(c, l.limits.PerConnection)
}

func (l *Listener) leave(c *Conn) {
	if c.source == nil {
		return
	}
	l.addWeight(c, -c.weight)
	if c.source.weight == 0 {
		delete(l.sources, c.address)
	}
	delete(l.strangers, c)
	c.source = nil
}

func (l *Listener) addWeight(c *Conn, bytes int64) {
	if c.source != nil {
		c.weight += bytes
		c.source.weight += bytes
		l.weight += bytes
	}
}
