package agent

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"github.com/credbroker/credbroker/client"
)

// A feed holds the latest of one stream from the broker.
type feed struct{ latest atomic.Pointer[supply] }

type supply struct {
	credential *client.Credential
	err        error
	// refused says that there is no point in waiting for a credential.
	refused bool
	// replaced is closed when there is a newer supply. It is nil in the last one.
	replaced chan struct{}
}

func (f *feed) set(s *supply) { close(f.latest.Swap(s).replaced) }

// feed returns a target's feed, and starts one if none is running.
func (a *Agent) feed(t target) *feed {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.feeds[t] == nil {
		f := &feed{}
		f.latest.Store(&supply{replaced: make(chan struct{})})
		a.feeds[t] = f
		a.background.Go(func() { a.follow(t, f) })
	}
	return a.feeds[t]
}

// follow keeps a feed going for as long as the caller has the right to it.
func (a *Agent) follow(t target, f *feed) {
	err := a.watch(t, f)
	for pause := firstRetry; a.ctx.Err() == nil && classify(err).class == passing; pause = min(2*pause, lastRetry) {
		f.set(&supply{err: err, refused: true, replaced: make(chan struct{})})
		a.rest(pause)
		err = a.watch(t, f)
	}
	// The next request starts a new feed, and so gets a new decision.
	a.mu.Lock()
	delete(a.feeds, t)
	a.mu.Unlock()
	f.set(&supply{err: err, refused: true})
}

// watch passes credentials on until the broker refuses, and returns why.
func (a *Agent) watch(t target, f *feed) error {
	logger := a.Logger.With("credential", t.name, "endpoint", t.endpoint)
	for credential, err := range a.broker.Watch(a.ctx, t.name, t.endpoint) {
		last := f.latest.Load()
		switch {
		case err == nil:
			if last.credential == nil || last.err != nil || last.credential.LeaseID != credential.LeaseID {
				logger.Info("holding a credential", "lease", credential.LeaseID, "expires", credential.ExpiresAt, "request_id", credential.RequestID)
			}
			f.set(&supply{credential: credential, replaced: make(chan struct{})})
			a.markReady()
		case errors.Is(err, client.ErrTemporary):
			if last.err == nil {
				logger.Warn("the broker is not renewing; what is still valid is served", "error", err)
			}
			f.set(&supply{credential: last.credential, err: err, replaced: make(chan struct{})})
		case errors.Is(err, client.ErrRevoked):
			logger.Warn("the credential is revoked, and dropped")
			f.set(&supply{err: err, replaced: make(chan struct{})})
		default:
			if !last.refused {
				logger.Warn("the broker refuses; the credential is dropped", "error", err)
			}
			return err
		}
	}
	return errNotYet
}

// get returns a valid credential, or waits for one.
func (f *feed) get(ctx context.Context) (*client.Credential, error) {
	for {
		s := f.latest.Load()
		if s.credential.Valid() {
			return s.credential, nil
		} else if s.refused {
			return nil, s.err
		}
		select {
		case <-s.replaced:
		case <-ctx.Done():
			return nil, cmp.Or(s.err, errNotYet)
		}
	}
}

func (a *Agent) count(matches func(*supply) bool) (n float64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, f := range a.feeds {
		if matches(f.latest.Load()) {
			n++
		}
	}
	return n
}
