//go:build e2e && acceptance

package e2e

import (
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/credbroker/credbroker/internal/providers/profiles"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/kubetest"
)

const (
	tenantsBrokerHost = "broker.platform.example"
	// statusFound is credctl's status for a refusal, and for a root that is exposed.
	statusFound = 3
)

// A pagePlay follows docs/kubermatic.md. Each of its shell blocks is run as it is written.
type pagePlay struct {
	*scenario
	platform *kubermaticStandIn
	page     *page
	term     *terminal
	// These blocks are run more than once.
	adopt, exposure, restartDriver string
}

func playKubermaticPage(t *testing.T, serveCloud func(r *interceptRig) kubermaticCloud) {
	programs := machinePrograms{controller: stockProgram(t, "MACHINE_CONTROLLER"), webhook: stockProgram(t, "WEBHOOK")}
	t.Parallel()
	intercepted(t, func(r *interceptRig) {
		p := &pagePlay{scenario: &scenario{interceptRig: r, began: time.Now()}, page: readPage(t, "docs/kubermatic.md")}
		cloud := serveCloud(r)
		p.cloud = cloud.acceptanceCloud
		r.rootSecrets = secretValues(cloud.root)
		p.cluster = newMachineCluster(r.world, programs, cloud.provider, "--service-account-issuer="+clusterURL)
		p.platform = newKubermaticStandIn(r, cloud, newProcessNode(r, kubetest.Start(t), 0), p.cluster)
		p.platform.reconcile()
		original := p.platform.origin(kubermaticID)
		p.turnOver("", "first", "with the root and no agent")

		p.install()
		p.addAgents(original)
		p.turnOver("first", "second", "with the root, behind the agents")
		if strings.Contains(r.auditLog(), `"action":"Relay"`) {
			t.Error("a call was relayed before any Secret was swapped")
		}
		p.findEveryCopy(original)
		p.adoptUntilClean()
		p.turnOver("second", "third", "on placeholders")
		r.expectProfileToSuffice(profiles.MachineController)

		p.undo(original)
		p.turnOver("third", "fourth", "after the undo")
		p.adoptTheRest(original)
		p.rotate()
		p.turnOver("fourth", "fifth", "during the rotation")
		cloud.endOldRoot()
		p.turnOver("fifth", "sixth", "on a root that Kubermatic has never had")

		r.expectProfileToSuffice(profiles.MachineController)
		if advice := p.cluster.adviceOnFinalizers(""); advice != "" {
			t.Errorf("a Machine was told to remove its finalizer: %s", advice)
		}
		p.page.checkAllRun(t)
	})
}

// turnOver creates a Machine, and deletes the one from the step before.
func (p *pagePlay) turnOver(old, next, when string) {
	p.t.Helper()
	p.cluster.create(next, p.cloud.spec)
	p.cluster.join(next)
	if old != "" {
		p.cluster.remove(old)
		p.cluster.awaitGone(old)
	}
	p.expectInstances(1)
	p.passed("Machines work " + when)
}

// follow runs commands of the page, whose output must show no root.
func (p *pagePlay) follow(script string) string {
	p.t.Helper()
	out := p.term.run(script)
	if containsAny(out, p.rootSecrets) {
		p.t.Errorf("this shows a root: %s", script)
	}
	return out
}

// refused runs one command, and wants statusFound. It returns stdout, and then stderr.
func (p *pagePlay) refused(command string) (stdout, stderr string) {
	p.t.Helper()
	out, err := p.term.command(strings.TrimSpace(command)).Output()
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		p.t.Fatalf("%s\ngot %v, want the status %d\n%s", command, err, statusFound, out)
	}
	if exit.ExitCode() != statusFound || containsAny(string(out)+string(exit.Stderr), p.rootSecrets) {
		p.t.Fatalf("%s\ngot %v, want the status %d and no root\n%s%s", command, err, statusFound, out, exit.Stderr)
	}
	return string(out), string(exit.Stderr)
}

// openTerminal prepares what the page takes for granted, and makes the edits that it asks for.
func (p *pagePlay) openTerminal() {
	bin, err := filepath.Abs("../bin")
	p.Must(err)
	p.term = p.newTerminal()
	p.term.env = append(p.term.env, "KUBECONFIG="+p.platform.seed.Admin)
	p.term.run(fmt.Sprintf(`export PATH='%s':"$PATH"; cp -R '%[1]s/../deploy' '%s' .`, bin, p.Path("ca.crt")))
	cert, key := p.CA.Issue(x509.ExtKeyUsageServerAuth, brokerHost, tenantsBrokerHost)
	p.writeInTerminal("tls.crt", string(cert))
	p.writeInTerminal("tls.key", string(key))

	template := "deploy/platforms/kubermatic/" + p.cloud.provider + ".yaml"
	text, err := os.ReadFile("../" + template)
	p.Must(err)
	p.writeInTerminal(template, strings.NewReplacer(p.platform.cloud.edits...).Replace(string(text)))
	p.follow(p.page.take(p.t, "export CLOUD", "CLOUD=openstack", "CLOUD="+p.cloud.provider, "x7k2m9q4zb", kubermaticID))
}

func (p *pagePlay) writeInTerminal(name, text string) {
	p.Must(os.WriteFile(filepath.Join(p.term.dir, name), []byte(text), 0o600))
}

// install also runs the chart's pod, with its own flags and rights. The broker listens on all addresses, and so at the Service's.
func (p *pagePlay) install() {
	p.openTerminal()
	p.follow(p.page.take(p.t, "helm install"))
	seed := p.platform.seed
	seed.takeServiceAddresses()
	p.addressOf(brokerHost)
	p.addressOf(tenantsBrokerHost)
	spec := seed.Kubectl("", "-n", "credbroker", "get", "deployment", "credbroker", "-o", "jsonpath={.spec.template.spec}")
	spec = strings.Replace(spec, "{", `{"automountServiceAccountToken": false, `, 1)
	pod := seed.admit("credbroker", `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "credbroker"}, "spec": `+spec+"}")
	token := seed.Kubectl("", "-n", "credbroker", "create", "token", pod.Spec.ServiceAccountName)
	p.broker = pod.startProcess(pod.Spec.Containers[0], "--kubeconfig="+seed.Kubeconfig(strings.TrimSpace(token)), "--audit-log=audit.log")
	p.awaitServing(p.broker)
	p.follow(p.page.take(p.t, "access.yaml"))
	p.passed("the broker has its documents")
}

func (p *pagePlay) expectOrigin(want map[string]string) {
	p.t.Helper()
	if !maps.Equal(p.platform.origin(kubermaticID), want) {
		p.t.Fatal("Kubermatic's Secret does not have the data that it had at first")
	}
}

// addAgents wants adopt to refuse for as long as any pod lacks its agent, and to name just those pods.
func (p *pagePlay) addAgents(original map[string]string) {
	p.adopt = p.page.take(p.t, "adopt.sh $CLOUD $ID\n")
	expectRefusal := func() {
		p.t.Helper()
		_, said := p.refused(p.adopt)
		for _, w := range p.platform.workloads {
			_, hasAgent := w.pod.agent()
			isNamed := strings.Contains(said, "(agent): the pod "+w.namespace+"/"+w.pod.Metadata.Name+" ")
			if isNamed != (w.callsCloud && !hasAgent) {
				p.t.Errorf("adopt is wrong about the pod %s:\n%s", w.pod.Metadata.Name, said)
			}
		}
		p.expectOrigin(original)
	}
	expectRefusal()
	p.follow(p.page.take(p.t, "-n kubermatic delete pods"))
	p.platform.reconcile()

	inTenantsCluster := p.page.take(p.t, "credbroker-tenant-cluster")
	p.restartDriver = p.page.take(p.t, "-n kube-system delete pods")
	if p.platform.cloud.hasCSI {
		expectRefusal()
		p.follow(inTenantsCluster)
		p.platform.reconcile()
	}
	p.passed("adopt refused until the agents were there")
}

// expectFindings wants exactly these, each as its cluster, what it is, and where.
func (p *pagePlay) expectFindings(want []string) {
	p.t.Helper()
	out, _ := p.refused(strings.TrimSpace(p.exposure) + " -o json")
	var report struct {
		UnreadCount int
		Findings    []struct{ What, Cluster, Kind, Namespace, Name, Root string }
	}
	p.Must(json.Unmarshal([]byte(out), &report))
	var got []string
	for _, f := range report.Findings {
		cluster := map[string]string{p.platform.seed.Admin: "seed", "tenant.kubeconfig": "tenant"}[f.Cluster]
		kind, _, _ := strings.Cut(f.Kind, ".")
		got = append(got, fmt.Sprintf("%s: %s in %s %s/%s", cluster, f.What, kind, f.Namespace, f.Name))
	}
	slices.Sort(got)
	if diff := cmp.Diff(slices.Sorted(slices.Values(want)), got); diff != "" || report.UnreadCount > 0 {
		p.t.Fatalf("exposure has missed (-) or added (+):\n%s\n%s", diff, out)
	}
}

const presetCopy = "seed: copy in Preset /shared"

// kubermaticsCopies are those that the stand-in makes, and their origin.
func (p *pagePlay) kubermaticsCopies() []string {
	copies := []string{
		"seed: copy in Secret kubermatic/credential-" + p.cloud.provider + "-" + kubermaticID,
		"seed: copy in Secret " + clusterNamespace + "/cloud-credentials",
	}
	if p.platform.cloud.hasCSI {
		copies = append(copies, "seed: copy in Secret "+clusterNamespace+"/cloud-config", "tenant: copy in Secret kube-system/cloud-config-csi")
	}
	return copies
}

func (p *pagePlay) findEveryCopy(original map[string]string) {
	p.follow(p.page.take(p.t, "--copy-only"))
	p.expectOrigin(original)
	p.exposure = p.page.take(p.t, "credctl exposure")
	p.expectFindings(append(p.kubermaticsCopies(), presetCopy))

	// The pods whose programs are not run show in this way that the template admits them.
	for _, w := range p.platform.workloads {
		agent, hasAgent := w.pod.agent()
		if hasAgent != w.callsCloud {
			p.t.Fatalf("the pod %s has an agent: %v, want %v", w.pod.Metadata.Name, hasAgent, w.callsCloud)
		}
		if hasAgent {
			Contains(p.t, p.follow("credctl list --token-file '"+w.pod.pathOnNode(agent, "/identity/token")+"'"), clusterNamespace)
		}
	}
	p.passed("exposure found every copy, and every agent's identity is listed")
}

func (p *pagePlay) adoptUntilClean() {
	Contains(p.t, p.follow(p.adopt), "adopted")
	p.placeholderSecrets = secretValues(p.platform.origin(kubermaticID))
	p.platform.reconcile()
	left := []string{presetCopy}
	if p.platform.cloud.hasCSI {
		left = append(left,
			"tenant: stale pod in Pod kube-system/csi-cinder-controller-sa", "tenant: stale pod in Pod kube-system/csi-cinder-node-sa")
	}
	p.expectFindings(left)

	p.platform.seed.Kubectl("", "delete", "presets", "shared")
	p.restartTheDriver()
	Contains(p.t, p.follow(p.exposure), "Clean")
	p.passed("after adopt, exposure is clean")
}

func (p *pagePlay) restartTheDriver() {
	if p.platform.cloud.hasCSI {
		p.follow(p.restartDriver)
		p.platform.reconcile()
	}
}

func (p *pagePlay) undo(original map[string]string) {
	Contains(p.t, p.follow(p.page.take(p.t, "--undo")), "restored")
	p.expectOrigin(original)
	p.platform.reconcile()
	p.restartTheDriver()
	p.expectFindings(p.kubermaticsCopies())
	p.passed("the undo restored the Secret byte for byte")
}

// adoptTheRest wants the loop to take a new cluster, and to leave the one that was undone. It then adopts that by its name.
func (p *pagePlay) adoptTheRest(original map[string]string) {
	p.platform.addCluster(secondID, original)
	out := p.follow(p.page.take(p.t, "for secret in"))
	p.expectOrigin(original)
	if strings.Contains(out, "is not adopted") || containsAny(jsonOf(p.platform.origin(secondID)), p.rootSecrets) {
		p.t.Fatalf("the loop has not adopted the second cluster:\n%s", out)
	}
	p.follow(p.adopt)
	p.platform.reconcile()
	p.restartTheDriver()
	Contains(p.t, p.follow(p.exposure), "Clean")
	p.passed("the loop adopted a new cluster, and exposure is clean again")
}

func (p *pagePlay) rotate() {
	swapped := p.platform.origin(kubermaticID)
	root := p.platform.cloud.newRoot()
	p.rootSecrets = append(p.rootSecrets, secretValues(root)...)
	p.writeInTerminal("new-root.yaml", jsonOf(object{"stringData": p.platform.cloud.secret(root)}))
	p.follow(p.page.take(p.t, "--patch-file"))
	p.expectOrigin(swapped)
}
