//go:build !linux

package child

import "os/exec"

// Only Linux can tell a process that its parent has died.
func endWithParent(*exec.Cmd) {}
