// Package limit keeps a rate limit for each of many keys, in bounded memory, and names the bounded cache for that.
package limit

import (
	"time"

	"github.com/maypok86/otter/v2"
	"golang.org/x/time/rate"
)

const maxKeys = 200_000

// A Table is a token bucket for each key.
type Table[K comparable] struct {
	rate    rate.Limit
	burst   int
	buckets Cache[K, *rate.Limiter]
}

// NewTable allows each key perSecond events a second, and a burst of so many
// seconds' worth. A rate of zero is no limit.
func NewTable[K comparable](perSecond float64, burst time.Duration) *Table[K] {
	return &Table[K]{
		rate: rate.Limit(perSecond), burst: int(min(max(perSecond*burst.Seconds(), 1), 1e9)),
		buckets: otter.Must(&otter.Options[K, *rate.Limiter]{MaximumSize: maxKeys}),
	}
}

// Take returns how long key must wait for its turn. If that is more than
// timeout, ok is false and the turn is not taken.
func (t *Table[K]) Take(key K, timeout time.Duration) (wait time.Duration, ok bool) {
	if t.rate == 0 {
		return 0, true
	}
	bucket, _ := t.buckets.ComputeIfAbsent(key,
		func() (*rate.Limiter, bool) { return rate.NewLimiter(t.rate, t.burst), false })
	now := time.Now()
	if bucket.AllowN(now, 1) {
		return 0, true
	}
	// Cancelling a reservation does not always give its token back, so look first.
	wait = time.Duration((1 - bucket.TokensAt(now)) / float64(t.rate) * float64(time.Second))
	if timeout == 0 || wait > timeout {
		return max(wait, time.Millisecond), false
	}
	return bucket.ReserveN(now, 1).DelayFrom(now), true
}
