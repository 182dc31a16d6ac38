//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// isolatedTest is the variable that names the test for which a process has namespaces of its own.
const isolatedTest = "E2E_ISOLATED_TEST"

// isolate runs body in a new process of the test binary, with network, mount and process namespaces of its own.
// The only interface there is loopback, so nothing can leave, every port is free, and no process outlives the test.
// Whatever the test does before it calls isolate is done in both processes.
func isolate(t *testing.T, body func()) {
	t.Helper()
	if os.Getenv(isolatedTest) == t.Name() {
		if err := setUpNamespaces(); err != nil {
			t.Fatal(err)
		}
		body()
		return
	}

	cmd := exec.Command(os.Args[0], "-test.v", "-test.run="+onlyTest(t.Name()))
	if deadline, ok := t.Deadline(); ok { // The child must time out first, to say where it hangs.
		cmd.Args = append(cmd.Args, fmt.Sprint("-test.timeout=", time.Until(deadline)*9/10))
	}
	cmd.Env = append(os.Environ(), isolatedTest+"="+t.Name())
	cmd.SysProcAttr = newNamespaces()
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		t.Fatalf("this test needs root, or a kernel that lets any user make namespaces: %v", err)
	}
	t.Logf("in its own namespaces:\n%s", out)
	if err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()+" ") {
		t.Fatalf("the test did not pass there: %v", err)
	}
}

// onlyTest returns the pattern that selects one test or subtest.
func onlyTest(name string) string {
	return "^" + strings.ReplaceAll(regexp.QuoteMeta(name), "/", "$/^") + "$"
}

func newNamespaces() *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID,
		Pdeathsig:  syscall.SIGKILL,
	}
	if os.Getuid() != 0 {
		attr.Cloneflags |= syscall.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	}
	return attr
}

func setUpNamespaces() error {
	if os.Getpid() != 1 { // Anywhere else, the steps below would change the machine.
		return fmt.Errorf("%s is set, but this process has no namespaces of its own: unset it", isolatedTest)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making the mounts private: %w", err)
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mounting /proc: %w", err)
	}
	if err := setUpLoopback(); err != nil {
		return fmt.Errorf("setting up loopback: %w", err)
	}
	return nil
}

// replaceHosts puts a file in the place of an isolated test's /etc/hosts.
func replaceHosts(t *testing.T, path string) {
	t.Helper()
	if os.Getenv(isolatedTest) == "" {
		t.Fatal("only an isolated test may replace /etc/hosts")
	}
	if err := unix.Mount(path, "/etc/hosts", "", unix.MS_BIND, ""); err != nil {
		t.Fatal(err)
	}
}

func setUpLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(socket) }()

	up, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	up.SetUint16(unix.IFF_UP)
	if err := unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, up); err != nil {
		return err
	}

	// On loopback, one address makes its whole /24 local.
	alias, err := unix.NewIfreq("lo:1")
	if err != nil {
		return err
	}
	if err := alias.SetInet4Addr(net.ParseIP(isolatedNetwork + "1").To4()); err != nil {
		return err
	}
	return unix.IoctlIfreq(socket, unix.SIOCSIFADDR, alias)
}
