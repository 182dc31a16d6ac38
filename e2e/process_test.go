//go:build e2e

// Package e2e runs the built binaries against real programs. Use 'make e2e'.
package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/freeport"
)

// A world is one test's files and processes.
type world struct {
	*Rig
	t *testing.T
	// env is all that its processes get: nothing of this machine's leaks in.
	env []string
}

func newWorld(t *testing.T) *world {
	t.Helper()
	bin, err := filepath.Abs("../bin")
	if err != nil || os.Getenv("E2E_PEERS") == "" {
		t.Fatal("run these tests with 'make e2e', which builds the binaries and installs the peers")
	}
	w := &world{Rig: New(t), t: t}
	w.env = []string{
		"PATH=" + bin + ":" + os.Getenv("E2E_PEERS") + ":/usr/bin:/bin", "HOME=" + w.Dir,
		"AWS_EC2_METADATA_DISABLED=true", "AWS_PAGER=", "CREDBROKER_CA_FILE=" + w.Path("ca.crt"),
	}
	return w
}

// command runs through env(1), which finds the program on the world's PATH and
// then becomes it. Words like NAME=VALUE may come first; they stay out of the arguments.
func (w *world) command(words ...string) *exec.Cmd {
	env := w.env
	for strings.Contains(words[0], "=") {
		env, words = append(env[:len(env):len(env)], words[0]), words[1:]
	}
	cmd := exec.Command("/usr/bin/env", words...)
	cmd.Env, cmd.Dir, cmd.WaitDelay = env, w.Dir, time.Second
	return cmd
}

// try runs a command to its end, and returns stdout, or all output if it failed.
func (w *world) try(words ...string) (string, error) {
	var stderr strings.Builder
	cmd := w.command(words...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return string(out) + stderr.String(), err
	}
	return string(out), nil
}

func (w *world) run(words ...string) string {
	w.t.Helper()
	out, err := w.try(words...)
	if err != nil {
		w.t.Fatalf("%q: %v\n%s", words, err, out)
	}
	return out
}

func (w *world) fails(words ...string) string {
	w.t.Helper()
	out, err := w.try(words...)
	if err == nil {
		w.t.Fatalf("%q succeeded:\n%s", words, out)
	}
	return out
}

// A process runs until it is stopped, or the test ends.
type process struct {
	*exec.Cmd
	out  *Sink
	wait func() error
}

func (w *world) start(words ...string) *process {
	w.t.Helper()
	return w.launch(w.command(words...))
}

func (w *world) launch(cmd *exec.Cmd) *process {
	w.t.Helper()
	p := &process{Cmd: cmd, out: &Sink{}, wait: sync.OnceValue(cmd.Wait)}
	if p.Stderr = p.out; p.Stdout == nil {
		p.Stdout = p.out
	}
	w.Must(p.Start())
	w.t.Cleanup(func() {
		_ = p.stop(syscall.SIGKILL)
		if text := p.out.String(); w.t.Failed() {
			w.t.Logf("%q said:\n%s", cmd.Args[1:], text[max(0, len(text)-3000):])
		}
	})
	return p
}

func (p *process) stop(signal os.Signal) error {
	_ = p.Process.Signal(signal) // It may have ended.
	return p.wait()
}

// await waits for a pattern in a process's output, and returns its last group.
func (w *world) await(p *process, pattern string) string {
	w.t.Helper()
	var match []string
	w.eventually("the output "+pattern, func() bool {
		match = regexp.MustCompile(pattern).FindStringSubmatch(p.out.String())
		return match != nil
	})
	return match[len(match)-1]
}

func (w *world) eventually(what string, holds func() bool) {
	w.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// freeAddr is for a process that must come back on the same port.
func (w *world) freeAddr() string { return freeport.Addr(w.t) }

func (w *world) auditLog() string {
	text, err := os.ReadFile(w.Path("audit.log"))
	w.Must(err)
	return string(text)
}

// as returns the variable that makes a client a subject.
func (w *world) as(subject string) string {
	return "CREDBROKER_TOKEN_FILE=" + w.Write("token-"+strings.ReplaceAll(subject, ":", "-"), w.Issuer.Token(subject, time.Hour))
}

// brokerCommand is the command line of a broker on addr.
func (w *world) brokerCommand(addr string, flags ...string) *exec.Cmd {
	return w.command(append([]string{
		"credbroker", "serve", "--config", "config", "--secrets-dir", "secrets", "--tls-cert", "tls.crt", "--tls-key", "tls.key",
		"--listen", addr, "--metrics-listen", "127.0.0.1:0", "--audit-log", "audit.log",
	}, flags...)...)
}

// serve starts a broker, and points the world's clients at it.
func (w *world) serve(flags ...string) (p *process, addr string) {
	w.t.Helper()
	p = w.launch(w.brokerCommand("127.0.0.1:0", flags...))
	addr = w.await(p, `msg=serving .*addr=(\S+)`)
	w.env = append(w.env, "CREDBROKER_ADDR="+addr)
	return p, addr
}
