// Package retry is the one way in which the programs pause between tries.
package retry

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// A Backoff gives pauses that double, up to a limit. Each is varied by up to a fifth, so that
// clients that failed together do not try again together. It is for one goroutine.
type Backoff struct{ pauses backoff.ExponentialBackOff }

// NewBackoff returns one whose first pause is about first.
func NewBackoff(first, longest time.Duration) *Backoff {
	return &Backoff{backoff.ExponentialBackOff{
		InitialInterval: first, MaxInterval: longest, Multiplier: 2, RandomizationFactor: 0.2,
	}}
}

// Next returns the next pause.
func (b *Backoff) Next() time.Duration { return b.pauses.NextBackOff() }

// Wait sleeps for the next pause. It returns false if ctx ends first.
func (b *Backoff) Wait(ctx context.Context) bool { return Sleep(ctx, b.Next()) }

// Reset starts again from the first pause. Call it after a success.
func (b *Backoff) Reset() { b.pauses.Reset() }

// Sleep reports whether the time passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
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

// Every calls do after each pause of d, until ctx ends.
func Every(ctx context.Context, d time.Duration, do func()) {
	for Sleep(ctx, d) {
		do()
	}
}
