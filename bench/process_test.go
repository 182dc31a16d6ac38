package bench

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

const placeholder = "placeholder-0123456789"

// run starts a program, which ends with the benchmark.
func run(r *Rig, env []string, program string, args ...string) (*os.Process, *Sink) {
	cmd, log := exec.Command(program, args...), &Sink{}
	cmd.Env, cmd.Stdout, cmd.Stderr = env, log, log
	r.Must(cmd.Start())
	r.TB.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return cmd.Process, log
}

// peer returns the path of a program to compare with.
func peer(r *Rig, variable string) string {
	if os.Getenv(variable) == "" {
		r.TB.Fatal("run this with 'make bench', which installs nginx and Vault, and sets " + variable)
	}
	return os.Getenv(variable)
}

// start runs a program, and returns its address once its log has the given text.
func start(r *Rig, ready string, env []string, program string, args ...string) (string, *os.Process) {
	process, log := run(r, env, program, args...)
	for range 6000 {
		if addr := regexp.MustCompile(`(?:msg=serving .*addr=|Api Address: )(\S+)`).FindStringSubmatch(log.String()); addr != nil && strings.Contains(log.String(), ready) {
			return addr[1], process
		}
		time.Sleep(10 * time.Millisecond)
	}
	r.TB.Fatal(log)
	return "", nil
}

// noRateLimit has the limits checked, and never reached.
var noRateLimit = []string{"--caller-rate", "1000000", "--tenant-rate", "1000000"}

func startBroker(r *Rig, env []string, flags ...string) (string, *os.Process) {
	return start(r, "msg=serving", env, "../bin/credbroker", append([]string{
		"serve", "--config", r.Path("config"), "--secrets-dir", r.Path("secrets"), "--data-dir", r.Path("data"),
		"--tls-cert", r.Path("tls.crt"), "--tls-key", r.Path("tls.key"), "--audit-log", r.Path("audit.log"),
		"--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0",
	}, flags...)...)
}

// startAgent returns the agent's URL.
func startAgent(r *Rig, broker, ready string, flags ...string) (string, *os.Process) {
	addr, process := start(r, ready, []string{"CREDBROKER_PLACEHOLDER=" + placeholder, "SSL_CERT_FILE=" + r.Path("ca.crt")}, "../bin/credbroker-agent", append(flags,
		"--listen", "127.0.0.1:0", "--addr", broker, "--ca-file", r.Path("ca.crt"), "--token-file", r.Write("token", r.Issuer.Token(Subject("acme"), time.Hour)))...)
	return "http://" + addr, process
}

func listen(r *Rig) net.Listener {
	listener, err := new(net.ListenConfig).Listen(r.TB.Context(), "tcp", "127.0.0.1:0")
	r.Must(err)
	return listener
}

func freeAddress(r *Rig) string {
	listener := listen(r)
	r.Must(listener.Close())
	return listener.Addr().String()
}

// memoryMiB takes VmRSS for what is resident now, and VmHWM for its peak. It needs Linux.
func memoryMiB(r *Rig, process *os.Process, field string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.Pid))
	r.Must(err)
	peak, err := strconv.ParseFloat(string(regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	r.Must(err)
	return peak / 1024
}

// cpuMicros is the user and system time that a process has had.
func cpuMicros(r *Rig, pid int) (sum float64) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	r.Must(err)
	for _, field := range strings.Fields(string(stat[bytes.LastIndexByte(stat, ')'):]))[12:14] {
		ticks, err := strconv.ParseFloat(field, 64)
		r.Must(err)
		sum += ticks * 10_000
	}
	return sum
}
