// Package feed keeps short-lived credentials in memory. For each, it follows a stream on which the broker
// sends renewals and revocations, so that a controller's request seldom has to wait.
package feed

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/retry"
)

const (
	firstRetry   = 500 * time.Millisecond
	longestRetry = 8 * time.Second
)

// A Target is what one stream is for: a Credential's name, and one of its endpoints.
type Target struct{ Name, Endpoint string }

// Feeds holds a feed for each Target that has been asked for.
type Feeds struct {
	ctx          context.Context //nolint:containedctx // Feeds outlive the requests that start them.
	broker       *client.Client
	logger       *slog.Logger
	onCredential func()
	running      sync.WaitGroup

	mu    sync.Mutex
	feeds map[Target]*feed
}

// New returns Feeds that run until ctx ends. They call onCredential whenever a credential has arrived.
func New(ctx context.Context, broker *client.Client, logger *slog.Logger, onCredential func()) *Feeds {
	return &Feeds{ctx: ctx, broker: broker, logger: logger, onCredential: onCredential, feeds: map[Target]*feed{}}
}

// Wait returns when all feeds have stopped.
func (all *Feeds) Wait() { all.running.Wait() }

// Prefetch starts to fetch a credential that nobody has asked for yet.
func (all *Feeds) Prefetch(target Target) { all.feedFor(target) }

// Get returns a valid credential. If there is none yet, it waits until one comes, the broker refuses or ctx ends.
func (all *Feeds) Get(ctx context.Context, target Target) (*client.Credential, error) {
	f := all.feedFor(target)
	for {
		s := f.latest.Load()
		if s.credential.Valid() {
			return s.credential, nil
		}
		if s.refused {
			return nil, s.err
		}
		select {
		case <-s.replaced:
		case <-ctx.Done():
			return nil, cmp.Or(s.err, refusal.ErrNoCredentialYet)
		}
	}
}

// CountValid returns how many valid credentials are in memory.
func (all *Feeds) CountValid() int {
	return all.count(func(s *state) bool { return s.credential.Valid() })
}

// CountFailing returns how many credentials the broker is not renewing.
func (all *Feeds) CountFailing() int {
	return all.count(func(s *state) bool { return s.err != nil })
}

func (all *Feeds) count(matches func(*state) bool) int {
	all.mu.Lock()
	defer all.mu.Unlock()
	n := 0
	for _, f := range all.feeds {
		if matches(f.latest.Load()) {
			n++
		}
	}
	return n
}

// A feed holds the latest state of one stream.
type feed struct{ latest atomic.Pointer[state] }

type state struct {
	credential *client.Credential
	err        error
	// refused says that there is no point in waiting for a credential.
	refused bool
	// replaced is closed when there is a newer state.
	replaced chan struct{}
}

// set publishes a state, and wakes the requests that wait for one.
func (f *feed) set(s state) {
	s.replaced = make(chan struct{})
	old := f.latest.Swap(&s)
	if old != nil {
		close(old.replaced)
	}
}

// feedFor returns a target's feed, and starts one if none is running.
func (all *Feeds) feedFor(target Target) *feed {
	all.mu.Lock()
	defer all.mu.Unlock()
	if running := all.feeds[target]; running != nil {
		return running
	}
	f := &feed{}
	f.set(state{})
	all.feeds[target] = f
	all.running.Go(func() { all.follow(target, f) })
	return f
}

// follow keeps a feed going for as long as the caller has the right to it.
func (all *Feeds) follow(target Target, f *feed) {
	pauses := retry.NewBackoff(firstRetry, longestRetry)
	err := all.watch(target, f)
	for all.ctx.Err() == nil && refusal.From(err).IsTransient() {
		f.set(state{err: err, refused: true})
		pauses.Wait(all.ctx)
		err = all.watch(target, f)
	}
	// The next request starts a new feed, and so gets a new decision.
	all.mu.Lock()
	delete(all.feeds, target)
	all.mu.Unlock()
	f.set(state{err: err, refused: true})
}

// watch publishes a stream's credentials until the broker refuses, and returns why.
func (all *Feeds) watch(target Target, f *feed) error {
	logger := all.logger.With("credential", target.Name, "endpoint", target.Endpoint)
	for credential, err := range all.broker.Watch(all.ctx, target.Name, target.Endpoint) {
		last := f.latest.Load()
		switch {
		case err == nil:
			if last.credential == nil || last.err != nil || last.credential.LeaseID != credential.LeaseID {
				logger.Info("holding a credential",
					"lease", credential.LeaseID, "expires", credential.ExpiresAt, "request_id", credential.RequestID)
			}
			f.set(state{credential: credential})
			all.onCredential()
		case errors.Is(err, client.ErrTemporary):
			if last.err == nil {
				logger.Warn("the broker is not renewing the credential; it is served until it expires", "error", err)
			}
			f.set(state{credential: last.credential, err: err})
		case errors.Is(err, client.ErrRevoked):
			logger.Warn("the credential is revoked, and dropped")
			f.set(state{err: err})
		default:
			if !last.refused {
				logger.Warn("the broker refuses; the credential is dropped", "error", err)
			}
			return err
		}
	}
	return refusal.ErrNoCredentialYet
}
