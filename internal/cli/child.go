package cli

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
)

// RunChild runs a command on this process's standard streams, forwards signals
// to it, and returns its status as an Exit.
func RunChild(child *exec.Cmd, forward ...os.Signal) error {
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
	signals := make(chan os.Signal, len(forward))
	signal.Notify(signals, forward...)
	defer signal.Stop(signals)
	if err := child.Start(); err != nil {
		return fmt.Errorf("starting the command: %w", err)
	}
	done := make(chan error)
	go func() { done <- child.Wait() }()
	for {
		select {
		case s := <-signals:
			_ = child.Process.Signal(s) // It may have ended already.
		case err := <-done:
			exit, ok := errors.AsType[*exec.ExitError](err)
			if !ok {
				return err
			}
			if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
				return Exit{Status: 128 + int(status.Signal())}
			}
			return Exit{Status: exit.ExitCode()}
		}
	}
}
