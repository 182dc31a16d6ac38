package revocation

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/broker/internal/storestatus"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/store"
)

// enderOf returns the Credential that can end a lease's session, or nil.
func enderOf(state *snapshot.State, l store.Lease) *snapshot.Entry {
	if e := state.Entry(l.Credential); e != nil && e.Doc.Provider() == l.Provider {
		if _, ok := e.Minter.(provider.Ender); ok {
			return e
		}
	}
	return nil
}

// keepEnding ends the sessions that any replica has revoked, until ctx ends. Every replica
// does so with no claim, since ending a session twice does no harm.
func (s *Service) keepEnding(ctx context.Context) {
	for ctx.Err() == nil {
		list := s.Latest()
		var again <-chan time.Time
		var orphans []store.Lease
		if list.needsEnding {
			again, orphans = s.endAll(ctx)
		}
		s.awaitWork(ctx, list, again, orphans)
	}
}

// awaitWork returns when there is a newer List, when it is time to try again,
// or when a Credential is loaded that can end one of the orphans.
func (s *Service) awaitWork(ctx context.Context, list *List, again <-chan time.Time, orphans []store.Lease) {
	for {
		state := s.opts.Documents.Current()
		if slices.ContainsFunc(orphans, func(l store.Lease) bool { return enderOf(state, l) != nil }) {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-list.Replaced():
			return
		case <-again:
			return
		case <-state.Replaced():
		}
	}
}

// isPermanent reports whether no other try by this replica would go better.
func isPermanent(err error) bool {
	return errors.Is(err, provider.ErrNotHeld) || errors.Is(err, provider.ErrNotRevocable)
}

// endAll returns when to try again, or nil, and the orphans: leases that no loaded Credential can end.
func (s *Service) endAll(ctx context.Context) (again <-chan time.Time, orphans []store.Lease) {
	query, cancel := context.WithTimeout(ctx, storestatus.QueryTimeout)
	defer cancel()
	revoked, storeErr := s.opts.Store.Revoked(query, "", time.Now())
	state, owed := s.opts.Documents.Current(), map[*snapshot.Entry][]store.Lease{}
	for _, l := range revoked {
		if !l.Denied.IsZero() {
			continue
		}
		if e := enderOf(state, l); e != nil {
			owed[e] = append(owed[e], l)
		} else {
			orphans = append(orphans, l)
		}
	}
	var refused, failed atomic.Bool
	inParallel(slices.Collect(maps.Keys(owed)), func(_ int, e *snapshot.Entry) {
		err := s.endSessions(ctx, e, owed[e])
		switch {
		case err == nil, isPermanent(err):
		case fault.From(err).Reason == fault.UpstreamRefused:
			refused.Store(true)
		default:
			failed.Store(true)
		}
	})
	switch {
	case storeErr != nil || failed.Load():
		return time.After(retryFailed), orphans
	case refused.Load():
		return time.After(retryRefused), orphans
	}
	return nil, orphans
}

// endSessions ends some sessions of one Credential, records that, and stores which have ended.
func (s *Service) endSessions(ctx context.Context, e *snapshot.Entry, leases []store.Lease) error {
	// This leaves time to store the outcome after the calls to the cloud.
	ctx, cancel := context.WithTimeout(ctx, s.opts.CloudTimeout/2+storestatus.WriteTimeout)
	defer cancel()
	ended, err := s.callEnder(ctx, e, leases)
	if isPermanent(err) && len(ended) == 0 {
		return err
	}
	line := audit.Entry{
		Action: "EndSessions", Verdict: audit.Allow, Tenant: e.Doc.Tenant, Credential: e.Doc.Name, Count: len(ended),
	}
	if err != nil && !isPermanent(err) {
		line.Verdict, line.Detail = audit.Error, fault.From(err).Cause()
		s.opts.Logger.Warn("revoked sessions were not all ended; trying again",
			"credential", e.Doc.Name, "error", line.Detail)
	}
	s.recordCloudWrite(line)
	if storeErr := s.opts.Store.MarkEnded(ctx, ended); storeErr != nil {
		return storeErr
	}
	return err
}

// callEnder begins a login only if the provider asks for the root, since some sessions end without one.
func (s *Service) callEnder(ctx context.Context, e *snapshot.Entry, leases []store.Lease) (ended []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.opts.CloudTimeout/2)
	defer cancel()
	var keys root.Root
	var endLogin func(error) error
	logIn := sync.OnceValues(func() (_ root.Root, err error) {
		keys, err = e.Root.Read(ctx)
		if err == nil {
			endLogin, err = s.beginEndingLogin(ctx, e, keys)
		}
		return keys, err
	})
	err = provider.Recovered(func() (err error) {
		ended, err = e.Minter.(provider.Ender).End(ctx, logIn, leases)
		return err
	})
	if endLogin != nil {
		err = endLogin(err)
	}
	e.Health.NoteRefusedLogin(keys.Version, err)
	return ended, err
}

// beginEndingLogin lets one login through at a time. An order's reply and keepEnding start together,
// and two refused logins at once would use up all the tries that a password gets.
func (s *Service) beginEndingLogin(ctx context.Context, e *snapshot.Entry, keys root.Root) (func(error) error, error) {
	select {
	case e.Health.Ending() <- struct{}{}:
	case <-ctx.Done():
		return nil, fault.New(fault.UpstreamUnavailable, "the cloud has not answered an earlier call to end sessions")
	}
	endLogin, err := s.opts.Logins.BeginFor(ctx, e.Minter, keys, false)
	if err != nil {
		<-e.Health.Ending()
		return nil, err
	}
	return func(outcome error) error {
		defer func() { <-e.Health.Ending() }()
		return endLogin(outcome)
	}, nil
}
