//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/crypto/x509roots/fallback/bundle"

	"github.com/credbroker/credbroker/internal/audit"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakehetzner"
	"github.com/credbroker/credbroker/internal/text/pemfile"
)

const (
	// aliasedHost is no cloud. A controller calls it by a name that only its hostAliases have.
	aliasedHost    = "alias.internal.example"
	aliasedAddress = isolatedNetwork + "200"
	platformBundle = "/etc/kubernetes/pki/ca-bundle/ca-bundle.pem"
)

// tenantObjects takes the token that the platform has, and the CAs that it gives its controllers.
const tenantObjects = `{apiVersion: v1, kind: ServiceAccount, metadata: {name: kubermatic-machine-controller}}
---
{apiVersion: v1, kind: Secret, metadata: {name: cloud-credentials}, stringData: {token: %q}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: ca-bundle}, data: {ca-bundle.pem: %q}}
`

// controllerPod has the labels and the names of Kubermatic's machine-controller, and nothing of credbroker's.
// It takes its name.
const controllerPod = `apiVersion: v1
kind: Pod
metadata: {name: %s, labels: {app: machine-controller}}
spec:
  serviceAccountName: kubermatic-machine-controller
  hostNetwork: false
  securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  hostAliases: [{ip: ` + aliasedAddress + `, hostnames: [` + aliasedHost + `]}]
  containers:
    - name: machine-controller
      image: controller
      args:
        - -name=$(POD)
        - -type=` + fakehetzner.ServerType + `
        - -image=` + fakehetzner.Image + `
        - -also=https://` + aliasedHost + `
        - -ca-bundle=` + platformBundle + `
      env:
        - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: HZ_TOKEN, valueFrom: {secretKeyRef: {name: cloud-credentials, key: token}}}
      securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
      volumeMounts: [{name: ca-bundle, mountPath: /etc/kubernetes/pki/ca-bundle, readOnly: true}]
  volumes: [{name: ca-bundle, configMap: {name: ca-bundle}}]
`

// withImageCAs makes the controller trust the CAs of its image, and not the platform's bundle.
var withImageCAs = []string{"-ca-bundle=" + platformBundle, "-ca-bundle="}

// addRoot gives the broker an account's root, and returns the placeholder for it.
func (p *podPlatform) addRoot(account string) string {
	p.t.Helper()
	p.cloud.SetToken(account, rootToken(account))
	p.rootSecrets = append(p.rootSecrets, rootToken(account))
	p.Apply(fmt.Sprintf("{apiVersion: v1, kind: Secret, type: %s, metadata: {name: cluster-%s, namespace: %s}, stringData: {token: %q}}",
		ours, account, rootsNamespace, rootToken(account)))
	var fields map[string]string
	p.eventually("the template to yield a Credential", func() bool {
		out, err := p.try("credctl", "placeholder", "cluster-"+account, "-o", "json")
		return err == nil && json.Unmarshal([]byte(out), &fields) == nil
	})
	return fields["TOKEN"]
}

// runController runs a pod that is named after its account, in a new namespace with only what the platform puts there.
func (p *podPlatform) runController(account, level, token string, oldNew ...string) (agent, controller *nodeContainer) {
	p.t.Helper()
	namespace := "cluster-" + account
	p.addNamespace(namespace, level)
	p.Kubectl(fmt.Sprintf(tenantObjects, token, p.CA.PEM), "-n", namespace, "create", "-f", "-")
	pod := p.runPod(namespace, strings.NewReplacer(oldNew...).Replace(fmt.Sprintf(controllerPod, account)))
	if pod.containers["credbroker-agent"] == nil {
		p.t.Fatalf("the webhook has added no agent to the pod %s", account)
	}
	return pod.containers["credbroker-agent"], pod.containers["machine-controller"]
}

// launched has a controller make its launch of that number, and wants a text in the result.
func (p *podPlatform) launched(controller *nodeContainer, number int, want string) {
	p.t.Helper()
	if number > 1 {
		p.Must(controller.Process.Signal(syscall.SIGHUP))
	}
	if got := p.await(controller.process, fmt.Sprintf(`launch %d: (.*)\n`, number)); !strings.Contains(got, want) {
		p.t.Fatalf("launch %d of %s: got %q, want %q", number, controller.pod.Metadata.Name, got, want)
	}
}

func (p *podPlatform) checkServers(account string, want ...string) {
	p.t.Helper()
	var names []string
	for _, server := range p.cloud.Servers(account) {
		names = append(names, server.Name)
	}
	if !slices.Equal(names, want) {
		p.t.Errorf("the account %s has the servers %q, want %q", account, names, want)
	}
}

// hasRelayed reports whether the broker's output has the audit line of a call by a pod.
func (p *podPlatform) hasRelayed(pod string) bool {
	for line := range strings.Lines(p.brokerPod.out.String()) {
		var entry audit.Entry
		_ = json.Unmarshal([]byte(line), &entry) // The log is in the same output.
		if entry.Action == "Relay" && entry.Pod == pod && entry.Node == kubeletNode {
			return true
		}
	}
	return false
}

func (p *podPlatform) runListedPod() {
	agent, controller := p.runController("acme", "restricted", p.addRoot("acme"))
	p.launched(controller, 1, "done")
	p.eventually("the audit line", func() bool { return p.hasRelayed("acme") })
	p.checkConfined(agent, *agent.spec.SecurityContext.RunAsUser)
	p.checkConfined(controller, 1000)

	trusted := pemfile.DER([]byte(p.readFile(controller.procDir() + "/root" + platformBundle)))
	for root := range bundle.Roots() {
		isRoot := func(der []byte) bool { return slices.Equal(der, root.Certificate) }
		if root.Constraint == nil && !slices.ContainsFunc(trusted, isRoot) {
			p.t.Fatal("the controller lacks a public CA of the agent's image")
		}
	}

	// The controller's files stay right when the kubelet restarts the agent.
	agent.kill()
	agent = agent.pod.start(agent.spec)
	agent.awaitProbe(agent.spec.StartupProbe)
	p.launched(controller, 2, "done")

	Contains(p.t, p.run("credctl", "suspend", "--tenant", "cluster-acme"), "cluster-acme")
	p.launched(controller, 3, "SUSPENDED")
	p.checkServers("acme", "acme-1", "acme-2")
}

// runPodsOnHostNetwork runs two such pods, which share the node's ports.
func (p *podPlatform) runPodsOnHostNetwork() {
	onHost := []string{"hostNetwork: false", "hostNetwork: true"}
	_, first := p.runController("globex", "privileged", p.addRoot("globex"), slices.Concat(onHost, withImageCAs)...)
	withGroup := []string{"{runAsNonRoot: true,", "{runAsNonRoot: true, fsGroup: 2000,"}
	_, second := p.runController("initech", "privileged", p.addRoot("initech"), slices.Concat(onHost, withGroup)...)
	p.launched(first, 1, "done")
	p.launched(second, 1, "done")
	p.launched(first, 2, "done")
	p.checkServers("globex", "globex-1", "globex-2")
	p.checkServers("initech", "initech-1")
	p.eventually("the audit lines", func() bool { return p.hasRelayed("globex") && p.hasRelayed("initech") })
}

// runUnlistedPod runs a tenant that no Credential lists, and that has a token of its own. It stops the broker.
func (p *podPlatform) runUnlistedPod() {
	p.cloud.SetToken("own", ownToken)
	agent, controller := p.runController("own", "restricted", ownToken, withImageCAs...)
	p.launched(controller, 1, "done")
	p.Must(p.brokerPod.stop(syscall.SIGTERM))
	p.launched(controller, 2, "done")
	p.checkServers("own", "own-1", "own-2")
	p.Must(agent.stop(syscall.SIGTERM))
}
