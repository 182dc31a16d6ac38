// Package parsetest has what the tests of parsers' limits share: costly text, and a measure of memory.
package parsetest

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strconv"
	"strings"
	"sync"
)

// A Shape is text that can be made as long as is wanted. Any @ in Item becomes the item's number.
type Shape struct{ Start, Item, End string }

// Text returns as much of the shape as fits a size.
func (s Shape) Text(size int) string {
	var text strings.Builder
	text.WriteString(s.Start)
	for i := 0; ; i++ {
		item := strings.ReplaceAll(s.Item, "@", strconv.FormatInt(int64(i), 36))
		if text.Len()+len(item)+len(s.End) > size {
			return text.String() + s.End
		}
		text.WriteString(item)
	}
}

// DenseYAML has the ways to write the most nodes in the fewest bytes.
var DenseYAML = map[string]Shape{
	"flow keys":      {"{", "a,", "a}"},
	"flow items":     {"a: [", "a,", "a]"},
	"flow pairs":     {"a: [", "a: b,", "a]"},
	"flow marks":     {"a: [", "? a,", "a]"},
	"block keys":     {"", "a:\n", ""},
	"block items":    {"a:\n", "-\n", ""},
	"explicit keys":  {"", "?\n", ""},
	"nested items":   {"a:\n", "- - - - - - - -\n", ""},
	"comments":       {"a:\n", "- #\n#\n\n", ""},
	"anchors":        {"a: [", "&@ !t a: &x@ !t b,", "a]"},
	"tags":           {"%TAG ! " + strings.Repeat("t", 64) + "\n---\na: [", "!t a: !t b,", "a]"},
	"aliases":        {"a: &a b\nc: [", "*a,", "a]"},
	"documents":      {"", "---\n", "a: b"},
	"JSON numbers":   {`{"a":[`, "0,", "0]}"},
	"JSON lists":     {`{"a":[`, "[[]],", "0]}"},
	"Unicode breaks": {"", "?\u0085", ""},
}

// PeakMemory returns the most heap that a collection finds in use while work runs, above what
// was in use before. It changes settings of the whole process, so its test cannot be parallel.
func PeakMemory(work func()) int64 {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // So work waits for the collector, and adds little garbage meanwhile.
	defer debug.SetGCPercent(debug.SetGCPercent(10))
	runtime.GC()
	runtime.GC() // That empties the pools.
	w := &watcher{}
	before := liveHeap()
	w.watch()
	work()
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.done = true
	return max(w.peak, liveHeap()) - before
}

type watcher struct {
	mutex sync.Mutex
	peak  int64
	done  bool
}

// watch takes a reading after each collection.
func (w *watcher) watch() {
	runtime.AddCleanup(new([32]byte), func(w *watcher) {
		w.mutex.Lock()
		defer w.mutex.Unlock()
		if !w.done {
			w.peak = max(w.peak, liveHeap())
			w.watch()
		}
	}, w)
}

func liveHeap() int64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64()) //nolint:gosec // No heap is that large.
}
