//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/credbroker/credbroker/internal/agent/tunnel"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

const (
	tokenAPI      = "https://api.cloud.test"
	tokenAPIRoot  = "the-real-token-of-acme-0123456789"
	callTokenAPI  = `curl -sS -H "Authorization: Bearer $HZ_TOKEN" ` + tokenAPI + "/v1/servers"
	rootWasGiven  = "the root was given"
	otherWasGiven = "another token was given"
)

// serveTokenAPI serves a cloud that says which token it got, at tokenAPI and at a host that is not paired.
func (r *interceptRig) serveTokenAPI() {
	r.serveAt(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		answer := otherWasGiven
		if req.Header.Get("Authorization") == "Bearer "+tokenAPIRoot {
			answer = rootWasGiven
		}
		_, _ = fmt.Fprintln(w, answer, "at", req.Host)
	}), tokenAPI, "https://other.test")
	r.setRoot("acme", map[string]string{"TOKEN": tokenAPIRoot})
	r.Configure(r.credential("acme", "endpoints: ["+tokenAPI+"/v1]", "http: {auth: bearer, env: HZ_TOKEN}"))
}

// interceptedCommand returns a command line that runs a script under the agent. Variables come first.
func (r *interceptRig) interceptedCommand(variables []string, script string, flags ...string) []string {
	agent := []string{r.as(interceptedPod), "credbroker-agent", "--intercept", "intercept", "--state-dir", "agent-state"}
	return slices.Concat(variables, agent, flags, []string{"--", "sh", "-ec", script})
}

func TestInterceptedCommand(t *testing.T) {
	intercepted(t, func(r *interceptRig) {
		r.serveTokenAPI()
		r.startBroker()
		variables := []string{"HZ_TOKEN=" + r.placeholder("acme")["TOKEN"], "OS_PASSWORD=kept", "MACHINE_ACME_TOKEN=withheld"}
		hosts, err := os.ReadFile("/etc/hosts")
		r.Must(err)

		// With no broker and no saved list, the command waits, or its placeholder would reach the cloud.
		r.stopBroker()
		r.Write("platform.crt", string(r.CA.PEM))
		command := r.start(r.interceptedCommand(variables, callTokenAPI+`
			curl -sS https://other.test/
			echo "variables: $OS_PASSWORD,$MACHINE_ACME_TOKEN,$CREDBROKER_ADDR."
			echo mounted
			until [ -e replaced ] && cmp -s platform.crt intercept/ca.crt; do sleep 0.05; done
			echo mounted again`, "--extra-ca-file", "platform.crt")...)
		r.await(command, "does not say which hosts")
		r.startBroker()
		r.await(command, "mounted")
		Contains(t, command.out.String(), rootWasGiven, otherWasGiven+" at other.test", "variables: kept,,.")
		if now, err := os.ReadFile("/etc/hosts"); err != nil || string(now) != string(hosts) {
			t.Errorf("the command's hosts show outside it: %s, %v", now, err)
		}

		// To replace a file removes the mounts on it, in every namespace.
		r.Must(os.Rename(r.Write("next.crt", string(r.CA.PEM)), r.Path("platform.crt")))
		r.Write("replaced", "")
		r.await(command, "mounted again")
		r.Must(command.wait())

		r.stopBroker()
		Contains(t, r.run(r.interceptedCommand(variables, callTokenAPI)...), "BROKER_UNAVAILABLE")
	})
}

func TestInterceptedCommandAndUsers(t *testing.T) {
	if os.Getuid() != 0 { // Only root can make mounts and change users. Anyone else must get an error, and no command.
		out := newWorld(t).fails("credbroker-agent", "--intercept", "intercept", "--state-dir", "agent-state", "--", "id")
		Contains(t, out, "needs root on Linux")
		return
	}
	intercepted(t, func(r *interceptRig) {
		r.serveTokenAPI()
		r.startBroker()
		r.Must(exec.Command("chmod", "a+x", r.Dir, filepath.Dir(r.Dir)).Run())
		out := r.fails(r.interceptedCommand([]string{"HZ_TOKEN=" + r.placeholder("acme")["TOKEN"]},
			"echo user $(id -u); "+callTokenAPI+"; cat agent-state/authority.pem", "--user", "65534:65534")...)
		Contains(t, out, "user 65534", rootWasGiven, "authority.pem: Permission denied")
	})
}

// serveProxy runs a proxy at proxy.test:3128, and returns the targets that it was asked for.
func (r *interceptRig) serveProxy() *Sink {
	asked := &Sink{}
	listener, err := net.Listen("tcp", r.addressOf("proxy.test")+":3128")
	r.Must(err)
	handler := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		_, _ = fmt.Fprintln(asked, req.Host)
		if target, err := net.Dial("tcp", req.Host); err == nil {
			tunnel.Pass(r.t.Context(), w, target)
		}
	})
	proxy := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}}
	proxy.Start()
	r.t.Cleanup(proxy.Close)
	return asked
}

func TestInterceptionBehindAProxy(t *testing.T) {
	intercepted(t, func(r *interceptRig) {
		r.serveTokenAPI()
		asked := r.serveProxy()
		r.startBroker()
		variables := []string{"HTTPS_PROXY=http://proxy.test:3128", "HZ_TOKEN=" + r.placeholder("acme")["TOKEN"]}
		script := callTokenAPI + "; curl -sS https://other.test/"
		Contains(t, r.run(r.interceptedCommand(variables, script)...), rootWasGiven, otherWasGiven+" at other.test")
		Contains(t, r.run(r.interceptedCommand(append(variables, "NO_PROXY=.test"), script)...), rootWasGiven, "at other.test")

		r.env = append(r.env, variables[0])
		r.startAgent(interceptedPod)
		curl := r.inPod(variables[1], "CURL_CA_BUNDLE="+r.Path(agentCAs), "sh", "-ec", script)
		Contains(t, r.run(curl...), rootWasGiven, otherWasGiven+" at other.test")
		if got := asked.String(); got != "other.test:443\nother.test:443\n" {
			t.Errorf("the proxy was asked for:\n%s", got)
		}
	})
}

func TestPresetsBeforeTheBroker(t *testing.T) {
	intercepted(t, func(r *interceptRig) {
		r.serveTokenAPI()
		agent := []string{r.as(interceptedPod), "credbroker-agent", "--start-timeout", "1ms"}
		command := r.start(slices.Concat(agent, []string{
			"--preset", "machine-controller", "--", "sh", "-c",
			`[ -n "$HZ_TOKEN" ] && exec ` + callTokenAPI + `; echo no token yet; exec sleep 60`,
		})...)
		sidecar := r.start(append(agent, "--placeholder-file", "placeholder", "--ca-bundle-file", "bundle.crt")...)
		r.await(command, "no token yet")
		probes := "http://" + r.await(sidecar, `/readyz fails.* addr=(\S+)`)
		if alive, ready := r.status(probes+"/healthz"), r.status(probes+"/readyz"); alive != http.StatusOK || ready == http.StatusOK {
			t.Errorf("with no broker, /healthz says %d and /readyz %d", alive, ready)
		}

		r.startBroker()
		r.await(command, rootWasGiven)
		r.Must(command.wait())
		r.eventually("a ready sidecar", func() bool { return r.status(probes+"/readyz") == http.StatusOK })
		_, err := os.Stat(r.Path("bundle.crt"))
		r.Must(err)
		r.Must(sidecar.stop(syscall.SIGTERM))
	})
}

// The caller also has AWS, which an early command can use. Its variables for that must be right from the start.
func TestEarlyJobIsNotRunTwice(t *testing.T) {
	intercepted(t, func(r *interceptRig) {
		r.serveTokenAPI()
		r.Write("config/aws.yaml", r.credential("acme-aws", "endpoints: [https://ec2.eu-central-1.amazonaws.com]",
			"aws: {roleARN: 'arn:aws:iam::111122223333:role/machines'}"))
		early := func(preset string) *process {
			command := r.start(r.as(interceptedPod), "credbroker-agent", "--start-timeout", "1ms", "--preset", preset,
				"--", "sh", "-c", "echo job started; until [ -e finished ]; do sleep 0.05; done")
			r.await(command, "job started")
			return command
		}
		job, controller := early("sdk"), early("machine-controller")
		r.startBroker()
		r.await(job, "lacks variables; run it again")
		if names := r.await(controller, `restarting it" names=(.*)`); strings.Contains(names, "AWS_") {
			t.Errorf("the controller was restarted for %s", names)
		}
		r.Write("finished", "")
		r.Must(job.wait())
		if runs := strings.Count(job.out.String(), "job started"); runs != 1 {
			t.Errorf("the job ran %d times", runs)
		}
	})
}

func TestTwoInterceptingSidecarsShareAHost(t *testing.T) {
	intercepted(t, func(r *interceptRig) {
		r.serveTokenAPI()
		r.startBroker()
		r.startAgent(interceptedPod)
		second := r.start(r.as(interceptedPod), "sh", "-c", "umask 077; exec credbroker-agent --intercept second --state-dir second-state")
		probes := r.await(second, `msg=serving .* addr=(\S+)`)
		r.eventually("a ready agent", func() bool { return r.status("http://"+probes+"/readyz") == http.StatusOK })
		if info, err := os.Stat(r.Path("second")); err != nil || info.Mode().Perm() != 0o755 {
			t.Errorf("the controller's directory is %v, %v", info, err)
		}
	})
}
