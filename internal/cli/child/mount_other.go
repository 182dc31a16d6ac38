//go:build !linux

package child

import (
	"errors"
	"os"
	"os/exec"
)

// CanMount reports whether RunWithMounts may work.
func CanMount() bool { return false }

// RunWithMounts needs Linux.
func RunWithMounts(*exec.Cmd, <-chan os.Signal, []Mount) error {
	return errors.New("only Linux can give a command mounts of its own")
}
