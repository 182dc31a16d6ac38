package memlimit

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// Enforce has the collector work harder as the program nears its limit, so that garbage
// does not double what the budget allows. It runs until ctx ends. An operator's GOMEMLIMIT comes first.
func (l *Limit) Enforce(ctx context.Context) {
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	limit, known := l.Bytes()
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	for {
		metrics.Read(live)
		inUse := int64(live[0].Value.Uint64() + live[1].Value.Uint64()) //nolint:gosec // No heap is that large.
		// The rest of the limit is for the program's code, and for what the runtime does not count.
		// Many documents may need more than that. The collector then gets room, or it would never rest.
		goal := max(limit*5/8, inUse*5/4)
		if known {
			goal = min(goal, limit*9/10)
		}
		debug.SetMemoryLimit(goal)
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
	}
}
