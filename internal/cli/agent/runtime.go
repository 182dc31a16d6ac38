package agent

import (
	"os"
	"runtime"
	"runtime/debug"
)

// gcPercent lets a heap of a few MiB grow to 12 MiB between collections, which keeps a busy agent of one tenant
// within the 32 MiB that its pod requests. The memory limit holds a larger heap back.
const gcPercent = 300

// tuneRuntime suits Go's runtime to an agent, unless the operator has set its variables.
//
// A call passes through five goroutines in turn. With one thread they follow each other, and with more each
// wakes another thread, which costs more than its work. One thread relays thousands of calls a second.
func tuneRuntime() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
}
