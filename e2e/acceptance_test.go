//go:build e2e && acceptance

package e2e

import (
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/credbroker/credbroker/internal/providers/profiles"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// An acceptanceCloud describes a cloud to the scenario for machine-controller. Each cloud has one such test, whose
// name is TestAcceptance and the cloud's name:
//
//	func TestAcceptanceHetzner(t *testing.T) {
//		acceptance(t, func(r *interceptRig) acceptanceCloud {
//			r.serveAt(standIn, "https://api.hetzner.cloud")
//			return acceptanceCloud{...}
//		})
//	}
//
// The function only serves the cloud. The scenario writes the Credential, and starts the broker and the agent.
// The cloud must give each instance an address of its own, since that is how a Machine finds its Node.
type acceptanceCloud struct {
	// credential is the Credential's endpoints and provider, as lines for interceptRig.credential.
	credential string
	// root has the real root by the names that 'credctl placeholder' prints, such as TOKEN.
	root map[string]string
	// variables returns machine-controller's variables, as NAME=VALUE, for the root or for its placeholder.
	variables func(fields map[string]string) []string

	// provider and spec are a Machine's cloudProvider and cloudProviderSpec. The spec has no credential.
	// The operating system is Ubuntu.
	provider string
	spec     object
	// ownKeys is added to spec for a Machine with a credential of its own, which is not the root.
	ownKeys object
	// serverField, unless empty, is the field of spec that has the URL at which the controller logs in.
	// A tenant will put the URL of its own server there.
	serverField string
	// server takes the place of serverField where the tenant's server must have TLS, or is not named by one URL.
	server *namedServer
	// finalizerWarning is for a cloud on which the controller takes every failure as terminal, so that no answer keeps
	// it from telling a Machine's owner to remove the finalizer. Each such message must then have this text too.
	finalizerWarning string

	// discovery, unless nil, answers the first request at the tenant's server, which comes before the login.
	discovery http.Handler

	// instances counts the instances that exist at the cloud, in all accounts.
	instances func() int
}

// eventPromise is how soon a Machine's events name a cause that needs an operator.
const eventPromise = 30 * time.Second

// A scenario takes the stock machine-controller and its webhook from a real root to its placeholder, which
// they use under their profile.
type scenario struct {
	*interceptRig
	cloud   acceptanceCloud
	cluster *machineCluster
	began   time.Time
}

func acceptance(t *testing.T, serveCloud func(r *interceptRig) acceptanceCloud) {
	programs := machinePrograms{controller: stockProgram(t, "MACHINE_CONTROLLER"), webhook: stockProgram(t, "WEBHOOK")}
	t.Parallel()
	intercepted(t, func(r *interceptRig) {
		s := &scenario{interceptRig: r, began: time.Now()}
		s.cloud = serveCloud(r)
		s.cluster = newMachineCluster(r.world, programs, s.cloud.provider)

		s.createWithTheRoot()
		s.moveToPlaceholders()
		s.liveThroughRestarts()
		s.surviveASuspension()
		s.surviveAMissingRoot()

		s.expectInstances(0)
		r.expectProfileToSuffice(profiles.MachineController)
		if advice := s.cluster.adviceOnFinalizers(s.cloud.finalizerWarning); advice != "" {
			t.Errorf("a Machine was told to remove its finalizer: %s", advice)
		}
		if s.cloud.finalizerWarning != "" {
			t.Logf("on this cloud, a Machine is told: %s", s.cluster.adviceOnFinalizers(""))
		}
		if containsAny(s.cluster.events(""), slices.Concat(r.rootSecrets, r.placeholderSecrets)) {
			t.Error("an event shows a root or a placeholder")
		}
	})
}

// passed logs a step that has ended well.
func (s *scenario) passed(step string) {
	s.t.Helper()
	s.t.Logf("%4.0f s: %s", time.Since(s.began).Seconds(), step)
}

func (s *scenario) expectInstances(want int) {
	s.t.Helper()
	if got := s.cloud.instances(); got != want {
		s.t.Fatalf("the cloud has %d instances, want %d", got, want)
	}
}

func (s *scenario) specWith(fields object) object {
	spec := maps.Clone(s.cloud.spec)
	maps.Copy(spec, fields)
	return spec
}

// createWithTheRoot is the platform as it was: no agent, and the root in the controller's variables.
func (s *scenario) createWithTheRoot() {
	s.cluster.startPrograms(s.Path("ca.crt"), func(command ...string) []string {
		return append(s.cloud.variables(s.cloud.root), command...)
	})
	s.cluster.create("old", s.cloud.spec)
	s.cluster.join("old")
	s.expectInstances(1)
	s.passed("a Machine was created with the real root")

	if s.cloud.serverField != "" || s.cloud.server != nil {
		if !s.tenantsServerGetsALogin() {
			s.t.Fatal("even the real root is of no use to the tenant's server, so that server tests nothing")
		}
		s.passed("with the real root, a tenant's server got a login that works")
	}
}

// startOnPlaceholders starts the broker, the agent and the two programs. It takes the lines of the Credential's spec.
func (s *scenario) startOnPlaceholders(credential string) {
	variables := s.cloud.variables(s.startUnder(profiles.MachineController, s.cloud.root, credential))
	s.cluster.startPrograms(s.Path(agentCAs), func(command ...string) []string {
		return s.inPod(slices.Concat(variables, command)...)
	})
}

func (s *scenario) moveToPlaceholders() {
	s.startOnPlaceholders(s.cloud.credential)

	if s.cloud.serverField != "" || s.cloud.server != nil {
		if s.tenantsServerGetsALogin() {
			s.t.Fatal("a tenant's server got a login that works at the cloud")
		}
		s.passed("on placeholders, a tenant's server got nothing that works")
	}

	// Each later step deletes one of these. They are made together, since the controller is slow to start.
	s.cluster.create("own-keys", s.specWith(s.cloud.ownKeys))
	for _, name := range []string{"new", "second", "third"} {
		s.cluster.create(name, s.cloud.spec)
	}
	s.cluster.remove("old")
	for _, name := range []string{"own-keys", "second", "third"} {
		s.cluster.join(name)
	}
	s.cluster.awaitInstance("new")
	s.cluster.awaitGone("old")
	s.expectInstances(4)
	s.passed("on placeholders, that Machine was deleted and four were created, one with its own keys")
}

// liveThroughRestarts takes the Machine "new" on from an instance with no Node. Both steps call the cloud.
func (s *scenario) liveThroughRestarts() {
	s.startAgent(callerWith(profiles.MachineController))
	s.cluster.join("new")
	s.passed("after the agent's restart, a Node joined")

	s.stopBroker()
	s.cluster.remove("new")
	s.await(s.agent, "BROKER_UNAVAILABLE")
	s.startBroker()
	s.cluster.awaitGone("new")
	s.expectInstances(3)
	s.passed("a deletion that began with no broker ended after the broker's restart")
}

func (s *scenario) surviveASuspension() {
	since := time.Now()
	s.credctl("suspend", "--credential", acceptanceTenant)
	s.cluster.remove("second")
	s.expectEvent("second", "SUSPENDED", since)

	s.cluster.remove("own-keys")
	s.cluster.awaitGone("own-keys")
	s.expectInstances(2)
	s.passed("during the suspension, the Machine with its own keys was deleted")

	s.credctl("resume", "--credential", acceptanceTenant)
	s.cluster.awaitGone("second")
	s.expectInstances(1)
	s.passed("after the suspension, the deletion ended")
}

func (s *scenario) surviveAMissingRoot() {
	since := time.Now()
	s.removeRoot(acceptanceTenant)
	s.cluster.remove("third")
	s.expectEvent("third", "SOURCE_UNAVAILABLE", since)
	s.expectInstances(1)

	s.setRoot(acceptanceTenant, s.cloud.root)
	s.cluster.awaitGone("third")
	s.passed("with the root back, the deletion ended")
}

func (s *scenario) expectEvent(machine, cause string, since time.Time) {
	s.t.Helper()
	s.cluster.until("an event of "+machine+" to name "+cause, func() bool {
		return strings.Contains(strings.ToLower(s.cluster.events(machine)), strings.ToLower(cause)) // Scaleway's client lowers the case.
	})
	took := time.Since(since).Round(100 * time.Millisecond)
	if took > eventPromise {
		s.t.Errorf("an event named %s only after %v, want %v at most", cause, took, eventPromise)
	}
	s.passed("an event named " + cause + " within " + took.String())
}

// tenantsServerGetsALogin applies a MachineDeployment that names a tenant's server. That server tries each request
// that it gets at the real cloud. The result is whether the cloud accepted one that has a credential.
func (s *scenario) tenantsServerGetsALogin() bool {
	s.t.Helper()
	if s.cloud.server != nil {
		return s.cloud.server.givesALogin(s)
	}
	loginURL, err := url.Parse(s.cloud.spec[s.cloud.serverField].(string))
	s.Must(err)
	thief := &replayingServer{cloud: loginURL, client: s.directClient(), discovery: s.cloud.discovery}
	server := httptest.NewServer(thief)
	defer server.Close()

	err = s.cluster.tryToCreate("thief", s.specWith(object{s.cloud.serverField: server.URL + loginURL.Path}))
	if err == nil {
		s.t.Fatal("the webhook accepted a Machine whose login was refused")
	}
	statuses := thief.statuses.String()
	if statuses == "" {
		s.t.Fatalf("no login went from the tenant's server to the cloud: %v", err)
	}
	return strings.Contains("\n"+statuses, "\n2")
}

// A replayingServer sends each POST on to a cloud, and refuses its own client.
type replayingServer struct {
	cloud  *url.URL
	client *http.Client
	// statuses has a line for each of the cloud's answers.
	statuses Sink

	discovery http.Handler
	asked     atomic.Bool
}

func (s *replayingServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	isFirst := !s.asked.Swap(true)
	if isFirst && s.discovery != nil {
		s.discovery.ServeHTTP(w, r)
		return
	}
	if r.Method == http.MethodPost {
		replay := r.Clone(r.Context())
		replay.RequestURI, replay.Host = "", ""
		replay.URL.Scheme, replay.URL.Host = s.cloud.Scheme, s.cloud.Host
		resp, err := s.client.Do(replay)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		defer resp.Body.Close()
		_, _ = io.WriteString(&s.statuses, resp.Status+"\n") // Nothing makes this Sink fail.
	}
	w.WriteHeader(http.StatusUnauthorized)
}
