//go:build e2e

package e2e

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakehetzner"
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

// A podPlatform is a cluster in which the broker and the controllers are pods.
type podPlatform struct {
	*kubeletRig
	cloud     fakehetzner.Cloud
	brokerPod *nodeContainer
}

// TestPods runs the image that 'make image' builds: as the chart's broker, and as the agent that its webhook adds.
func TestPods(t *testing.T) {
	if os.Getuid() != 0 {
		t.Fatal("only root can run containers as several users; use root, or 'make e2e E2E_FLAGS=-skip=TestPods'")
	}
	t.Parallel()
	intercepted(t, func(r *interceptRig) {
		p := &podPlatform{kubeletRig: newKubeletRig(r), cloud: fakehetzner.New()}
		p.serveAt(p.cloud, "https://api.hetzner.cloud")
		p.addresses[aliasedHost] = aliasedAddress // So no name server learns of it.
		p.serveAt(http.NotFoundHandler(), "https://"+aliasedHost)
		p.buildImages()
		p.installBroker()
		p.runListedPod()
		p.runPodsOnHostNetwork()
		p.runUnlistedPod()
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

	// The controller's image has a user and CAs of its own.
	dir := p.Path("node/controller")
	term.run("umask 022; CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags=-s -o '" + dir + "/' ./e2e/testdata/controller")
	p.makeFile(dir+"/etc/ssl/certs/ca-certificates.crt", string(p.CA.PEM), 0o644)
	p.images["controller"] = nodeImage{dir, v1.Config{User: "1000:1000", Entrypoint: []string{"/controller"}}}
}

// installBroker does as the manual says. The broker has only the chart's rights, and its pod's token.
func (p *podPlatform) installBroker() {
	p.addNamespace("credbroker", "restricted")
	p.addNamespace(rootsNamespace, "restricted")
	cert, key := p.CA.Issue(x509.ExtKeyUsageServerAuth, brokerHost)
	p.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Secret, type: kubernetes.io/tls, metadata: {name: credbroker-tls, namespace: credbroker},
		stringData: {tls.crt: %q, tls.key: %q, ca.crt: %q}}`, cert, key, p.CA.PEM))
	values := []string{"image.tag=" + imageVersion, "rootsNamespaces={" + rootsNamespace + "}", "webhook.enabled=true,drainDelaySeconds=0"}
	p.run(append(deployHelm(p.t, "install credbroker", values...), "--kubeconfig", p.Admin)...)
	p.Kubectl(fmt.Sprintf(podDocuments, p.CA.PEM), "-n", "credbroker", "create", "-f", "-")

	p.brokerPod = p.runDeployment("credbroker", "credbroker").containers["credbroker"]
	p.checkConfined(p.brokerPod, 65532)
	Contains(p.t, p.brokerPod.out.String(), imageVersion)
	p.Kubectl("", "-n", "credbroker", "wait", "--for=condition=Accepted", "issuers/platform", "credentialtemplates/hetzner")

	address := p.Kubectl("", "-n", "credbroker", "get", "service", "credbroker", "-o", "jsonpath={.spec.clusterIP}:8443")
	token := p.Kubectl("", "-n", "credbroker", "create", "token", "admin", "--audience", "credbroker")
	p.env = append(p.env, "CREDBROKER_ADDR="+address, "CREDBROKER_SERVER_NAME="+brokerHost, "CREDBROKER_TOKEN_FILE="+p.Write("admin", token))
}

// checkConfined asks the kernel whether a container runs as a user, with no capability and with a read-only root.
func (p *podPlatform) checkConfined(c *nodeContainer, user uint32) {
	p.t.Helper()
	dir := c.procDir()
	Contains(p.t, p.readFile(dir+"/status"), fmt.Sprintf("Uid:\t%d\t", user), "CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2")
	if err := os.Mkdir(dir+"/root/made", 0o700); !errors.Is(err, syscall.EROFS) {
		p.t.Errorf("the root of %s is not read-only: %v", c.id, err)
	}
	if p.readFile(dir+"/cgroup") != p.readFile("/proc/self/cgroup") {
		p.t.Errorf("%s has a cgroup, which could outlive the test", c.id)
	}
}

func (p *podPlatform) readFile(path string) string {
	p.t.Helper()
	text, err := os.ReadFile(path)
	p.Must(err)
	return string(text)
}
