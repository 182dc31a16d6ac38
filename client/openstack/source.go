package openstack

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/credbroker/credbroker/client"
)

const (
	// recheck is how long a token is used without asking whether it still may be.
	recheck = time.Minute
	// failureMemory lets the calls that were waiting share one failure.
	failureMemory = time.Second
	// outagePatience bounds the wait for a broker while there is a token to fall back on.
	outagePatience = 2 * time.Second
)

// A source keeps a token fresh. While the broker is away, it goes on with one that is still valid.
type source struct {
	client              *client.Client
	reference, endpoint string

	turn chan struct{} // held by the one call that asks the broker
	held atomic.Pointer[answer]
}

// An answer is a credential, or else why there is none.
type answer struct {
	credential *client.Credential
	err        error
	until      time.Time
}

func (a *answer) valid() bool { return a != nil && a.credential.Valid() }

func (s *source) current(ctx context.Context) *answer {
	a := s.held.Load()
	if a == nil || time.Now().After(a.until) || a.err == nil && !a.valid() {
		return s.renew(ctx, a)
	}
	return a
}

// renew asks the broker, unless another call has replaced old meanwhile.
func (s *source) renew(ctx context.Context, old *answer) *answer {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return &answer{err: ctx.Err()}
	}
	if a := s.held.Load(); a != old {
		return a
	}
	limited := ctx
	if old.valid() {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, outagePatience)
		defer cancel()
	}

	credential, err := s.client.Issue(limited, s.reference, s.endpoint)
	if err == nil && credential.OpenStack == nil {
		err = fmt.Errorf("the Credential %q is not for OpenStack", credential.Name)
	}
	a := &answer{credential: credential, until: time.Now().Add(recheck)}
	switch {
	case err == nil:
	case errors.Is(err, client.ErrTemporary) && old.valid():
		a.credential = old.credential
	case ctx.Err() != nil && !errors.Is(err, client.ErrDenied): // That was this call's own trouble.
		return &answer{err: err}
	default:
		a = &answer{err: err, until: time.Now().Add(failureMemory)}
	}
	s.held.Store(a)
	return a
}
