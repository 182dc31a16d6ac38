package audit

import (
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	floodRate  = 5 // lines a second
	floodBurst = 50
	sumEvery   = 5 * time.Second
	maxSums    = 100 // callers that are told apart in one period
)

// flood counts the refusals that got no line of their own.
type flood struct {
	mu sync.Mutex
	// One for each reason, so that one kind of flood hides no other kind.
	limiters map[string]*rate.Limiter
	sums     map[sumKey]int
}

type sumKey struct{ verdict, reason, issuer, caller string }

func newFlood() flood {
	return flood{limiters: map[string]*rate.Limiter{}, sums: map[sumKey]int{}}
}

// WriteOrSum records a refusal that costs its sender nothing, such as a failed
// login. Past a rate it only counts, and a later line gives the sum.
func (l *Log) WriteOrSum(e Entry) {
	if l.flood.admit(e) {
		_ = l.Write(e) // A refusal stands either way, and the log counts its gaps.
	}
}

func (f *flood) admit(e Entry) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.limiters[e.Reason] == nil {
		f.limiters[e.Reason] = rate.NewLimiter(floodRate, floodBurst)
	}
	if f.limiters[e.Reason].Allow() {
		return true
	}
	key := sumKey{e.Verdict, e.Reason, e.Issuer, e.Caller}
	if f.sums[key] == 0 && len(f.sums) >= maxSums {
		key.issuer, key.caller = "", ""
	}
	f.sums[key]++
	return false
}

func (l *Log) enqueueSums() {
	l.flood.mu.Lock()
	defer l.flood.mu.Unlock()
	for key, count := range l.flood.sums {
		_, _ = l.enqueue(Entry{
			Action: "Summary", Verdict: key.verdict, Reason: key.reason,
			Issuer: key.issuer, Caller: key.caller, Count: count,
		})
	}
	clear(l.flood.sums)
}
