package credbroker

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/credbroker/credbroker/internal/retry"
)

const (
	// minHeadroom is how much the heap may always grow between two collections.
	minHeadroom = 14 << 20
	// A heap that is well below smallSize may grow by smallHeadroom.
	smallHeadroom = 20 << 20
	smallSize     = 64 << 20
	// A heap may grow by largeFactor times what it exceeds largeSize by, which is above what 10,000 tenants and their
	// sessions take. Each collection marks all their documents, so it must be rare. The memory limit bounds that growth.
	largeSize   = 96 << 20
	largeFactor = 3
	// runtimeMinHeap, times the GC percentage, is the smallest heap that the runtime collects.
	runtimeMinHeap = 4 << 20

	paceInterval = 100 * time.Millisecond
)

// paceCollector keeps adjusting how far the heap may grow between collections, until ctx ends. Go's default
// would collect a small heap a hundred times a second, and would let one of medium size double.
// It does nothing if the operator has set GOGC.
func paceCollector(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	current := 0
	adjust := func() {
		metrics.Read(live)
		size := max(int64(live[0].Value.Uint64()), runtimeMinHeap) //nolint:gosec // No heap is that large.
		headroom := max(minHeadroom, largeFactor*(size-largeSize), min(smallHeadroom, smallSize-size))
		percent := int(100 * headroom / size)
		// Setting the percentage stops the world, so a change of under a tenth is skipped.
		if percent < current*9/10 || percent > current*11/10 {
			debug.SetGCPercent(percent)
			current = percent
		}
	}
	adjust()
	retry.Every(ctx, paceInterval, adjust)
}
