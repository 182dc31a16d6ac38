package broker

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/fault"
)

const (
	verifiesAtOnce = 32
	notProbed      = "the token was read, but no call was made with it; name a harmless GET in spec.http.probe"
)

// A verdict is the latest that this replica has learned of whether the cloud accepts a root.
type verdict struct {
	rootVersion root.Version
	at          time.Time
	failure     *fault.Error
}

// A verification is this replica's work on the Verified condition of one generation of a Credential.
type verification struct {
	mu      sync.Mutex
	running bool
	tried   bool // whether a trial has ever been started
	// disputed is since when the condition has not been true. An older success cannot make it true.
	disputed time.Time

	said   string
	saidAt time.Time
}

// canVerify reports whether there is a call that shows if the cloud accepts the root.
func (e *entry) canVerify() bool {
	prober, ok := e.minter.(provider.Prober)
	return !ok || prober.ProbeURL() != ""
}

// describeProbe adds the call that a trial makes besides its mint, if there is one.
func (e *entry) describeProbe(line *audit.Entry) {
	if prober, ok := e.minter.(provider.Prober); ok && prober.ProbeURL() != "" {
		line.Method, line.Endpoint = http.MethodGet, prober.ProbeURL()
	}
}

// verified returns the verdict on a root, if there is one that can be relied on. If
// not, it starts a trial. shownTrue says whether the condition is true for that root.
func (b *Broker) verified(s *state, r *resource, rootVersion root.Version, shownTrue bool) (_ verdict, ok bool) {
	v := &r.verification
	v.mu.Lock()
	defer v.mu.Unlock()
	if shownTrue {
		v.disputed = time.Time{}
	} else if v.disputed.IsZero() {
		v.disputed = time.Now()
	}
	latest := r.entry.health.latestVerdict()
	if latest.rootVersion == rootVersion {
		accepted := latest.failure == nil
		if accepted && !latest.at.Before(v.disputed) {
			return latest, true
		}
		if time.Since(latest.at) < verifyAgain && (v.tried || !accepted) {
			return latest, !accepted
		}
	}
	if v.running {
		return verdict{}, false
	}
	select {
	case b.resources.verifying <- struct{}{}:
		v.running, v.tried = true, true
		e := r.entry
		b.background.Go(func() {
			e.health.setVerdict(b.verify(b.life, s, e, rootVersion))
			<-b.resources.verifying
			v.mu.Lock()
			defer v.mu.Unlock()
			v.running = false
		})
	default: // A later round will find room.
	}
	return verdict{}, false
}

// verify makes a trial in the broker's own name, and discards its session.
func (b *Broker) verify(ctx context.Context, s *state, e *entry, expected root.Version) (root.Version, *fault.Error) {
	line := audit.Entry{Action: "Verify", Tenant: e.doc.Tenant, Credential: e.doc.Name}
	e.describeProbe(&line)
	minted, failure := b.mintFor(ctx, e, s.policy.SelfCheck(e.doc), forVerifying)
	if failure != nil {
		return expected, fault.From(b.record(&line, failure))
	}
	minted.describe(&line)
	if err := b.record(&line, nil); err != nil {
		return minted.rootVersion, fault.From(err)
	}
	return minted.rootVersion, nil
}

// maySay reports whether a verdict is news, or has not been given for a while.
func (v *verification) maySay(verdict string) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if verdict == v.said && time.Since(v.saidAt) < verifyAgain {
		return false
	}
	v.said, v.saidAt = verdict, time.Now()
	return true
}
