package limit

import (
	"context"
	"time"

	"github.com/maypok86/otter/v2"
)

// A Cache is what we use of an otter.Cache, which holds a bounded number of entries.
//
// Give a field this type, and not otter's. The compiler builds all of otter's generic code again in each package
// that can see such a field through its imports, and that takes seconds each time. For the same reason, an exported
// function that makes one must not be inlined.
type Cache[K comparable, V any] interface {
	Get(ctx context.Context, key K, loader otter.Loader[K, V]) (V, error)
	GetIfPresent(key K) (V, bool)
	GetEntryQuietly(key K) (otter.Entry[K, V], bool)
	Set(key K, value V) (V, bool)
	SetIfAbsent(key K, value V) (V, bool)
	SetExpiresAfter(key K, after time.Duration)
	ComputeIfAbsent(key K, compute func() (value V, cancel bool)) (V, bool)
	Invalidate(key K) (V, bool)
	EstimatedSize() int
	StopAllGoroutines() bool
}
