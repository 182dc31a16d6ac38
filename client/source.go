package client

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

const (
	// recheck is how long a Source goes without asking whether it still may.
	recheck = time.Minute
	// failureMemory lets the calls that were waiting share one failure.
	failureMemory = time.Second
	// outageTimeout bounds the wait for a broker while there is a credential to fall back on.
	outageTimeout = 2 * time.Second
)

// Source returns a Source for one reference and endpoint.
func (c *Client) Source(reference, endpoint string) *Source {
	return &Source{client: c, reference: reference, endpoint: endpoint, turn: make(chan struct{}, 1)}
}

// A Source answers from memory, and asks the broker once a minute, or once a second
// after a failure. While the broker is unavailable, it returns what is still valid,
// and never anything expired.
type Source struct {
	client              *Client
	reference, endpoint string

	turn chan struct{} // held by the one call that asks the broker
	held atomic.Pointer[held]
}

// held is the last answer: a credential, or else why there is none.
type held struct {
	credential *Credential
	err        error
	until      time.Time
}

func (h *held) valid() bool { return h != nil && h.credential.Valid() }

func (h *held) fresh() bool {
	return h != nil && time.Now().Before(h.until) && (h.err != nil || h.valid())
}

// Get returns a credential. It is safe for concurrent use.
func (p *Source) Get(ctx context.Context) (*Credential, error) {
	h := p.held.Load()
	// While another call asks the broker, a credential that is still valid will do.
	canSkipWait := len(p.turn) > 0 && h.valid()
	if !h.fresh() && !canSkipWait {
		h = p.renew(ctx, h)
	}
	return h.credential, h.err
}

// Refresh is Get for when the cloud has rejected a credential: it asks the broker at once.
// Calls that wait together share the answer, which may be the same credential.
func (p *Source) Refresh(ctx context.Context) (*Credential, error) {
	h := p.renew(ctx, p.held.Load())
	return h.credential, h.err
}

// renew asks the broker, unless another call has replaced seen meanwhile.
func (p *Source) renew(ctx context.Context, seen *held) *held {
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return &held{err: newError(ctx.Err())}
	}
	old := p.held.Load()
	if old != seen && old.fresh() {
		return old
	}
	limited := ctx
	if old.valid() {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, outageTimeout)
		defer cancel()
	}

	credential, err := p.client.Issue(limited, p.reference, p.endpoint)
	h := &held{credential: credential, until: time.Now().Add(recheck)}
	switch {
	case err == nil:
	case errors.Is(err, ErrTemporary) && old.valid():
		h.credential = old.credential
	case ctx.Err() != nil && !errors.Is(err, ErrDenied): // Only this call's context ended, so keep nothing.
		return &held{err: err}
	default:
		h = &held{err: err, until: time.Now().Add(failureMemory)}
	}
	p.held.Store(h)
	return h
}
