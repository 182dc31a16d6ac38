//go:build e2e

package e2e

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/crypto/x509roots/fallback/bundle"

	"github.com/credbroker/credbroker/internal/audit"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakehetzner"
	"github.com/credbroker/credbroker/internal/text/pemfile"
)

const (
	imageVersion = "9.8.7"
	brokerHost   = "credbroker.credbroker.svc"
)

// podDocuments takes the CA of the stand-in for the cloud.
const podDocuments = `{apiVersion: credbroker.io/v1, kind: Issuer, metadata: {name: platform}, spec: {kubernetes: {}}}
---
apiVersion: credbroker.io/v1
kind: Operator
metadata: {name: admin}
spec: {callers: [{issuer: platform, subject: "system:serviceaccount:credbroker:admin"}], verbs: [read, revoke, placeholder]}
---
apiVersion: credbroker.io/v1
kind: CredentialTemplate
metadata: {name: hetzner}
spec:
  forEachSecret: {namespace: ` + rootsNamespace + `, namePrefix: cluster-}
  credential:
    tenant: $(name)
    callers:
      - issuer: platform
        subject: system:serviceaccount:$(name):kubermatic-machine-controller
        profile: machine-controller
        podBound: true
    endpoints: [` + fakehetzner.URL + `]
    http: {api: hetzner}
    caBundle: %q
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: admin}}
`

// tenantObjects takes the token that the platform has, and the CAs that it gives its controllers.
const tenantObjects = `{apiVersion: v1, kind: ServiceAccount, metadata: {name: kubermatic-machine-controller}}
---
{apiVersion: v1, kind: Secret, metadata: {name: cloud-credentials}, stringData: {token: %q}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: ca-bundle}, data: {ca-bundle.pem: %q}}
`

// controllerPod has the labels, the names and the CA flag of Kubermatic's machine-controller. It takes a name, and
// further fields of the spec. It also calls a host that only its hostAliases name, and only its own CAs vouch for.
const controllerPod = `apiVersion: v1
kind: Pod
metadata: {name: %s, labels: {app: machine-controller}}
spec:
  %s
  serviceAccountName: kubermatic-machine-controller
  securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  hostAliases: [{ip: ALIASED, hostnames: [registry.internal.example]}]
  initContainers:
    - name: credbroker-agent
      restartPolicy: Always
      image: registry.example/credbroker:9.8.7
      command: [credbroker-agent, --intercept=/intercept, --state-dir=/state, "--metrics-listen=:9912", --extra-ca-file=/own/ca-bundle.pem]
      env:
        - {name: CREDBROKER_ADDR, value: "credbroker.credbroker.svc:8443"}
        - {name: CREDBROKER_CA_FILE, value: /own/ca-bundle.pem}
        - {name: CREDBROKER_TOKEN_FILE, value: /identity/token}
      startupProbe: {httpGet: {path: /readyz, port: 9912}, periodSeconds: 1, failureThreshold: 300}
      securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
      volumeMounts:
        - {name: intercept, mountPath: /intercept}
        - {name: agent-state, mountPath: /state}
        - {name: identity, mountPath: /identity}
        - {name: ca-bundle, mountPath: /own}
  containers:
    - name: machine-controller
      image: controller
      args:
        - -name=$(POD)
        - -type=` + fakehetzner.ServerType + `
        - -image=` + fakehetzner.Image + `
        - -also=https://registry.internal.example
        - -ca-bundle
        - /etc/kubernetes/pki/ca-bundle/ca-bundle.pem
      env:
        - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: HZ_TOKEN, valueFrom: {secretKeyRef: {name: cloud-credentials, key: token}}}
      securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
      volumeMounts:
        - {name: ca-bundle, mountPath: /etc/kubernetes/pki/ca-bundle, readOnly: true}
        - {name: intercept, subPath: hosts, mountPath: /etc/hosts, readOnly: true}
        - {name: intercept, subPath: ca.crt, mountPath: /etc/kubernetes/pki/ca-bundle/ca-bundle.pem, readOnly: true}
  volumes:
    - {name: ca-bundle, configMap: {name: ca-bundle}}
    - {name: intercept, emptyDir: {}}
    - {name: agent-state, emptyDir: {medium: Memory}}
    - {name: identity, projected: {sources: [{serviceAccountToken: {audience: credbroker, path: token}}]}}
`

// A podPlatform is a cluster in which the broker and the controllers are pods.
type podPlatform struct {
	*kubeletRig
	cloud     fakehetzner.Cloud
	brokerPod *nodeContainer
}

// TestPods runs the image that 'make image' builds: as the chart's broker, and as the agent that its webhook adds.
func TestPods(t *testing.T) {
	if os.Getuid() != 0 && os.Getenv("CI") == "" {
		t.Skip("only root can run containers as several users")
	}
	t.Parallel()
	intercepted(t, func(r *interceptRig) {
		p := &podPlatform{kubeletRig: newKubeletRig(r), cloud: fakehetzner.New()}
		p.serveAt(p.cloud, "https://api.hetzner.cloud", "https://elsewhere.example")
		p.buildImages()
		p.installBroker()
		p.runListedPod()
	})
}

func (p *podPlatform) buildImages() {
	checkout, err := filepath.Abs("..")
	p.Must(err)
	term := p.goTerminal()
	term.dir = checkout
	archive := p.Path("node/image.tar")
	term.run(fmt.Sprintf("make image PLATFORMS=linux/%s VERSION=v%s IMAGE_FILE='%s'", runtime.GOARCH, imageVersion, archive))
	p.loadImage(archive)

	// The controller's user is not the agent's.
	dir := p.Path("node/controller")
	term.run("umask 022; CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags=-s -o '" + dir + "/' ./e2e/testdata/controller")
	p.images["controller"] = nodeImage{dir, v1.Config{User: "1000:1000", Entrypoint: []string{"/controller"}}}
}

// installBroker does as the manual says. The broker has only the chart's rights, and its pod's token.
func (p *podPlatform) installBroker() {
	p.addNamespace("credbroker", "restricted")
	p.addNamespace(rootsNamespace, "restricted")
	cert, key := p.CA.Issue(x509.ExtKeyUsageServerAuth, brokerHost)
	p.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Secret, type: kubernetes.io/tls, metadata: {name: credbroker-tls, namespace: credbroker},
		stringData: {tls.crt: %q, tls.key: %q, ca.crt: %q}}`, cert, key, p.CA.PEM))
	values := []string{"image.tag=" + imageVersion, "rootsNamespaces={" + rootsNamespace + "}"}
	p.run(append(deployHelm(p.t, "install credbroker", values...), "--kubeconfig", p.Admin)...)
	p.Kubectl(fmt.Sprintf(podDocuments, p.CA.PEM), "-n", "credbroker", "create", "-f", "-")
	p.cloud.SetToken("acme", rootToken("acme"))
	p.rootSecrets = append(p.rootSecrets, rootToken("acme"))
	p.Apply(fmt.Sprintf("{apiVersion: v1, kind: Secret, type: %s, metadata: {name: cluster-acme, namespace: %s}, stringData: {token: %q}}",
		ours, rootsNamespace, rootToken("acme")))

	p.brokerPod = p.runDeployment("credbroker", "credbroker").containers["credbroker"]
	p.checkConfined(p.brokerPod, 65532)
	Contains(p.t, p.brokerPod.out.String(), imageVersion)
	p.Kubectl("", "-n", "credbroker", "wait", "--for=condition=Accepted", "issuers/platform", "credentialtemplates/hetzner")

	address := p.Kubectl("", "-n", "credbroker", "get", "service", "credbroker", "-o", "jsonpath={.spec.clusterIP}:8443")
	token := p.Kubectl("", "-n", "credbroker", "create", "token", "admin", "--audience", "credbroker")
	p.env = append(p.env, "CREDBROKER_ADDR="+address, "CREDBROKER_SERVER_NAME="+brokerHost, "CREDBROKER_TOKEN_FILE="+p.Write("admin", token))
}

// checkConfined asks the kernel whether a container runs as the restricted profile demands.
func (p *podPlatform) checkConfined(c *nodeContainer, user int) {
	p.t.Helper()
	dir := c.procDir()
	Contains(p.t, p.readFile(dir+"/status"), fmt.Sprintf("Uid:\t%d\t", user), "CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2")
	if err := os.Mkdir(dir+"/root/made", 0o700); err == nil {
		p.t.Errorf("the root of %s is not read-only", c.id)
	}
}

func (p *podPlatform) readFile(path string) string {
	p.t.Helper()
	text, err := os.ReadFile(path)
	p.Must(err)
	return string(text)
}

// addTenant makes a namespace that has only what the platform puts there.
func (p *podPlatform) addTenant(namespace, level, token string) {
	p.addNamespace(namespace, level)
	p.Kubectl(fmt.Sprintf(tenantObjects, token, p.CA.PEM), "-n", namespace, "create", "-f", "-")
}

func (p *podPlatform) runController(namespace, name, fields string) (agent, controller *nodeContainer) {
	p.t.Helper()
	manifest := strings.Replace(fmt.Sprintf(controllerPod, name, fields), "ALIASED", p.addressOf("registry.internal.example"), 1)
	manifest = strings.Replace(manifest, "{runAsNonRoot: true,", `{sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: "0"}], runAsNonRoot: true,`, 1)
	pod := p.runPod(namespace, manifest)
	return pod.containers["credbroker-agent"], pod.containers["machine-controller"]
}

// launched waits for a controller's launch of that number, and wants a text in its result.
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

// relayedFor reports whether the broker's output has the audit line of a launch by a pod.
func (p *podPlatform) relayedFor(pod string) bool {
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
	var fields map[string]string
	p.Must(json.Unmarshal([]byte(p.run("credctl", "placeholder", "cluster-acme", "-o", "json")), &fields))
	p.addTenant("cluster-acme", "restricted", fields["TOKEN"])
	p.serveAt(p.cloud, "https://registry.internal.example")
	agent, controller := p.runController("cluster-acme", "listed", "")
	p.launched(controller, 1, "done")
	p.eventually("the audit line", func() bool { return p.relayedFor("listed") })
	p.checkConfined(agent, 65532)
	p.checkConfined(controller, 1000)

	trusted := pemfile.DER([]byte(p.readFile(controller.procDir() + "/root/etc/kubernetes/pki/ca-bundle/ca-bundle.pem")))
	for root := range bundle.Roots() {
		if root.Constraint == nil && !slices.ContainsFunc(trusted, func(der []byte) bool { return slices.Equal(der, root.Certificate) }) {
			p.t.Fatal("the controller lacks a public CA of the image")
		}
	}

	// The controller's files stay right when the kubelet restarts the agent.
	agent.kill()
	agent = agent.pod.start(agent.spec)
	agent.awaitProbe(agent.spec.StartupProbe)
	p.launched(controller, 2, "done")
	p.checkServers("acme", "listed-1", "listed-2")
}
