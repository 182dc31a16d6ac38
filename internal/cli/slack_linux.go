package cli

import (
	"syscall"
	"time"
)

// timerSlack is how late the kernel may wake a sleeping thread. Its default is 50 µs.
const timerSlack = time.Millisecond

// RelaxTimers lets the kernel wake this process's threads a little late, as systemd's TimerSlackNSec does.
//
// While Go's runtime has work, its monitor thread takes naps of 20 µs, and its scheduler naps of 3 µs. In a virtual
// machine each wake-up is costly, and together they take a tenth of a relayed call's processor time. Nothing here
// needs a timer that exact. A child process would inherit the setting, so a program that runs a command leaves it.
func RelaxTimers() {
	// It fails in a build with cgo, which then runs as any Go program does.
	_, _, _ = syscall.AllThreadsSyscall(syscall.SYS_PRCTL, syscall.PR_SET_TIMERSLACK, uintptr(timerSlack), 0)
}
