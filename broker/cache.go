package broker

import (
	"context"
	"sync"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/fault"
)

const (
	maxSessions = 500_000
	// refusalMemory is how long a lasting refusal is repeated without asking the cloud.
	refusalMemory = 5 * time.Second
	// renewalPatience is how long a renewal may take before the old session is served.
	renewalPatience = time.Second
	// lastMoments is the end of a session's life, in which it is of no use to anyone.
	lastMoments = 30 * time.Second
	doubtEvery  = 5 * time.Minute
)

// How a request was served, as the audit log and the metrics say it.
const (
	hit   = "hit"
	miss  = "miss"
	stale = "stale"
)

// The cache renews a session only when it is asked for, so an idle caller costs nothing.
type cache struct{ *otter.Cache[slotKey, *slot] }

// Different callers never share a slot.
type slotKey struct {
	// health is replaced with every change to a Credential that its sessions depend on.
	health                    *health
	issuer, subject, endpoint string
}

func keyOf(e *entry, grant authz.Grant) slotKey {
	key := slotKey{health: e.health, issuer: grant.Caller().Issuer(), subject: grant.Caller().Subject()}
	if _, ok := e.minter.(provider.PerEndpoint); ok {
		key.endpoint = grant.Endpoint().String()
	}
	return key
}

type slot struct {
	mu      sync.Mutex
	held    *session
	flight  *flight // the running mint, or else the last one
	doubted time.Time
}

// A flight is one mint. All requests that need it wait for the same one.
type flight struct {
	started     time.Time
	rootVersion root.Version
	done        chan struct{}

	// These are set under the slot's lock, before done is closed.
	ended   time.Time
	session *session
	err     *fault.Error
}

func newCache() cache {
	return cache{otter.Must(&otter.Options[slotKey, *slot]{
		MaximumSize: maxSessions, ExpiryCalculator: otter.ExpiryCreating[slotKey, *slot](2 * mintTimeout),
	})}
}

// session returns the caller's session for a grant, minting one if that is due.
func (b *Broker) session(ctx context.Context, e *entry, grant authz.Grant, c *controls) (*session, string, error) {
	rootVersion, err := b.rootVersion(e)
	if err != nil {
		return nil, "", err
	}
	key := keyOf(e, grant)
	s, _ := b.sessions.ComputeIfAbsent(key, func() (*slot, bool) { return &slot{}, false })

	s.mu.Lock()
	if s.held != nil && c.revoked[s.held.leaseID] {
		s.held = nil
	}
	held, f := s.held, s.flight
	if held != nil && held.rootVersion == rootVersion && time.Now().Before(held.renewAt) {
		s.mu.Unlock()
		return held, hit, nil
	}
	if f == nil || !f.answers(rootVersion) {
		f = &flight{started: time.Now(), rootVersion: rootVersion, done: make(chan struct{})}
		s.flight = f
		b.background.Go(func() { b.fly(key, s, f, e, grant) })
	}
	s.mu.Unlock()
	return f.wait(ctx, held)
}

// answers reports whether a new request can take this flight's result. It needs the slot's lock.
func (f *flight) answers(rootVersion root.Version) bool {
	if f.ended.IsZero() {
		return true
	}
	lasting := f.err != nil && f.err.RetryAfter == 0 && f.err.Reason != fault.Suspended // A resume takes effect at once.
	return lasting && f.rootVersion == rootVersion && time.Since(f.ended) < refusalMemory
}

func (b *Broker) fly(key slotKey, s *slot, f *flight, e *entry, grant authz.Grant) {
	b.sessions.keep(key, s, time.Now().Add(mintTimeout))
	minted, err := b.lease(e, grant)

	s.mu.Lock()
	defer s.mu.Unlock()
	f.ended, f.session, f.err = time.Now(), minted, err
	switch {
	case err == nil:
		s.held = minted
		b.sessions.keep(key, s, minted.Expires)
	case err.RetryAfter == 0:
		s.held = nil // The cloud said no, and a later outage must not bring the old session back.
	}
	close(f.done)
}

// doubt drops a session that the cloud has rejected, so that the next request
// mints another. It does so rarely, or a service that rejects all would cause a loop of mints.
func (c cache) doubt(key slotKey, rejected *provider.Session) {
	if s, ok := c.GetIfPresent(key); ok {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.held != nil && s.held.Session == rejected && time.Since(s.doubted) > doubtEvery {
			s.held, s.doubted = nil, time.Now()
		}
	}
}

// keep makes a slot last until a time, at least.
func (c cache) keep(key slotKey, s *slot, until time.Time) {
	c.SetIfAbsent(key, s)
	if entry, ok := c.GetEntryQuietly(key); ok && entry.ExpiresAfter() < time.Until(until) {
		c.SetExpiresAfter(key, time.Until(until))
	}
}

// wait returns the flight's session. It falls back on old only while the cloud
// is slow or failing, not when it refuses.
func (f *flight) wait(ctx context.Context, old *session) (*session, string, error) {
	var impatient <-chan time.Time
	if old.usable() {
		impatient = time.After(time.Until(f.started.Add(renewalPatience)))
	}
	for {
		select {
		case <-ctx.Done():
			return nil, "", ctx.Err()
		case <-impatient:
			if old.usable() {
				return old, stale, nil
			}
		case <-f.done:
			switch {
			case f.err == nil:
				return f.session, miss, nil
			case f.err.RetryAfter > 0 && old.usable():
				return old, stale, nil
			}
			return nil, "", f.err
		}
	}
}
