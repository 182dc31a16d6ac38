package bench

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"

	. "github.com/credbroker/credbroker/internal/brokertest"
)

const placeholder = "placeholder-0123456789"

// start runs a built binary, and returns its address once its log has the given text.
func start(r *Rig, ready string, env []string, program string, args ...string) (string, *os.Process) {
	cmd, log := exec.Command("../bin/"+program, args...), &Sink{}
	cmd.Env, cmd.Stderr = env, log
	r.Must(cmd.Start())
	r.TB.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	for range 6000 {
		if addr := regexp.MustCompile(`msg=serving .*addr=(\S+)`).FindStringSubmatch(log.String()); addr != nil && strings.Contains(log.String(), ready) {
			return addr[1], cmd.Process
		}
		time.Sleep(10 * time.Millisecond)
	}
	r.TB.Fatal(log)
	return "", nil
}

func startBroker(r *Rig, env ...string) (string, *os.Process) {
	return start(r, "msg=serving", env, "credbroker", "serve", "--config", r.Path("config"), "--secrets-dir", r.Path("secrets"), "--data-dir", r.Path("data"),
		"--tls-cert", r.Path("tls.crt"), "--tls-key", r.Path("tls.key"), "--audit-log", r.Path("audit.log"),
		"--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0", "--caller-rate", "1000000")
}

// startAgent returns the agent's URL.
func startAgent(r *Rig, broker, ready string, flags ...string) (string, *os.Process) {
	addr, process := start(r, ready, []string{"CREDBROKER_PLACEHOLDER=" + placeholder, "SSL_CERT_FILE=" + r.Path("ca.crt")}, "credbroker-agent", append(flags,
		"--listen", "127.0.0.1:0", "--addr", broker, "--ca-file", r.Path("ca.crt"), "--token-file", r.Write("token", r.Issuer.Token(Subject("acme"), time.Hour)))...)
	return "http://" + addr, process
}

func peakMiB(r *Rig, process *os.Process) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.Pid))
	r.Must(err)
	peak, err := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	r.Must(err)
	return peak / 1024
}
