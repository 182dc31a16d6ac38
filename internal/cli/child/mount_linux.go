package child

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// remountEvery is how soon a mount is back after the host has replaced its target, which removes it.
const remountEvery = 250 * time.Millisecond

// CanMount reports whether RunWithMounts may work.
func CanMount() bool { return os.Geteuid() == 0 }

// RunWithMounts is Run in a mount namespace of the command's own. The rest of this process stays outside it.
func RunWithMounts(cmd *exec.Cmd, signals <-chan os.Signal, mounts []Mount) error {
	result := make(chan error)
	go func() {
		// Only this thread enters the namespace. It stays locked, and so ends with the goroutine.
		runtime.LockOSThread()
		if err := enterNamespace(mounts); err != nil {
			result <- err
			return
		}
		ticker := time.NewTicker(remountEvery)
		defer ticker.Stop()
		result <- run(cmd, signals, ticker.C, func() {
			for _, m := range mounts {
				_ = m.ensure() // The target may be missing for a moment. The next tick tries again.
			}
		})
	}()
	return <-result
}

func enterNamespace(mounts []Mount) error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("making a mount namespace for the command: %w; the agent needs the capability SYS_ADMIN", err)
	}
	// The host's later mounts show in the namespace, and none of the namespace's shows on the host.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("keeping the command's mounts from the host: %w", err)
	}
	for _, m := range mounts {
		if err := m.ensure(); err != nil {
			return fmt.Errorf("mounting %s at %s for the command: %w", m.Source, m.Target, err)
		}
	}
	return nil
}

// ensure makes the mount, unless it is there.
func (m Mount) ensure() error {
	source, err := os.Stat(m.Source)
	if err != nil {
		return err
	}
	if target, err := os.Stat(m.Target); err == nil && os.SameFile(source, target) {
		return nil
	}
	return unix.Mount(m.Source, m.Target, "", unix.MS_BIND, "")
}
