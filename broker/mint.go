package broker

import (
	"context"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/fault"
)

const (
	mintTimeout = 20 * time.Second
	tryTimeout  = 5 * time.Second
	maxTries    = 4
	firstPause  = 100 * time.Millisecond
	// A tenant may use this many seconds' worth of upstream calls at once, and
	// queue for as long.
	tenantBurst = 5 * time.Second
	// refreshWindow is the end of a session's life in which SDKs refresh on every
	// call, and a minute to spare.
	refreshWindow = 16 * time.Minute
)

type session struct {
	*provider.Session
	rootVersion root.Version
	leaseID     string
	renewAt     time.Time
}

func (s *session) usable() bool { return s != nil && time.Until(s.Expires) > lastMoments }

func (s *session) describe(line *audit.Entry) {
	line.AccessKeyID, line.SessionName, line.Expiry, line.RootVersion = s.KeyID, s.Name, s.Expires, s.rootVersion.String()
	line.LeaseID = s.leaseID
}

// renewalTime is about half-way through a session's life, and before the refresh
// window. A session that is too short for that is still reused, so that it
// causes no loop of mints.
func renewalTime(expires time.Time) time.Time {
	life := time.Until(expires)
	half := time.Duration(float64(life) * (0.45 + 0.1*rand.Float64())) //nolint:gosec // Jitter.
	return expires.Add(max(min(half, life-refreshWindow), life/5) - life)
}

// A purpose is why a session is minted. Unless it is for use, the cloud must have accepted the root.
type purpose int

const (
	forUse purpose = iota
	forVerifying
	// forProbing is an operator's request, which is tried even while the broker is backing off.
	forProbing
)

// mint asks the cloud for a new session to use, and notes how that went.
func (b *Broker) mint(ctx context.Context, e *entry, grant authz.Grant) (*session, *fault.Error) {
	return b.mintFor(ctx, e, grant, forUse)
}

func (b *Broker) mintFor(ctx context.Context, e *entry, grant authz.Grant, why purpose) (minted *session, failure *fault.Error) {
	_, isProber := e.minter.(provider.Prober)
	callsCloud := !isProber || why != forUse && e.canVerify()
	var keys root.Root
	defer func() {
		// No interceptor stands above a flight. The panic's value may hold a root.
		if recover() != nil {
			minted, failure = nil, fault.From(panicked(debug.Stack()))
		}
		if callsCloud {
			e.health.noteAnswer(keys.Version, failure)
		}
		b.noteMint(e, minted, failure)
	}()
	if b.audit.Err() != nil {
		return nil, auditDown
	}
	keys, err := b.readRoot(e)
	if err != nil {
		return nil, fault.From(err)
	}

	ctx, cancel := context.WithTimeout(ctx, mintTimeout)
	defer cancel()
	for try, pause := 1, firstPause; ; try, pause = try+1, 2*pause {
		var s *provider.Session
		call := func() (err error) {
			s, err = b.try(ctx, e, grant, keys, callsCloud)
			return err
		}
		if callsCloud {
			err = b.withLogin(ctx, e, keys, why == forProbing, call)
		} else {
			err = call()
		}
		if err == nil {
			return &session{Session: s, rootVersion: keys.Version, renewAt: renewalTime(s.Expires)}, nil
		}
		failure = fault.From(err)
		if failure.Reason != fault.UpstreamUnavailable || try == maxTries || !sleep(ctx, pause/2+rand.N(pause)) { //nolint:gosec // Jitter.
			return nil, failure
		}
	}
}

type panicked []byte

func (stack panicked) Error() string { return "panic in a provider: " + string(stack) }

// try makes one upstream call, within the tenant's share. With probe, a Prober's session is tried out too.
func (b *Broker) try(ctx context.Context, e *entry, grant authz.Grant, keys root.Root, probe bool) (*provider.Session, error) {
	wait, ok := b.tenants.Take(e.doc.Tenant, tenantBurst)
	if !ok || !sleep(ctx, wait) {
		return nil, fault.New(fault.RateLimited, "the tenant has used up its share of calls to the cloud (--tenant-rate); try again").Retry(time.Second)
	}
	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	start := time.Now()
	s, err := e.minter.Mint(ctx, grant, keys)
	if prober, ok := e.minter.(provider.Prober); ok && probe && err == nil {
		err = prober.Probe(ctx, s)
	}
	b.metrics.called(e.doc.Provider(), time.Since(start), err)
	return s, err
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	if d <= 0 {
		return true
	}
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
