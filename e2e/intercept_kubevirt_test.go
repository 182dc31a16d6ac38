//go:build e2e

package e2e

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/kubetest"
	"github.com/credbroker/credbroker/internal/text/pemfile"
)

const (
	kubeVirtServer    = "https://kubevirt.example:6443"
	kubeVirtNamespace = "cluster-acme"
	kubeVirtSpec      = "endpoints: [" + kubeVirtServer + "]\n" +
		"kubevirt: {namespaces: [" + kubeVirtNamespace + "], readSecrets: [headers, robot-token]}"
)

// kubeVirtCRD takes a kind and its plural.
const kubeVirtCRD = `---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[2]s.kubevirt.io}
spec:
  group: kubevirt.io
  scope: Namespaced
  names: {kind: %[1]s, plural: %[2]s}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
`

const kubeVirtObjects = `---
{apiVersion: v1, kind: Namespace, metadata: {name: cluster-acme}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: cluster-acme, name: robot}}
---
{apiVersion: v1, kind: Secret, metadata: {namespace: cluster-acme, name: headers}, stringData: {X-Image: allowed}}
---
apiVersion: v1
kind: Secret
metadata: {namespace: cluster-acme, name: robot-token, annotations: {kubernetes.io/service-account.name: robot}}
type: kubernetes.io/service-account-token
stringData: {token: a-token}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: disks}, provisioner: example.test/disks}
`

// serveKubeVirt puts a real API server that knows KubeVirt's two main kinds at kubeVirtServer.
// It returns the root, whose user may do anything.
func (r *interceptRig) serveKubeVirt() (_ *kubetest.Cluster, root map[string]string) {
	cluster := kubetest.Start(r.t)
	cluster.Kubectl(kubeVirtObjects+fmt.Sprintf(kubeVirtCRD, "VirtualMachine", "virtualmachines")+
		fmt.Sprintf(kubeVirtCRD, "VirtualMachineInstance", "virtualmachineinstances"), "create", "--validate=false", "-f", "-")
	cluster.Kubectl("", "wait", "--for=condition=Established", "--timeout=2m", "crd", "--all")
	roots, err := pemfile.Pool(cluster.ServerCA)
	r.Must(err)
	front := r.proxyTo(cluster.URL)
	front.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}
	r.serveAt(front, kubeVirtServer)
	r.rootSecrets = append(r.rootSecrets, cluster.AdminToken)
	return cluster, map[string]string{"KUBECONFIG": kubeVirtConfig(cluster.AdminToken, r.CA.PEM)}
}

func kubeVirtConfig(token string, ca []byte) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: infra
contexts: [{name: infra, context: {cluster: infra, user: infra, namespace: %s}}]
clusters: [{name: infra, cluster: {server: %q, certificate-authority-data: %q}}]
users: [{name: infra, user: {token: %q}}]
`, kubeVirtNamespace, kubeVirtServer, base64.StdEncoding.EncodeToString(ca), token)
}

func TestInterceptKubeVirt(t *testing.T) {
	t.Parallel()
	intercepted(t, func(r *interceptRig) {
		cluster, root := r.serveKubeVirt()
		r.setRoot("acme", root)
		r.Configure(r.credential("acme", kubeVirtSpec))
		r.startBroker()
		r.startAgent(interceptedPod)
		r.credctl("probe", "acme")
		config := r.Write("kubeconfig", r.placeholder("acme")["KUBECONFIG"])
		program := []string{filepath.Join(os.Getenv("E2E_PEERS"), "kubectl"), "--kubeconfig", config, "--cache-dir", r.Path("cache")}
		kubectl := func(args string) []string { return r.inPod(append(program, strings.Fields(args)...)...) }
		vm := func(name, volume string) string {
			return r.Write(name+".yaml", "{apiVersion: kubevirt.io/v1, kind: VirtualMachine, metadata: {name: "+name+"}, "+
				"spec: {template: {spec: {volumes: [{name: a, "+volume+"}]}}}}")
		}

		r.run(kubectl("create --validate=false -f " + vm("first", "dataVolume: {name: a}"))...)
		watch := r.start(kubectl("get virtualmachines --watch -o name")...)
		r.await(watch, "first")
		r.run(kubectl("create --validate=false -f " + vm("second", "dataVolume: {name: a}"))...)
		r.await(watch, "second")
		r.run(kubectl("delete virtualmachine first")...)
		r.run(kubectl("create secret generic userdata --from-literal userdata=a")...)
		Contains(r.t, r.run(kubectl("get secret headers -o yaml")...), "X-Image")
		Contains(r.t, r.run(kubectl("get storageclasses")...), "disks")

		for args, why := range map[string]string{
			"create token robot":         "gives a credential",
			"get secret robot-token":     "not a Secret of the type Opaque",
			"get secret userdata":        "readSecrets",
			"get virtualmachines -A":     "spec.kubevirt.namespaces",
			"get virtualmachines --as a": "another user",
			"create secret generic a --type kubernetes.io/service-account-token":                       "type Opaque",
			"create --validate=false -f " + vm("third", "serviceAccount: {serviceAccountName: robot}"): "serviceAccount",
		} {
			if out, err := r.try(kubectl(args)...); err == nil || !strings.Contains(out, why) {
				r.t.Errorf("kubectl %s: got %v and %s", args, err, out)
			}
		}
		left := cluster.Kubectl("", "-n", kubeVirtNamespace, "get", "virtualmachines", "-o", "name")
		if left != "virtualmachine.kubevirt.io/second\n" {
			r.t.Errorf("the cluster has %q", left)
		}
	})
}
