//go:build e2e && acceptance

package e2e

import (
	"crypto/sha512"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/providers/profiles"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

const (
	acceptanceBootAddr  = "127.0.0.1:18444"
	acceptanceBootstrap = "{apiVersion: credbroker.io/v1, kind: Bootstrap, metadata: {name: nodes}, spec: {ifCannotStage: %s}}"
)

// A bootingCloud adds to a cloud what the scenario for boot data needs.
type bootingCloud struct {
	acceptanceCloud
	// userData returns what the cloud holds for a Machine's instance, unpacked.
	userData func(machine string) string
	// unstageable is a deployment whose launches the broker must refuse, and cause a part of what it says.
	unstageable deployment
	cause       string
}

// withoutSpotRequests is for a cloud on which only its user data can keep a Machine's launch from being staged.
func withoutSpotRequests(cloud acceptanceCloud, userData func(machine string) string) bootingCloud {
	refused := ubuntuDeployment("refused", cloud.spec)
	refused.userData = windowsScript
	return bootingCloud{acceptanceCloud: cloud, userData: userData, unstageable: refused, cause: "the boot data is neither"}
}

// A bootScenario has the stock machine-controller launch Machines with a Credential that names a Bootstrap.
type bootScenario struct {
	*scenario
	booting bootingCloud
	meter   *meter
}

func stageBootData(t *testing.T, serveCloud func(r *interceptRig) bootingCloud) {
	playBootScenario(t, serveCloud, func(s *bootScenario) {
		s.releaseAnUnbootedMachine()
		s.bootMachines()
		s.meter.rest("5 Machines")
		s.expectProfileToSuffice(profiles.MachineController)
		s.refuseAndPassThrough()
	})
}

// bootFlatcar has Flatcar's own build of Ignition follow the stubs. Kubermatic writes spec 2.3, which that build translates.
func bootFlatcar(t *testing.T, serveCloud func(r *interceptRig) bootingCloud) {
	ignition := stockProgram(t, "FLATCAR_IGNITION")
	playBootScenario(t, serveCloud, func(s *bootScenario) {
		specs := map[string]string{"flatcar23": "2.3.0", "flatcar24": "2.4.0", "flatcar36": "3.6.0"}
		for name, spec := range specs {
			s.cluster.deploy(deployment{name: name, system: "flatcar", userData: flatcarUserData(spec), spec: s.cloud.spec})
		}
		for name, spec := range specs {
			s.bootWithIgnition(ignition, s.cluster.joinAll(name, 1)[0], flatcarUserData(spec))
			s.passed("Flatcar's Ignition got a Machine's data of spec " + spec)
		}
	})
}

func playBootScenario(t *testing.T, serveCloud func(r *interceptRig) bootingCloud, steps func(s *bootScenario)) {
	programs := machinePrograms{controller: stockProgram(t, "MACHINE_CONTROLLER"), webhook: stockProgram(t, "WEBHOOK")}
	t.Parallel()
	intercepted(t, func(r *interceptRig) {
		s := &bootScenario{scenario: &scenario{interceptRig: r, began: time.Now()}, meter: &meter{world: r.world}}
		s.booting = serveCloud(r)
		s.cloud = s.booting.acceptanceCloud
		s.cluster = newMachineCluster(r.world, programs, s.cloud.provider)

		s.startWithABootstrap()
		steps(s)

		if containsAny(r.auditLog()+r.broker.out.String()+r.agent.out.String()+s.cluster.events(""), joinTokenForms()) {
			t.Error("a log or an event shows the join token")
		}
	})
}

func (s *bootScenario) startWithABootstrap() {
	s.Write("config/bootstrap.yaml", fmt.Sprintf(acceptanceBootstrap, "Refuse"))
	s.brokerFlags = []string{"--bootstrap-listen", acceptanceBootAddr, "--bootstrap-url", "https://" + acceptanceBootAddr}
	s.env = append(s.env, "REQUESTS_CA_BUNDLE="+s.Path("ca.crt")) // This stands for the CAs of a machine's image.
	s.startOnPlaceholders(s.cloud.credential + "\nbootstrap: nodes")
	s.cluster.until("the controller to start", func() bool {
		return strings.Contains(s.cluster.controller.out.String(), "startup complete")
	})
	s.meter.count("at the start")
}

// stubOf returns the user data at the cloud, which must not have the join token.
func (s *bootScenario) stubOf(machine string) string {
	s.t.Helper()
	stub := s.booting.userData(machine)
	if containsAny(stub, joinTokenForms()) {
		s.t.Fatalf("the cloud has the join token of %s: %q", machine, stub)
	}
	return stub
}

// auditLines returns those of an action that are about a Machine.
func (s *bootScenario) auditLines(action, machine string) (lines []audit.Entry) {
	for _, line := range ParseAudit(s.t, s.auditLog()) {
		if line.Action == action && line.Machine == machine {
			lines = append(lines, line)
		}
	}
	return lines
}

// fetch plays a machine that follows a URL.
func (s *bootScenario) fetch(url string) (status int, data string) {
	s.t.Helper()
	req, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, url, nil)
	s.Must(err)
	resp, err := s.directClient().Do(req)
	s.Must(err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	s.Must(err)
	return resp.StatusCode, string(body)
}

// releaseAnUnbootedMachine leaves a ticket unused, so that only the deletion can have ended it.
func (s *bootScenario) releaseAnUnbootedMachine() {
	s.cluster.create("unbooted", s.cloud.spec)
	machine := s.cluster.joinAll("unbooted", 1)[0]
	s.meter.count("to create a MachineDeployment with one Machine")
	stub := s.stubOf(machine)

	s.cluster.remove("unbooted")
	s.cluster.awaitGone("unbooted")
	s.meter.count("to delete that Machine")

	staged, released := s.auditLines("Stage", machine), s.auditLines("Release", machine)
	if len(staged) != 1 || len(released) != 1 || released[0].StagedID != staged[0].StagedID || released[0].Verdict != audit.Allow {
		s.t.Fatalf("want one staging and its release, got %+v and %+v", staged, released)
	}
	if status, _ := s.fetch(strings.Fields(stub)[1]); status == http.StatusOK {
		s.t.Fatal("the stub of a deleted Machine still works")
	}
	Contains(s.t, s.auditLog(), "the ticket expired or was released, unused")
	s.passed("deleting a Machine released its data")
}

func (s *bootScenario) bootMachines() {
	current, kubermatics := flatcarUserData("3.3.0"), flatcarUserData("2.3.0")
	s.cluster.create("workers", s.cloud.spec)
	s.cluster.deploy(deployment{name: "flatcar3", system: "flatcar", userData: current, spec: s.cloud.spec})
	s.cluster.deploy(deployment{name: "flatcar2", system: "flatcar", userData: kubermatics, spec: s.cloud.spec})
	s.cluster.scale("workers", 3)

	for _, machine := range s.cluster.joinAll("workers", 3) {
		got := s.cloudInit(printIncluded, s.Write("stub", s.stubOf(machine)), s.t.TempDir())
		s.expectData(machine, sentFor(machine, ubuntuUserData()), got)
	}
	s.passed("a MachineDeployment was scaled to three, and cloud-init got each Machine's own data")

	s.bootWithIgnition(debiansIgnition, s.cluster.joinAll("flatcar3", 1)[0], current)
	s.followOldIgnitionStub(s.cluster.joinAll("flatcar2", 1)[0], kubermatics)
	s.expectInstances(5)
	s.passed("Ignition got a Flatcar Machine's data, and a stub of spec 2.3 led to another's")
	s.meter.count("to create three MachineDeployments with five Machines")
}

// printIncluded has cloud-init's processor follow a stub, and prints each part that it would hand to a handler.
const printIncluded = `import sys
from cloudinit import handlers, helpers, user_data
paths = helpers.Paths({"cloud_dir": sys.argv[2]}, ds=type("Source", (), {"get_instance_id": lambda _: "i"})())
message = user_data.UserDataProcessor(paths).process(open(sys.argv[1]).read())
handlers.walk(message, lambda _data, _name, payload, _headers: print(payload, end=""), None)`

func (s *bootScenario) expectData(machine, want, got string) {
	s.t.Helper()
	if diff := cmp.Diff(want, got); diff != "" || !strings.Contains(got, machine) {
		s.t.Fatalf("%s did not get its name and what the controller sent (-want +got):\n%s", machine, diff)
	}
}

// An ignitionStub has the parts of one that lead to the data.
type ignitionStub struct {
	Ignition struct {
		Version string
		Config  struct {
			Replace struct {
				Source       string
				Verification struct{ Hash string }
			}
		}
	}
}

// ignitionStubOf checks that the stub has the hash of what the controller sent, so that Ignition takes no other bytes.
func (s *bootScenario) ignitionStubOf(machine, sent string) (stub ignitionStub) {
	s.t.Helper()
	s.Must(json.Unmarshal([]byte(s.stubOf(machine)), &stub))
	got, want := stub.Ignition.Config.Replace.Verification.Hash, fmt.Sprintf("sha512-%x", sha512.Sum512([]byte(sent)))
	if got != want {
		s.t.Fatalf("the stub of %s has the hash %s, want %s", machine, got, want)
	}
	return stub
}

// bootWithIgnition compares two runs, since Ignition rewrites the config that it has fetched.
func (s *bootScenario) bootWithIgnition(program, machine, userData string) {
	sent := sentFor(machine, userData)
	s.ignitionStubOf(machine, sent)
	var configs []string
	for _, text := range []string{sent, s.stubOf(machine)} {
		config, err := s.ignition(program, s.Write("user-data.json", text))
		if err != nil {
			s.t.Fatalf("Ignition failed: %v\n%s", err, config)
		}
		configs = append(configs, config)
	}
	s.expectData(machine, configs[0], configs[1])
}

// followOldIgnitionStub takes the place of Debian's Ignition, which cannot read spec 2.
func (s *bootScenario) followOldIgnitionStub(machine, userData string) {
	sent := sentFor(machine, userData)
	stub := s.ignitionStubOf(machine, sent)
	if stub.Ignition.Version != "2.3.0" {
		s.t.Errorf("the stub has the version %s, want that of its data", stub.Ignition.Version)
	}
	_, got := s.fetch(stub.Ignition.Config.Replace.Source)
	s.expectData(machine, sent, got)
}

func (s *bootScenario) refuseAndPassThrough() {
	refused, since := s.booting.unstageable, time.Now()
	s.cluster.deploy(refused)
	s.expectEvent(refused.name, "spec.ifCannotStage", since)
	Contains(s.t, s.cluster.events(refused.name), s.booting.cause)
	s.expectInstances(5)

	s.Write("config/bootstrap.yaml", fmt.Sprintf(acceptanceBootstrap, "PassThrough"))
	s.until("the refused Machine to be launched", func() bool { return s.cloud.instances() == 6 })
	machine := s.cluster.machine(refused.name).GetName()
	s.expectData(machine, sentFor(machine, refused.userData), s.booting.userData(machine))
	Contains(s.t, s.auditLog(), "the user data was passed through")
	if message := s.cluster.errorMessageWith("cannot be staged", ""); message != "" {
		s.t.Errorf("the controller took the refusal as terminal: %s", message)
	}
	s.passed("with that setting changed, the same Machine was launched")
}
