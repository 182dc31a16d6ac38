package child

import (
	"cmp"
	"os/exec"
	"syscall"
)

// endWithParent stops the command if this process is killed, and can serve it no longer.
func endWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	cmd.SysProcAttr.Pdeathsig = syscall.SIGTERM
}
