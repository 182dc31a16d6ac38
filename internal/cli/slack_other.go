//go:build !linux

package cli

// RelaxTimers does something only on Linux.
func RelaxTimers() {}
