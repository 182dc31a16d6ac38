package sessions

import (
	"context"
	"sync"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/revocation"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/internal/fault"
)

const (
	// refusalMemory is how long a permanent refusal is repeated without asking the cloud.
	refusalMemory = 5 * time.Second
	// renewalTimeout is how long a renewal may take before the old session is served.
	renewalTimeout  = time.Second
	invalidateEvery = 5 * time.Minute
)

// How a request was served, as the audit log and the metrics say it.
const (
	hit   = "hit"
	miss  = "miss"
	stale = "stale"
)

// A slotKey finds a slot. Different callers never share one.
type slotKey struct {
	// health stands for the Credential. It is replaced with every change that sessions depend on.
	health                          *snapshot.Health
	role, issuer, subject, endpoint string
}

func keyOf(e *snapshot.Entry, grant authz.Grant) slotKey {
	key := slotKey{health: e.Health, role: e.Role, issuer: grant.Caller().Issuer(), subject: grant.Caller().Subject()}
	if _, ok := e.Minter.(provider.PerEndpoint); ok {
		key.endpoint = grant.Endpoint().String()
	}
	return key
}

// A slot is one caller's place in the cache.
type slot struct {
	mu          sync.Mutex
	held        *Session
	mint        *sharedMint // the running one, or else the last one if it failed
	invalidated time.Time
}

// A sharedMint is one mint, and all requests that need it wait for it.
type sharedMint struct {
	started     time.Time
	rootVersion root.Version
	done        chan struct{}

	// These are set under the slot's lock, before done is closed.
	ended   time.Time
	session *Session
	err     *fault.Error
}

// Get returns the caller's session for a grant, and mints one if that is due. It also says whether
// that was a hit, a miss or stale. If revocations is replaced meanwhile, the caller must check again.
func (c *Cache) Get(
	ctx context.Context, e *snapshot.Entry, grant authz.Grant, revocations *revocation.List,
) (_ *Session, how string, _ error) {
	rootVersion, err := e.Root.Version(ctx)
	if err != nil {
		return nil, "", err
	}
	key := keyOf(e, grant)
	s, _ := c.slots.ComputeIfAbsent(key, func() (*slot, bool) { return &slot{}, false })

	s.mu.Lock()
	if s.held != nil && (revocations.IsRevoked(s.held.LeaseID) || s.held.isRetired()) {
		s.held = nil
	}
	held := s.held
	if held != nil && !held.RootVersion.SameScope(rootVersion) {
		held = nil // A session for another project is no stand-in, however slow the cloud is.
	}
	if held != nil && held.RootVersion == rootVersion && time.Now().Before(held.RenewAt) {
		s.mu.Unlock()
		return held, hit, nil
	}
	if s.mint == nil || !s.mint.answers(rootVersion) {
		c.startMint(key, s, e, grant, rootVersion)
	}
	mint := s.mint
	s.mu.Unlock()
	return mint.wait(ctx, held)
}

// answers reports whether a new request can take this mint's result. It needs the slot's lock.
func (m *sharedMint) answers(rootVersion root.Version) bool {
	if m.ended.IsZero() {
		return m.rootVersion.SameScope(rootVersion)
	}
	// A suspension is not remembered, since a resume takes effect at once.
	permanent := m.err != nil && m.err.RetryAfter == 0 && m.err.Reason != fault.Suspended
	return permanent && m.rootVersion == rootVersion && time.Since(m.ended) < refusalMemory
}

// startMint needs the slot's lock.
func (c *Cache) startMint(key slotKey, s *slot, e *snapshot.Entry, grant authz.Grant, rootVersion root.Version) {
	m := &sharedMint{started: time.Now(), rootVersion: rootVersion, done: make(chan struct{})}
	s.mint = m
	c.opts.Tasks.Go(func(ctx context.Context) {
		c.keep(key, s, time.Now().Add(c.longestMint()))
		minted, err := c.mintAndLease(ctx, e, grant)

		s.mu.Lock()
		defer s.mu.Unlock()
		m.ended, m.session, m.err = time.Now(), minted, err
		switch {
		case s.mint != m: // A mint for another scope has replaced this one.
		case err == nil:
			s.held, s.mint = minted, nil
			c.keep(key, s, minted.Expires)
		case err.RetryAfter == 0:
			s.held = nil // The cloud said no, and a later outage must not bring the old session back.
		}
		close(m.done)
	})
}

// Invalidate drops a session that the cloud has rejected, so that the next request
// mints another. It does so rarely, or a service that rejects all would cause a loop of mints.
func (c *Cache) Invalidate(e *snapshot.Entry, grant authz.Grant, rejected *provider.Session) {
	s, ok := c.slots.GetIfPresent(keyOf(e, grant))
	if !ok {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held != nil && s.held.Session == rejected && time.Since(s.invalidated) > invalidateEvery {
		s.held, s.invalidated = nil, time.Now()
	}
}

// keep makes a slot last until a time, at least.
func (c *Cache) keep(key slotKey, s *slot, until time.Time) {
	c.slots.SetIfAbsent(key, s)
	if entry, ok := c.slots.GetEntryQuietly(key); ok && entry.ExpiresAfter() < time.Until(until) {
		c.slots.SetExpiresAfter(key, time.Until(until))
	}
}

// wait returns the mint's session. It falls back on old only while the cloud
// is slow or failing, not when it refuses.
func (m *sharedMint) wait(ctx context.Context, old *Session) (*Session, string, error) {
	var timeout <-chan time.Time
	if old.usable() {
		timeout = time.After(time.Until(m.started.Add(renewalTimeout)))
	}
	for {
		select {
		case <-ctx.Done():
			return nil, "", ctx.Err()
		case <-timeout:
			if old.usable() {
				return old, stale, nil
			}
		case <-m.done:
			switch {
			case m.err == nil:
				return m.session, miss, nil
			case m.err.RetryAfter > 0 && old.usable():
				return old, stale, nil
			}
			return nil, "", m.err
		}
	}
}
