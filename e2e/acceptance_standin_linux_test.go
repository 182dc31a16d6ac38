//go:build e2e && acceptance

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	kubermaticID     = awsClusterID
	clusterNamespace = "cluster-" + kubermaticID
	clusterURL       = "https://" + kubermaticID + ".seed.kubermatic.example:6443"
	// secondID is a cluster that has only its Cluster and its Secrets, and no pods yet.
	secondID = "b3n8w5t6rc"
)

// kubermaticCRD takes a kind, its plural and its scope.
const kubermaticCRD = `---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[2]s.kubermatic.k8c.io}
spec:
  group: kubermatic.k8c.io
  scope: %[3]s
  names: {kind: %[1]s, plural: %[2]s}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`

// kubermaticCluster takes an id, a cloud, the cluster's kubeconfig and its root.
const kubermaticCluster = `---
{apiVersion: v1, kind: Namespace, metadata: {name: cluster-%[1]s}}
---
apiVersion: kubermatic.k8c.io/v1
kind: Cluster
metadata: {name: %[1]s}
spec: {cloud: {dc: first, %[2]s: {
  credentialsReference: {namespace: kubermatic, name: credential-%[2]s-%[1]s},
  roleARN: "arn:aws:iam::` + motoAccount + `:role/kubernetes-%[1]s-control-plane"}}}
status: {address: {url: "https://%[1]s.seed.kubermatic.example:6443"}}
---
{apiVersion: v1, kind: Secret, metadata: {name: admin-kubeconfig, namespace: cluster-%[1]s}, stringData: {kubeconfig: %[3]q}}
---
apiVersion: v1
kind: Secret
metadata: {name: credential-%[2]s-%[1]s, namespace: kubermatic, labels: {project-id: acme}}
stringData: %[4]s
`

// A workload is one pod that Kubermatic keeps running. Its Secrets are in its own namespace.
type workload struct {
	node                      *kubeletRig
	namespace, label, account string
	// hasVariables gives it the keys of cloud-credentials, and mounts is a Secret for a volume.
	hasVariables bool
	mounts       string
	// command is empty for a pod whose program is not run.
	command    []string
	callsCloud bool

	pod       *nodePod
	revision  string
	processes []*process
}

// A kubermaticStandIn does what Kubermatic does with a root: it copies it, and keeps the pods running that use the copies.
// It acts only in reconcile.
type kubermaticStandIn struct {
	*interceptRig
	cloud        kubermaticCloud
	seed, tenant *kubeletRig
	machines     *machineCluster
	workloads    []*workload
}

func jsonOf(value any) string {
	text, _ := json.Marshal(value) // The values are maps, lists and strings.
	return string(text)
}

func newKubermaticStandIn(r *interceptRig, cloud kubermaticCloud, seed *kubeletRig, machines *machineCluster) *kubermaticStandIn {
	const tenantSerials = 1000 // The two nodes keep their pods in one directory.
	s := &kubermaticStandIn{interceptRig: r, cloud: cloud, seed: seed, machines: machines}
	s.tenant = newProcessNode(r, machines.server, tenantSerials)
	seed.Kubectl(fmt.Sprintf(kubermaticCRD, "Cluster", "clusters", "Cluster")+fmt.Sprintf(kubermaticCRD, "Preset", "presets", "Cluster")+
		fmt.Sprintf(kubermaticCRD, "Seed", "seeds", "Namespaced"), "create", "-f", "-")
	seed.Kubectl("", "wait", "--for=condition=Established", "--timeout=2m", "crd", "--all")
	seed.Kubectl(fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: kubermatic}}
---
{apiVersion: kubermatic.k8c.io/v1, kind: Seed, metadata: {name: seed, namespace: kubermatic},
  spec: {datacenters: {first: {spec: {aws: {region: %s}}}}}}
---
{apiVersion: kubermatic.k8c.io/v1, kind: Preset, metadata: {name: shared}, spec: {%s: %s}}
`, home, cloud.provider, jsonOf(cloud.secret(cloud.root))), "create", "-f", "-")
	s.addCluster(kubermaticID, cloud.secret(cloud.root))

	s.listWorkloads()
	bundle := fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: ca-bundle}, data: {ca-bundle.pem: %q}}", r.CA.PEM)
	for _, w := range s.workloads {
		account := "{apiVersion: v1, kind: ServiceAccount, metadata: {name: " + w.account + "}}"
		w.node.Kubectl("---\n"+account+"\n---\n"+bundle, "-n", w.namespace, "apply", "-f", "-")
	}
	return s
}

func (s *kubermaticStandIn) addCluster(id string, root map[string]string) {
	kubeconfig := s.tenant.Kubectl("", "config", "view", "--raw", "--flatten")
	s.seed.Kubectl(fmt.Sprintf(kubermaticCluster, id, s.cloud.provider, kubeconfig, jsonOf(root)), "create", "-f", "-")
}

func (s *kubermaticStandIn) listWorkloads() {
	programs := s.machines.programs
	shared := []string{"-kubeconfig=" + s.tenant.Admin, "-ca-bundle=" + platformBundle}
	s.workloads = []*workload{
		{
			label: "app=machine-controller", account: "kubermatic-machine-controller", hasVariables: true, callsCloud: true,
			command: slices.Concat([]string{programs.controller, "-enable-leader-election=false"}, shared),
		},
		{
			label: "app=machine-controller-webhook", account: "kubermatic-machine-controller-webhook", hasVariables: true, callsCloud: true,
			command: slices.Concat([]string{
				programs.webhook, "-listen-address=" + webhookAddr,
				"-tls-cert-path=" + s.Path("tls.crt"), "-tls-key-path=" + s.Path("tls.key"),
			}, shared),
		},
		{label: "app=usercluster-webhook", account: "usercluster-webhook", hasVariables: true, callsCloud: true},
		{label: "app=" + s.cloud.provider + "-cloud-controller-manager", account: "default", mounts: "cloud-config", callsCloud: true},
		{label: "app=controller-manager", account: "default", mounts: "cloud-config"},
		{label: "app=operating-system-manager", account: "operating-system-manager", hasVariables: true},
	}
	for _, w := range s.workloads {
		w.node, w.namespace = s.seed, clusterNamespace
	}
	for name, account := range map[string]string{"seed-controller-manager": "seed", "webhook": "webhook", "api": "api"} {
		s.workloads = append(s.workloads, &workload{
			node: s.seed, namespace: "kubermatic", callsCloud: true,
			label: "app.kubernetes.io/name=kubermatic-" + name, account: "kubermatic-" + account,
		})
	}
	if s.cloud.hasCSI {
		for component, account := range map[string]string{"controllerplugin": "controller", "nodeplugin": "node"} {
			s.workloads = append(s.workloads, &workload{
				node: s.tenant, namespace: "kube-system", mounts: "cloud-config-csi", callsCloud: account == "controller",
				label: "app=openstack-cinder-csi,component=" + component, account: "csi-cinder-" + account + "-sa",
			})
		}
	}
}

// secretData returns a Secret's keys and values.
func secretData(node *kubeletRig, namespace, name string) map[string]string {
	reader := &nodePod{k: node}
	reader.Metadata.Namespace = namespace
	return reader.data("secrets", name, false)
}

func (s *kubermaticStandIn) origin(id string) map[string]string {
	return secretData(s.seed, "kubermatic", "credential-"+s.cloud.provider+"-"+id)
}

// reconcile makes the copies, and replaces each pod that has been deleted. On the seed it also replaces those whose Secret
// has changed. Kubermatic does not do that for a CSI driver.
func (s *kubermaticStandIn) reconcile() {
	s.t.Helper()
	root := s.origin(kubermaticID)
	config := map[string]string{"config": s.cloud.config(root)}
	write := func(node *kubeletRig, namespace, name string, data map[string]string) {
		secret := object{"apiVersion": "v1", "kind": "Secret", "metadata": object{"name": name}, "stringData": data}
		node.Kubectl(jsonOf(secret), "-n", namespace, "apply", "--server-side", "-f", "-") // This leaves no annotation with the data.
	}
	write(s.seed, clusterNamespace, "cloud-credentials", root)
	write(s.seed, clusterNamespace, "cloud-config", config)
	if s.cloud.hasCSI {
		write(s.tenant, "kube-system", "cloud-config-csi", config)
	}

	for _, w := range s.workloads {
		var revision string
		if w.hasVariables {
			revision = jsonOf(root)
		} else if w.mounts == "cloud-config" {
			revision = jsonOf(config)
		}
		if !s.isRunning(w) || revision != w.revision {
			w.revision = revision
			s.replace(w)
		}
	}
	s.machines.awaitWebhook()
}

func (s *kubermaticStandIn) isRunning(w *workload) bool {
	if w.pod == nil {
		return false
	}
	_, err := w.node.core("pods", w.namespace).Get(s.t.Context(), w.pod.Metadata.Name, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		s.Must(err)
	}
	return err == nil
}

func (s *kubermaticStandIn) replace(w *workload) {
	s.t.Helper()
	for _, p := range w.processes {
		crash(p)
	}
	if s.isRunning(w) {
		s.Must(w.node.core("pods", w.namespace).Delete(s.t.Context(), w.pod.Metadata.Name, metav1.DeleteOptions{}))
	}
	w.pod, w.processes = w.node.admit(w.namespace, s.manifest(w)), nil
	if w.command == nil {
		return
	}
	if spec, hasAgent := w.pod.agent(); hasAgent {
		agent := w.pod.startProcess(spec, "--metrics-listen=127.0.0.1:0") // The pods share one network.
		s.awaitServing(agent)
		w.processes = append(w.processes, agent)
	}
	w.processes = append(w.processes, w.pod.startProcess(w.pod.Spec.Containers[0]))
}

// manifest names a pod after its account or, where that is shared, its label.
func (s *kubermaticStandIn) manifest(w *workload) string {
	name, labels := w.account, object{}
	for label := range strings.SplitSeq(w.label, ",") {
		key, value, _ := strings.Cut(label, "=")
		labels[key] = value
		if w.account == "default" {
			name = value
		}
	}
	var variables []object
	if w.hasVariables {
		for _, variable := range slices.Sorted(maps.Keys(s.cloud.keys)) {
			ref := object{"name": "cloud-credentials", "key": s.cloud.keys[variable]}
			variables = append(variables, object{"name": variable, "valueFrom": object{"secretKeyRef": ref}})
		}
	}
	volumes := []object{{"name": "ca-bundle", "configMap": object{"name": "ca-bundle"}}}
	mounts := []object{{"name": "ca-bundle", "mountPath": strings.TrimSuffix(platformBundle, "/ca-bundle.pem")}}
	if w.mounts != "" {
		volumes = append(volumes, object{"name": "cloud-config", "secret": object{"secretName": w.mounts}})
		mounts = append(mounts, object{"name": "cloud-config", "mountPath": "/etc/kubernetes/cloud"})
	}
	return jsonOf(object{
		"apiVersion": "v1", "kind": "Pod", "metadata": object{"name": name, "labels": labels},
		"spec": object{
			"serviceAccountName": w.account, "automountServiceAccountToken": false, "volumes": volumes,
			"containers": []object{{"name": "main", "image": "main", "command": w.command, "env": variables, "volumeMounts": mounts}},
		},
	})
}
