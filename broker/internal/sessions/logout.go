package sessions

import (
	"context"
	"maps"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/revocation"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/retry"
)

const (
	// tidyEvery is how soon a session is logged out after its last lease has expired.
	tidyEvery = 30 * time.Second
	// logoutTimeout is for all tries of one logout, and for all logouts when the broker stops.
	logoutTimeout = 4 * time.Second
	logoutsAtOnce = 16
)

// keepTidy logs out the shared sessions that are due, until ctx ends.
func (c *Cache) keepTidy(ctx context.Context) {
	for ctx.Err() == nil {
		documents, revocations := c.opts.Documents.Current(), c.opts.Revocations.Latest()
		c.logOutAll(ctx, func(k *kept) string { return c.whyToEnd(k, revocations) })
		select {
		case <-ctx.Done():
		case <-c.untidy:
		case <-documents.Replaced():
		case <-revocations.Replaced():
		case <-time.After(tidyEvery):
		}
	}
}

func (c *Cache) tidySoon() {
	select {
	case c.untidy <- struct{}{}:
	default:
	}
}

const whyRevoked = "a lease on it was revoked"

// whyToEnd returns why a session is to be logged out now, or "". It needs the lock of keptSessions.
func (c *Cache) whyToEnd(k *kept, revocations *revocation.List) string {
	if k.isRevoked(revocations) {
		return whyRevoked
	}
	now := time.Now()
	maps.DeleteFunc(k.leases, func(_ string, expires time.Time) bool { return expires.Before(now) })
	entry := c.opts.Documents.Current().Entry(k.entry.Doc.Name)
	if entry == nil || entry.Health != k.entry.Health || k.expires.Before(now) {
		c.kept.retire(k)
	}
	if k.retired.Load() && k.requests == 0 {
		return "it has expired or been replaced"
	}
	return ""
}

// isRevoked needs the lock of keptSessions.
func (k *kept) isRevoked(revocations *revocation.List) bool {
	for id := range k.leases {
		if revocations.IsRevoked(id) {
			return true
		}
	}
	return false
}

// LogOutRevoked returns once this replica has logged out the shared sessions that have a revoked lease.
func (c *Cache) LogOutRevoked() {
	revocations := c.opts.Revocations.Latest()
	c.logOutAll(c.opts.Tasks.Context(), func(k *kept) string {
		if k.isRevoked(revocations) {
			return whyRevoked
		}
		return ""
	})
}

// logOutAll logs out the open sessions for which why, under the lock, gives a reason.
func (c *Cache) logOutAll(ctx context.Context, why func(*kept) string) {
	due := map[*kept]string{}
	c.kept.mu.Lock()
	for k := range c.kept.open {
		if reason := why(k); reason != "" {
			c.kept.retire(k)
			due[k] = reason
		}
	}
	c.kept.mu.Unlock()

	var logouts errgroup.Group
	logouts.SetLimit(logoutsAtOnce)
	for k, reason := range due {
		logouts.Go(func() error {
			if ctx.Err() == nil { // Otherwise the broker is stopping, and Close has the rest.
				c.logOut(ctx, k, reason)
			}
			return nil
		})
	}
	_ = logouts.Wait()
}

// logOut ends a retired session once, and records that. A second call waits for the first.
// A logout that has begun goes on after ctx has ended.
func (c *Cache) logOut(ctx context.Context, k *kept, why string) {
	k.loggingOut.Do(func() {
		defer c.kept.freePlace(serverOf(k.entry), k)
		doc := k.entry.Doc
		line := audit.Entry{
			Action: "EndSessions", Verdict: audit.Allow, Tenant: doc.Tenant, Credential: doc.Name, Count: 1, Detail: why,
		}
		if err := c.callLogOut(ctx, k.entry, k.session); err != nil {
			line.Verdict, line.Count, line.Detail = audit.Error, 0, why+"; "+fault.From(err).Cause()
		}
		_ = c.opts.Recorder.Log.Write(line) // No caller is given anything.
	})
}

// callLogOut tries a few times while the server is unavailable. It does nothing for a provider that has no logout.
func (c *Cache) callLogOut(ctx context.Context, e *snapshot.Entry, s *provider.Session) (err error) {
	keeper, keeps := e.Minter.(provider.SessionKeeper)
	if !keeps {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), logoutTimeout)
	defer cancel()
	pauses := retry.NewBackoff(firstPause, longestPause)
	for tries := 1; ; tries++ {
		err = provider.Recovered(func() error { return keeper.LogOut(ctx, s) })
		if err == nil {
			return nil
		}
		if fault.From(err).RetryAfter == 0 || tries == maxTries || !pauses.Wait(ctx) {
			break
		}
	}
	c.opts.Logger.Warn("a session was not logged out, and lasts until the server finds it idle",
		"credential", e.Doc.Name, "error", fault.From(err).Cause())
	return err
}
