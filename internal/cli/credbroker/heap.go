package credbroker

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	leastHeadroom = 20 << 20
	// A large heap may grow by its own size, less this. A small one may grow to this.
	thrift = 48 << 20
	// The runtime's smallest heap is this, times the percentage.
	smallHeap = 4 << 20
)

// paceCollector sets how far the heap may grow between collections. Go's default
// would collect a small heap a hundred times a second, and double one of middling size.
// An operator's GOGC comes first.
func paceCollector(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for last := 0; ; {
		metrics.Read(live)
		size := max(int64(live[0].Value.Uint64()), smallHeap) //nolint:gosec // No heap is that large.
		if percent := int(100 * max(leastHeadroom, size-thrift, thrift-size) / size); percent < last*9/10 || percent > last*11/10 {
			debug.SetGCPercent(percent)
			last = percent
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(100 * time.Millisecond):
		}
	}
}
