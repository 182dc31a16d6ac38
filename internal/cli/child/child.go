// Package child runs a command in the place of the program that starts it.
package child

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/credbroker/credbroker/internal/cli"
)

// A Mount shows a command the file Source in the place of the file Target.
type Mount struct{ Source, Target string }

// Run runs a command on this process's standard streams, forwards signals to it,
// and returns its status as a cli.Exit, in the way of a shell.
func Run(cmd *exec.Cmd, signals <-chan os.Signal) error { return run(cmd, signals, nil, nil) }

// run is Run, and calls upkeep at each tick, on the thread that has started the command.
func run(cmd *exec.Cmd, signals <-chan os.Signal, ticks <-chan time.Time, upkeep func()) error {
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	runtime.LockOSThread() // On Linux the command gets its parent-death signal when the starting thread ends.
	defer runtime.UnlockOSThread()
	endWithParent(cmd)
	if err := cmd.Start(); err != nil {
		status := 126
		if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
			status = 127
		}
		return cli.Exit{Status: status, Err: fmt.Errorf("starting the command: %w", err)}
	}
	done := make(chan error)
	go func() { done <- cmd.Wait() }()
	for {
		select {
		case s := <-signals:
			if !fromKeyboard(s) {
				_ = cmd.Process.Signal(s) // It may have ended already.
			}
		case <-ticks:
			upkeep()
		case err := <-done:
			exit, ok := errors.AsType[*exec.ExitError](err)
			if !ok {
				return err
			}
			if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
				return cli.Exit{Status: 128 + int(status.Signal())}
			}
			return cli.Exit{Status: exit.ExitCode()}
		}
	}
}

// fromKeyboard reports whether a terminal will have sent the signal to the
// command too. Many programs take a second Ctrl-C as "stop at once".
func fromKeyboard(s os.Signal) bool {
	foreground, err := unix.IoctlGetInt(unix.Stdin, unix.TIOCGPGRP)
	return (s == syscall.SIGINT || s == syscall.SIGQUIT) && err == nil && foreground == unix.Getpgrp()
}
