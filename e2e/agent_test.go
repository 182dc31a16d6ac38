//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

const home = "eu-central-1"

var presets = []string{"sdk", "machine-controller", "gardener"}

func TestControllersHoldOnlyPlaceholders(t *testing.T) {
	w := newWorld(t)
	m := w.startMoto("acme", "globex")
	m.checkSignatures()
	w.serve()
	w.env = append(w.env, w.as(Subject("acme")))

	// Keys that were left in a profile must not come before the agent.
	w.Write(".aws/credentials", "[default]\naws_access_key_id = AKIALEFTOVER\naws_secret_access_key = leftover\n")
	for _, preset := range []string{"sdk", "gardener"} {
		under := []string{"credbroker-agent", "--preset", preset, "--"}
		w.run(append(under, m.cli("ec2", "describe-instances")...)...)
	}
	Contains(t, w.run(append([]string{"credbroker-agent", "--"}, m.cli("sts", "get-caller-identity")...)...), "assumed-role/acme/acme@")
	// botocore signs for the agent too, and the placeholder is worth nothing at the cloud.
	mc := []string{"credbroker-agent", "--preset", "machine-controller", "--"}
	Contains(t, w.run(append(mc, "aws", "sts", "assume-role", "--role-arn", motoRole("acme"), "--role-session-name", "any")...), "SessionToken")
	Contains(t, w.fails(append(mc, m.cli("ec2", "describe-instances")...)...), "AuthFailure")

	Contains(t, w.run(m.controller("machine-controller", "once", home, "")...), "called EC2 as ASIA")
	for _, preset := range presets {
		Contains(t, w.run(m.controller(preset, "once", home, motoRole("acme"))...), "called EC2 as ASIA")
	}

	for reason, command := range map[string][]string{
		"ENDPOINT_NOT_PAIRED": m.controller("machine-controller", "once", "eu-west-1", ""),
		"INVALID_REQUEST":     m.controller("machine-controller", "once", "eu-central-1.tenant.example", ""),
		"NOT_ALLOWED":         m.controller("machine-controller", "once", home, motoRole("globex")),
	} {
		out := w.fails(command...)
		lines := ParseAudit(t, w.auditLog())
		if last := lines[len(lines)-1]; last.Reason != reason || last.Verdict != "deny" || !strings.Contains(out, "(request id "+last.RequestID+")") {
			t.Errorf("%s\nwas audited as %+v", out, last)
		}
	}
}

// load starts a controller for each preset. The function that it returns stops
// them, and fails the test if any call has failed.
func (m *moto) load() (controllers []*process, finish func()) {
	w := m.w
	for _, preset := range presets {
		p := w.start(append([]string{w.as(Subject("acme"))}, m.controller(preset, "load", home, motoRole("acme"))...)...)
		w.await(p, "called EC2")
		controllers = append(controllers, p)
	}
	return controllers, func() {
		w.t.Helper()
		for _, p := range controllers {
			w.Must(p.stop(syscall.SIGTERM))
			w.t.Log(w.await(p, `fetched credentials \d+ times`))
		}
	}
}

func TestBrokerRestartsUnderLoad(t *testing.T) {
	w := newWorld(t)
	m := w.startMoto("acme")
	m.checkSignatures()
	broker, addr := w.serve()
	controllers, finish := m.load()
	for i, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		_ = broker.stop(signal) // A killed process has an error for a status.
		time.Sleep(2 * time.Second)
		broker = w.launch(w.brokerCommand(addr))
		for _, p := range controllers { // A new broker has new sessions.
			w.eventually("a new session", func() bool { return strings.Count(p.out.String(), "called EC2") == i+2 })
		}
	}
	finish()
}

func TestCommandAsAnotherUser(t *testing.T) {
	if os.Getuid() != 0 {
		// Only root can change users. Anyone else must get an error, and no command.
		w := newWorld(t)
		w.serve()
		Contains(t, w.fails(w.as("someone"), "credbroker-agent", "--user", "65534", "--", "id"), "needs an agent that runs as root")
		return
	}
	w := newWorld(t)
	w.serve()
	w.Must(exec.Command("chmod", "a+x", w.Dir, filepath.Dir(w.Dir)).Run())
	token := w.as("someone")
	script := `id -u; id -G; cat "$AWS_WEB_IDENTITY_TOKEN_FILE"; cat token-someone /proc/$PPID/environ`
	out := w.fails(token, "credbroker-agent", "--user", "65534:65534", "--preset", "gardener", "--", "sh", "-c", script)
	Contains(t, out, "65534\n65534\nplaceholder-", "token-someone: Permission denied", "environ: Permission denied")
	if strings.Contains(out, "can read") {
		t.Errorf("a needless warning: %s", out)
	}
	w.Must(os.Chmod(w.Path("token-someone"), 0o604)) //nolint:gosec // The mistake that is to be noticed.
	Contains(t, w.fails(token, "credbroker-agent", "--user", "nobody", "--", "false"), "can read the agent's identity token")
}
