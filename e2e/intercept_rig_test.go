//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/credbroker/credbroker/internal/placeholder"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

const (
	// interceptedPod is the caller that the rig's Credentials list.
	interceptedPod = "system:serviceaccount:platform:controller"
	// rigOperator may read, revoke and get placeholders, for all tenants.
	rigOperator = "platform-admin"

	rigBrokerAddr = "127.0.0.1:18443"
	// These are in the directory that the agent shares with its controller.
	agentHosts, agentCAs = "intercept/hosts", "intercept/ca.crt"
)

const rigOperatorDocument = `apiVersion: credbroker.io/v1
kind: Operator
metadata: {name: platform-admin}
spec: {callers: [{issuer: platform, subject: ` + rigOperator + `}], verbs: [read, revoke, placeholder]}
`

// An interceptRig is a world in which clouds answer at their real host names, with the built broker and an
// intercepting agent before them. A test uses it like this:
//
//	intercepted(t, func(r *interceptRig) {
//		r.serveAt(standIn, "https://api.hetzner.cloud")  // Or r.frontAt(m.url, ...) for a real program.
//		r.setRoot("acme", map[string]string{"TOKEN": root})
//		r.Configure(r.credential("acme", "endpoints: [https://api.hetzner.cloud/v1]", "http: {api: hetzner}"))
//		r.startBroker()
//		r.startAgent(interceptedPod)
//
//		token := r.placeholder("acme")["TOKEN"]
//		web := r.podClient()                              // For a client library.
//		r.run(r.inPod("HCLOUD_TOKEN="+token, "hcloud", "server", "list")...)
//	})
//
// Serve all hosts and write all documents before the broker starts. To restart the broker or the agent, call its
// start method again. Use r.directClient to reach a cloud with no agent, as its owner or as a thief.
//
// When the test ends, it fails if a placeholder has reached a cloud other than by r.directClient, or if a
// placeholder or a root's secret is in the audit log or in the output of any broker or agent.
type interceptRig struct {
	*world
	// broker and agent are the latest of each.
	broker, agent *process
	// brokerFlags are further flags for startBroker.
	brokerFlags []string
	// received has the text of every request that has reached a cloud, except those of directClient.
	received *Sink

	// addresses are those of the hosts that are served, by name.
	addresses map[string]string
	// logs has the output of every broker and agent so far.
	logs []*Sink
	// rootSecrets and placeholderSecrets are the values that must not leak.
	rootSecrets, placeholderSecrets []string
}

// intercepted runs a test with a new rig, in namespaces of its own. See isolate.
func intercepted(t *testing.T, test func(r *interceptRig)) {
	t.Helper()
	isolate(t, func() {
		r := &interceptRig{world: newWorld(t), received: &Sink{}, addresses: map[string]string{}}
		r.env = append(r.env, "CREDBROKER_ADDR="+rigBrokerAddr, "SSL_CERT_FILE="+r.Path("ca.crt"))
		r.Write("config/operator.yaml", rigOperatorDocument)
		r.mountHosts()
		t.Cleanup(r.checkForLeaks)
		test(r)
	})
}

// credential returns a document that is named after its tenant, lists interceptedPod, and reads the root of
// setRoot. Each of spec is one or more further lines of the spec, not indented.
func (r *interceptRig) credential(tenant string, spec ...string) string {
	return fmt.Sprintf(`---
apiVersion: credbroker.io/v1
kind: Credential
metadata: {name: %[1]s}
spec:
  tenant: %[1]s
  from: {secretRef: {namespace: cluster-%[1]s, name: cloud}}
  callers: [{issuer: platform, subject: %q}]
  %s
`, tenant, interceptedPod, strings.ReplaceAll(strings.Join(spec, "\n"), "\n", "\n  "))
}

// setRoot makes or replaces the Secret cluster-TENANT/cloud. A running broker notices within a second.
func (r *interceptRig) setRoot(tenant string, fields map[string]string) {
	r.Mount("secrets/cluster-"+tenant+"/cloud", fields)
	r.rootSecrets = append(r.rootSecrets, secretValues(fields)...)
}

// removeRoot returns once the broker has noticed.
func (r *interceptRig) removeRoot(tenant string) {
	r.t.Helper()
	r.Must(os.RemoveAll(r.Path("secrets/cluster-" + tenant)))
	r.eventually("the broker to miss the root", func() bool {
		out, _ := r.try(r.as(rigOperator), "credctl", "probe", tenant)
		return strings.Contains(out, "SOURCE_UNAVAILABLE")
	})
}

// startBroker starts the broker, in place of any that runs. It keeps its address, its database and its key.
func (r *interceptRig) startBroker() {
	r.t.Helper()
	r.stopBroker()
	r.broker = r.launch(r.brokerCommand(rigBrokerAddr, append([]string{"--data-dir", "data"}, r.brokerFlags...)...))
	r.awaitServing(r.broker)
}

// startAgent starts the agent as a caller, in place of any that runs. It keeps its directories.
func (r *interceptRig) startAgent(subject string) {
	r.t.Helper()
	r.stopAgent()
	r.Must(os.MkdirAll(r.Path("intercept"), 0o700))
	r.Must(os.MkdirAll(r.Path("agent-state"), 0o700))
	directories := []string{"--intercept", r.Path("intercept"), "--state-dir", r.Path("agent-state")}
	r.agent = r.start(slices.Concat([]string{r.as(subject), "credbroker-agent"}, directories)...)
	r.awaitServing(r.agent)
}

func (r *interceptRig) stopBroker() { crash(r.broker) }
func (r *interceptRig) stopAgent()  { crash(r.agent) }

func crash(p *process) {
	if p != nil {
		_ = p.stop(syscall.SIGKILL) // A killed process has an error for a status.
	}
}

func (r *interceptRig) awaitServing(p *process) {
	r.t.Helper()
	r.logs = append(r.logs, p.out)
	ended := make(chan error, 1)
	go func() { ended <- p.wait() }()
	r.eventually(p.Args[1]+" to serve", func() bool {
		if len(ended) > 0 {
			r.t.Fatalf("%s has ended: %v", p.Args[1], <-ended)
		}
		return strings.Contains(p.out.String(), "msg=serving")
	})
}

// credctl runs a command as rigOperator.
func (r *interceptRig) credctl(args ...string) string {
	r.t.Helper()
	return r.run(append([]string{r.as(rigOperator), "credctl"}, args...)...)
}

// placeholder returns the fields that a platform gets in place of a root.
func (r *interceptRig) placeholder(ref string) (fields map[string]string) {
	r.t.Helper()
	r.Must(json.Unmarshal([]byte(r.credctl("placeholder", ref, "-o", "json")), &fields))
	r.placeholderSecrets = append(r.placeholderSecrets, secretValues(fields)...)
	return fields
}

// podClient returns a client that sees what a controller beside the agent sees. Like a controller, it reads the
// agent's CAs once, and its hosts for each connection.
func (r *interceptRig) podClient() *http.Client {
	r.t.Helper()
	return r.clientFor(agentHosts, agentCAs, nil)
}

// inPod returns a command line for run, try, fails or start, which sees only the agent's hosts and CAs.
// Words like NAME=VALUE may come first.
func (r *interceptRig) inPod(words ...string) []string {
	variables := []string{"SSL_CERT_DIR=" + r.Path("no-such-directory")}
	for _, name := range []string{"SSL_CERT_FILE", "AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE"} {
		variables = append(variables, name+"="+r.Path(agentCAs))
	}
	program := slices.IndexFunc(words, func(word string) bool { return !strings.Contains(word, "=") })
	mount := []string{"unshare", "--mount", "sh", "-c", `mount --bind "$0" /etc/hosts && exec "$@"`, r.Path(agentHosts)}
	return slices.Concat(variables, words[:program], mount, words[program:])
}

var secretField = regexp.MustCompile(`(?i)secret|password|token|service.?account`)

// secretValues leaves out names, ids and the like. Of a Google key, it returns a line of the private key.
func secretValues(fields map[string]string) (values []string) {
	for name, value := range fields {
		var key struct {
			PrivateKey string `json:"private_key"`
		}
		_ = json.Unmarshal([]byte(value), &key) // Most values are not JSON.
		if lines := strings.Split(key.PrivateKey, "\n"); len(lines) > 2 {
			values = append(values, lines[len(lines)/2])
		} else if value != "" && secretField.MatchString(name) {
			values = append(values, value)
		}
	}
	return values
}

func (r *interceptRig) checkForLeaks() {
	audit, _ := os.ReadFile(r.Path("audit.log")) // There is none if no broker was started.
	logged := string(audit)
	for _, log := range r.logs {
		logged += log.String()
	}
	for line := range strings.Lines(logged) {
		if r.hasPlaceholder(line) || containsAny(line, r.rootSecrets) {
			r.t.Errorf("a placeholder or a root was logged: %s", line)
			break
		}
	}
	for line := range strings.Lines(r.received.String()) {
		if r.hasPlaceholder(line) {
			r.t.Errorf("a placeholder has reached a cloud: %s", line)
			break
		}
	}
	if r.t.Failed() {
		r.t.Logf("the audit log ends:\n%s", audit[max(0, len(audit)-3000):])
	}
}

func (r *interceptRig) hasPlaceholder(text string) bool {
	_, found := placeholder.Find(WithoutRequestIDs(text))
	return found || containsAny(text, r.placeholderSecrets)
}

func containsAny(text string, values []string) bool {
	return slices.ContainsFunc(values, func(value string) bool { return strings.Contains(text, value) })
}
