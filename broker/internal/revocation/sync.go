package revocation

import (
	"context"
	"time"

	"github.com/credbroker/credbroker/broker/internal/storestatus"
)

const pollTimeout = 2 * time.Second

// Current returns the List to decide a request by. It fails once the store has been
// unavailable for longer than the grace period, since the List may then lack a revocation.
func (s *Service) Current() (*List, error) {
	if err := s.opts.StoreStatus.CheckGrace(); err != nil {
		return nil, err
	}
	return s.Latest(), nil
}

// Latest returns the last List that was read, however old it is.
func (s *Service) Latest() *List { return s.latest.Load() }

// Sync brings the List up to date, and tells the store's status how that went.
func (s *Service) Sync(ctx context.Context) error {
	select {
	case s.syncing <- struct{}{}:
		defer func() { <-s.syncing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	old, started := s.Latest(), time.Now()
	next, err := s.readList(ctx, old)
	if err != nil {
		if ctx.Err() == nil {
			s.opts.StoreStatus.SyncFailed(err)
		}
		return err
	}
	s.latest.Store(next)
	s.opts.StoreStatus.Synced(started)
	if next != old {
		close(old.replaced)
	}
	return nil
}

// readList returns old, which may be nil, if the store has had no order since that was read.
func (s *Service) readList(ctx context.Context, old *List) (*List, error) {
	quick, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	generation, err := s.opts.Store.Generation(quick)
	if err != nil {
		return nil, err
	}
	// After an outage the database may be a restored one, which reuses generations.
	if old != nil && old.generation == generation && s.opts.StoreStatus.SyncErr() == nil {
		return old, nil
	}

	ctx, cancel = context.WithTimeout(ctx, storestatus.QueryTimeout)
	defer cancel()
	revoked, err := s.opts.Store.Revoked(ctx, "", time.Now())
	if err != nil {
		return nil, err
	}
	suspensions, err := s.opts.Store.Suspensions(ctx)
	if err != nil {
		return nil, err
	}
	list := newList(generation, revoked, suspensions)
	// A new List wakes every stream, and each then logs in again. One slow poll must not cause that.
	if old != nil && !list.needsEnding && list.equal(old) {
		return old, nil
	}
	return list, nil
}

// AwaitRevoked waits until a lease is revoked. It returns false if ctx ends first.
func (s *Service) AwaitRevoked(ctx context.Context, leaseID string) bool {
	for {
		list := s.Latest()
		if list.IsRevoked(leaseID) {
			return true
		}
		select {
		case <-ctx.Done():
			return false
		case <-list.Replaced():
		}
	}
}
