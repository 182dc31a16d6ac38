package audit

import (
	"sync"
	"time"

	"github.com/credbroker/credbroker/internal/limit"
)

const (
	floodRate = 5 // lines a second
	// A burst is given as the time that it takes to refill at that rate.
	anonymousBurst = 10 * time.Second
	callerBurst    = 100 * time.Second

	sumEvery = 5 * time.Second
	maxSums  = 100 // Past this many summaries in a period, further callers are counted together.
)

// flood counts the refusals and failures that got no line of their own.
type flood struct {
	// Each caller has an allowance for each reason, so that no flood hides another.
	anonymous, callers *limit.Table[sumKey]

	mu   sync.Mutex
	sums map[sumKey]int
}

type sumKey struct{ verdict, reason, issuer, caller string }

func newFlood() flood {
	return flood{
		anonymous: limit.NewTable[sumKey](floodRate, anonymousBurst),
		callers:   limit.NewTable[sumKey](floodRate, callerBurst),
		sums:      map[sumKey]int{},
	}
}

// WriteOrSum records a call that was refused or has failed. Past a rate it only counts the call, and a
// later line gives the sum, so that nobody can fill the disk with such calls.
func (l *Log) WriteOrSum(e Entry) {
	_ = l.WriteOrSumChecked(e) // A refusal stands either way, and the log counts its gaps.
}

// WriteOrSumChecked is WriteOrSum for a caller that must know if the log cannot be written.
func (l *Log) WriteOrSumChecked(e Entry) error {
	admitted := l.flood.admit(e)
	if admitted {
		return l.Write(e)
	}
	return l.Err()
}

// admit reports whether the entry may have a line of its own. If not, it counts the entry for a summary.
func (f *flood) admit(e Entry) bool {
	key := sumKey{e.Verdict, e.Reason, e.Issuer, e.Caller}
	allowance, holder := f.callers, key
	switch {
	case e.Caller == "":
		allowance = f.anonymous
	case e.UnlistedAgent: // A whole fleet of these asks over and over, so they have one allowance between them.
		holder.issuer, holder.caller = "", ""
	}
	if _, ok := allowance.Take(holder, 0); ok {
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

// enqueueSums queues a Summary line for each count, and starts the counts again.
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
