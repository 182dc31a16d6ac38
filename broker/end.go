package broker

import (
	"context"
	"errors"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/store"
)

const (
	// holderPatience, after the store's poll, is how long the replica that holds a session gets to end it.
	holderPatience = 3 * time.Second
	retryRefused   = 5 * time.Minute
)

// ender returns the Credential that can end a lease's session, or nil.
func (s *state) ender(l store.Lease) *entry {
	if e := s.entries[l.Credential]; e != nil && e.doc.Provider() == l.Provider {
		if _, ok := e.minter.(provider.Ender); ok {
			return e
		}
	}
	return nil
}

// endRevoked ends the sessions that any replica has revoked. What is owed is in
// the store, and doing it twice does no harm, so it needs no claim.
func (b *Broker) endRevoked() {
	for b.life.Err() == nil {
		c := b.news.latest.Load().controls
		var again <-chan time.Time
		var orphans []store.Lease
		if c.unended {
			again, orphans = b.endAll()
		}
		b.awaitWork(c, again, orphans)
	}
}

// awaitWork returns when there are newer controls, when it is time to try again,
// or when a Credential is loaded that can end one of the orphans.
func (b *Broker) awaitWork(c *controls, again <-chan time.Time, orphans []store.Lease) {
	for {
		s := b.state.Load()
		if slices.ContainsFunc(orphans, func(l store.Lease) bool { return s.ender(l) != nil }) {
			return
		}
		select {
		case <-b.life.Done():
			return
		case <-c.replaced:
			return
		case <-again:
			return
		case <-s.replaced:
		}
	}
}

// futile reports whether no other try by this replica would go better.
func futile(err error) bool {
	return errors.Is(err, provider.ErrNotHeld) || errors.Is(err, provider.ErrNotRevocable)
}

// endAll returns when to try again, or nil, and the leases that no loaded Credential can end.
func (b *Broker) endAll() (again <-chan time.Time, orphans []store.Lease) {
	ctx, cancel := context.WithTimeout(b.life, storeTimeout)
	defer cancel()
	revoked, err := b.store.Revoked(ctx, "", time.Now())
	s, owed := b.state.Load(), map[*entry][]store.Lease{}
	for _, l := range revoked {
		if !l.Denied.IsZero() {
			continue
		}
		if e := s.ender(l); e != nil {
			owed[e] = append(owed[e], l)
		} else {
			orphans = append(orphans, l)
		}
	}
	var group errgroup.Group
	group.SetLimit(rolesAtOnce)
	var refused atomic.Bool
	for e, leases := range owed {
		group.Go(func() error {
			switch err := b.endSessions(b.life, e, leases); {
			case err == nil, futile(err):
			case fault.From(err).Reason == fault.UpstreamRefused:
				refused.Store(true)
			default:
				return err
			}
			return nil
		})
	}
	switch {
	case errors.Join(group.Wait(), err) != nil:
		return time.After(retryDenial), orphans
	case refused.Load():
		return time.After(retryRefused), orphans
	}
	return nil, orphans
}

func (b *Broker) endSessions(ctx context.Context, e *entry, leases []store.Lease) error {
	ctx, cancel := context.WithTimeout(ctx, claimLife)
	defer cancel()
	ended, err := b.callEnder(ctx, e, leases)
	if futile(err) && len(ended) == 0 {
		return err
	}
	line, result := audit.Entry{Action: "EndSessions", Verdict: audit.Allow, Tenant: e.doc.Tenant, Credential: e.doc.Name, Count: len(ended)}, "ok"
	if err != nil && !futile(err) {
		result, line.Verdict, line.Detail = "failed", audit.Error, fault.From(err).Cause()
		b.logger.Warn("revoked sessions were not all ended; trying again", "credential", e.doc.Name, "error", line.Detail)
	}
	b.metrics.denials.WithLabelValues(result).Inc()
	_ = b.audit.Write(line) // Ending sessions does not wait for the log.
	if storeErr := b.store.MarkEnded(ctx, ended); storeErr != nil {
		return storeErr
	}
	return err
}

// callEnder begins a login only if the provider asks for the root, since some sessions end without one.
func (b *Broker) callEnder(ctx context.Context, e *entry, leases []store.Lease) (ended []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, denyTimeout)
	defer cancel()
	var keys root.Root
	var done func(error) error
	logIn := sync.OnceValues(func() (_ root.Root, err error) {
		keys, err = b.readRoot(e)
		if err == nil {
			done, err = b.beginLogin(ctx, e, keys, false)
		}
		return keys, err
	})
	err = shielded(func() (err error) {
		ended, err = e.minter.(provider.Ender).End(ctx, logIn, leases)
		return err
	})
	if done != nil {
		err = done(err)
	}
	e.health.noteRefusedLogin(keys.Version, err)
	return ended, err
}

// awaitEnd ends what this replica can, and gives the others a moment for the
// rest. It says whether the broker goes on trying, and what went wrong.
func (b *Broker) awaitEnd(ctx context.Context, e *entry, leases []*store.Lease) (trying bool, detail string) {
	working := stillWorking(leases)
	if len(working) == 0 {
		return true, ""
	}
	err := b.endSessions(ctx, e, working)
	notHeld := errors.Is(err, provider.ErrNotHeld)
	for until := time.Now().Add(b.poll + holderPatience); b.refresh(ctx, leases) == nil; {
		if !notHeld || stillWorking(leases) == nil || time.Now().After(until) || !sleep(ctx, 100*time.Millisecond) {
			break
		}
	}
	switch {
	case err == nil:
		return true, "the database has not recorded their end yet"
	case notHeld:
		return false, provider.ErrNotHeld.Error() + ", and none has; it may have been restarted"
	case futile(err):
		return false, err.Error()
	}
	return true, fault.From(err).Cause()
}

// shielded turns a provider's panic into an error, without its value, which may hold a root.
func shielded(call func() error) (err error) {
	defer func() {
		if recover() != nil {
			err = panicked(debug.Stack())
		}
	}()
	return call()
}
