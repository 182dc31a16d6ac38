package audit

import (
	"sync"
	"time"

	"github.com/credbroker/credbroker/internal/limit"
)

const (
	floodRate = 5 // lines a second
	// The bursts, as the time that they take to refill.
	strangerBurst = 10 * time.Second
	callerBurst   = 100 * time.Second

	sumEvery = 5 * time.Second
	maxSums  = 100 // callers that are told apart in one period
)

// flood counts the refusals and failures that got no line of their own.
type flood struct {
	// Each caller has an allowance for each reason, so that no flood hides another.
	strangers, callers *limit.Table[sumKey]

	mu   sync.Mutex
	sums map[sumKey]int
}

type sumKey struct{ verdict, reason, issuer, caller string }

func newFlood() flood {
	return flood{
		strangers: limit.NewTable[sumKey](floodRate, strangerBurst), callers: limit.NewTable[sumKey](floodRate, callerBurst),
		sums: map[sumKey]int{},
	}
}

// WriteOrSum records a call that was refused or has failed. Past a rate it only counts, and a
// later line gives the sum, so that nobody can fill the disk with such calls.
func (l *Log) WriteOrSum(e Entry) error {
	if l.flood.admit(e) {
		return l.Write(e)
	}
	return l.Err()
}

func (f *flood) admit(e Entry) bool {
	key, allowance := sumKey{e.Verdict, e.Reason, e.Issuer, e.Caller}, f.callers
	if e.Caller == "" {
		allowance = f.strangers
	}
	if _, ok := allowance.Take(key, 0); ok {
		return true
	}
	f.mu.Lock()
	defer f.mu.Unlock()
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
