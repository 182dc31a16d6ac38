package sessions

import (
	"context"
	"errors"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/record"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/kube/adoption"
	"github.com/credbroker/credbroker/internal/retry"
	"github.com/credbroker/credbroker/internal/store"
)

const (
	maxTries     = 4
	firstPause   = 100 * time.Millisecond
	longestPause = time.Second
	// A tenant may use this many seconds' worth of upstream calls at once, and queue for as long.
	tenantBurst = 5 * time.Second
	// longestLife keeps every live session where a revocation looks for it, with room for replicas' clocks to differ.
	longestLife = store.LongestLife - 30*time.Minute
)

// A Purpose is why a session is minted. Unless it is ForUse, the cloud must have accepted the root.
type Purpose int

// The purposes.
const (
	ForUse Purpose = iota
	ForVerifying
	// ForProbing is an operator's request, which is tried even while the broker is backing off.
	ForProbing
)

// Mint asks the cloud for a new session, and notes how that went. The session
// has no lease and is not cached, so it must not be given to a caller.
func (c *Cache) Mint(ctx context.Context, e *snapshot.Entry, grant authz.Grant, why Purpose) (*Session, *fault.Error) {
	return c.MintStamped(ctx, e, grant, why, adoption.Stamp{})
}

// MintStamped is Mint from one write of the root's Secret.
func (c *Cache) MintStamped(
	ctx context.Context, e *snapshot.Entry, grant authz.Grant, why Purpose, stamp adoption.Stamp,
) (*Session, *fault.Error) {
	_, isProber := e.Minter.(provider.Prober)
	m := &mint{cache: c, entry: e, grant: grant, why: why, stamp: stamp}
	m.callsCloud = !isProber || why != ForUse && e.CanVerify()
	var minted *Session
	err := provider.Recovered(func() (err error) { // No interceptor stands above a mint.
		minted, err = m.run(ctx)
		return err
	})
	var failure *fault.Error
	if err != nil {
		failure = fault.From(err)
	} else if why != ForUse {
		_ = c.callLogOut(ctx, e, minted.Session) // The root was accepted, and a failure is in the log.
	}
	if stamp.IsNext || errors.Is(err, root.ErrUnseen) { // Neither says anything of the root in force.
		return minted, failure
	}
	if e.Role != "" { // A further role says nothing of the Credential's own session.
		if failure != nil {
			c.opts.Logger.Warn("a mint in a further role failed",
				"credential", e.Doc.Name, "reason", failure.Reason, "error", failure.Cause())
		}
		return minted, failure
	}
	if m.callsCloud {
		e.Health.NoteAnswer(m.keys.Version, failure)
	}

	if failure != nil {
		isNew := e.Health.MintFailed(failure)
		if isNew {
			c.opts.Logger.Warn("a mint failed", "credential", e.Doc.Name, "reason", failure.Reason, "error", failure.Cause())
		}
		return nil, failure
	}
	newWarning := e.Health.Minted(minted.Session, minted.RootVersion, isProber)
	if newWarning {
		c.opts.Logger.Warn("a session differs from its document", "credential", e.Doc.Name, "warning", minted.Warning)
	}
	return minted, nil
}

// A mint is the work of one call of Mint.
type mint struct {
	cache *Cache
	entry *snapshot.Entry
	grant authz.Grant
	why   Purpose
	stamp adoption.Stamp
	// callsCloud is false for a Prober's session that is not tried out.
	callsCloud bool
	keys       root.Root
	tries      int
	// deadline is when the last try may begin.
	deadline time.Time
}

// longestMint is the time for one try that began at the last moment.
func (c *Cache) longestMint() time.Duration { return 2 * c.opts.CloudTimeout }

// tryTimeout returns how long the try that begins now may take.
func (m *mint) tryTimeout() time.Duration {
	sweeper, ok := m.entry.Minter.(provider.Sweeper)
	switch {
	case ok && sweeper.NeedsSweep(m.keys): // It makes something at the cloud, so no wait before it may cut it short.
		return m.cache.opts.CloudTimeout
	case m.tries == 1: // A connection that hangs must leave time for another.
		return m.cache.opts.CloudTimeout / 4
	}
	return time.Until(m.deadline)
}

// run reads the root, and tries a few times while the cloud is unavailable.
func (m *mint) run(ctx context.Context) (_ *Session, err error) {
	if m.cache.opts.Recorder.Log.Err() != nil {
		return nil, record.ErrAuditDown
	}
	m.keys, err = m.entry.Root.ReadStamped(ctx, m.stamp)
	if err != nil {
		return nil, transientIfTimeout(err)
	}

	waiting, cancel := context.WithTimeout(ctx, m.cache.opts.CloudTimeout)
	defer cancel()
	m.deadline, _ = waiting.Deadline()
	pauses := retry.NewBackoff(firstPause, longestPause)
	for m.tries = 1; ; m.tries++ {
		s, err := m.tryWithLogin(ctx, waiting)
		if err == nil {
			return &Session{Session: s, RootVersion: m.keys.Version, RenewAt: renewalTime(s.Expires)}, nil
		}
		if errors.Is(err, provider.ErrLeftBehind) { // Another try at once might leave more.
			m.entry.Health.SweepBy(time.Now())
			return nil, err
		}
		if fault.From(err).Reason != fault.UpstreamUnavailable || m.tries == maxTries {
			return nil, err
		}
		if !pauses.Wait(waiting) {
			return nil, err
		}
	}
}

// tryWithLogin does not show the cloud a root that the broker is backing off from.
// It waits for its turn only until waiting ends.
func (m *mint) tryWithLogin(ctx, waiting context.Context) (s *provider.Session, _ error) {
	if !m.callsCloud {
		return m.try(ctx)
	}
	endLogin, err := m.cache.opts.Logins.BeginFor(waiting, m.entry.Minter, m.keys, m.why == ForProbing)
	if err != nil {
		return nil, err
	}
	err = provider.Recovered(func() (err error) { // The login must end even after a panic.
		s, err = m.try(ctx)
		return err
	})
	return s, endLogin(err)
}

// try calls the provider once, within the tenant's share.
func (m *mint) try(ctx context.Context) (*provider.Session, error) {
	wait, ok := m.cache.tenantRate.Take(m.entry.Doc.Tenant, tenantBurst)
	if !ok || !retry.Sleep(ctx, wait) {
		return nil, fault.New(fault.RateLimited,
			"the tenant has used up its share of calls to the cloud (--tenant-rate); try again").Retry(time.Second)
	}
	ctx, cancel := context.WithTimeout(ctx, m.tryTimeout())
	defer cancel()
	start := time.Now()
	s, err := m.entry.Minter.Mint(ctx, m.grant, m.keys)
	if prober, ok := m.entry.Minter.(provider.Prober); ok && m.callsCloud && err == nil {
		err = prober.Probe(ctx, s)
	}
	if err == nil {
		err = checkLife(s)
	}
	result := "OK"
	if err != nil {
		err = transientIfTimeout(err)
		result = string(fault.From(err).Reason)
	}
	m.cache.upstream.WithLabelValues(m.entry.Doc.Provider(), result).Observe(time.Since(start).Seconds())
	return s, err
}

// transientIfTimeout keeps a bare error of a context from being remembered as the cloud's refusal.
// A mint runs under the broker's own timeouts, so such an error means that the cloud was slow.
func transientIfTimeout(err error) error {
	if fault.From(err).Reason != fault.Canceled {
		return err
	}
	return fault.New(fault.UpstreamUnavailable,
		"the cloud did not answer in time (--cloud-timeout); try again").Retry(time.Second)
}

// checkLife refuses a session that would still work after revocations have stopped looking for it.
// Noting an earlier expiry would not help, since the cloud goes by its own.
func checkLife(s *provider.Session) error {
	life := time.Until(s.Expires)
	if life <= longestLife {
		return nil
	}
	return fault.New(fault.UpstreamRefused, "the cloud's session lasts %v, and the broker can revoke none that "+
		"lasts over %v; shorten spec.ttl, or the life of the cloud's sessions", life.Round(time.Minute), longestLife)
}
