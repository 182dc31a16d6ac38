//go:build e2e

package e2e

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/dynamic"

	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/testing/kubetest"
)

const kubeletNode = "worker"

// A kubeletRig plays the one node of a real API server, and runs its pods with runc. The node is the test's own
// namespaces, so its network and its mounts end with the test. It needs root.
//
//	intercepted(t, func(r *interceptRig) {
//		k := newKubeletRig(r)
//		k.loadImage(archive)
//		pod := k.runPod("default", manifest)
//		k.await(pod.containers["app"].process, "started")
//	})
//
// It makes no cgroup, so no resource is limited. It restarts no container by itself, and updates no volume.
type kubeletRig struct {
	*interceptRig
	*kubetest.Cluster
	api    *kube.Client
	images map[string]nodeImage
	names  *nodeNames
	// serial numbers the pods and the containers.
	serial int
}

// A nodePod is a pod that has started.
type nodePod struct {
	kubeletPod
	k       *kubeletRig
	dir, ip string
	// network is the path of its network namespace, or empty on the node's network.
	network    string
	containers map[string]*nodeContainer
}

func newKubeletRig(r *interceptRig) *kubeletRig {
	r.t.Helper()
	k := &kubeletRig{interceptRig: r, Cluster: kubetest.Start(r.t), images: map[string]nodeImage{}}
	var err error
	k.api, err = kube.Connect(k.Admin)
	k.Must(err)

	// A rootless runc does without cgroups where it cannot write them. This changes only the test's own mounts.
	readOnly := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}
	k.Must(unix.MountSetattr(unix.AT_FDCWD, "/sys/fs/cgroup", unix.AT_RECURSIVE, readOnly))
	// All further mounts are under this one, and go with it.
	k.makeDir(k.Path("node"), 0o700)
	k.Must(unix.Mount("tmpfs", k.Path("node"), "tmpfs", 0, "mode=700"))
	k.t.Cleanup(func() { k.Must(unix.Unmount(k.Path("node"), unix.MNT_DETACH)) })

	k.Apply("{apiVersion: v1, kind: Node, metadata: {name: " + kubeletNode + "}}")
	k.startNetwork()
	return k
}

func (k *kubeletRig) core(resource, namespace string) dynamic.ResourceInterface {
	return k.api.Resource(schema.GroupVersionResource{Version: "v1", Resource: resource}).Namespace(namespace)
}

// post creates an object, or a subresource of the object with its name.
func (k *kubeletRig) post(resource, namespace, object string, subresource ...string) *kube.Object {
	k.t.Helper()
	var o kube.Object
	k.Must(o.UnmarshalJSON([]byte(object)))
	created, err := k.core(resource, namespace).Create(k.t.Context(), &o, metav1.CreateOptions{}, subresource...)
	k.Must(err)
	return created
}

// addNamespace makes one that enforces a Pod Security level. It also does the controller manager's part.
func (k *kubeletRig) addNamespace(name, level string) {
	k.t.Helper()
	k.post("namespaces", "", fmt.Sprintf(`{"apiVersion": "v1", "kind": "Namespace",
		"metadata": {"name": %q, "labels": {"pod-security.kubernetes.io/enforce": %q}}}`, name, level))
	k.post("configmaps", name, fmt.Sprintf(`{"apiVersion": "v1", "kind": "ConfigMap",
		"metadata": {"name": "kube-root-ca.crt"}, "data": {"ca.crt": %q}}`, k.ServerCA))
}

// runDeployment runs one pod of a Deployment.
func (k *kubeletRig) runDeployment(namespace, name string) *nodePod {
	k.t.Helper()
	var pod kube.Object
	template := k.Kubectl("", "-n", namespace, "get", "deployment", name, "-o", "jsonpath={.spec.template}")
	k.Must(json.Unmarshal([]byte(template), &pod.Object))
	pod.SetAPIVersion("v1")
	pod.SetKind("Pod")
	pod.SetGenerateName(name + "-")
	manifest, err := pod.MarshalJSON()
	k.Must(err)
	return k.runPod(namespace, string(manifest))
}

// runPod creates a pod, and runs what the API server has admitted. It returns once the pod is ready.
func (k *kubeletRig) runPod(namespace, manifest string) *nodePod {
	k.t.Helper()
	p := k.schedule(namespace, k.Kubectl(manifest, "-n", namespace, "create", "-f", "-", "-o", "jsonpath={.metadata.name}"))
	p.setUpNetwork()
	for _, volume := range p.Spec.Volumes {
		p.setUpVolume(volume)
	}
	for _, spec := range p.Spec.InitContainers {
		c := p.start(spec)
		if spec.RestartPolicy == "Always" {
			c.awaitProbe(spec.StartupProbe)
		} else {
			k.Must(c.wait())
		}
	}
	for _, spec := range p.Spec.Containers {
		p.start(spec)
	}
	for _, c := range p.containers {
		c.awaitProbe(c.spec.StartupProbe)
		c.awaitProbe(c.spec.ReadinessProbe)
		c.awaitProbe(c.spec.LivenessProbe)
	}
	p.joinServices()
	return p
}

func (k *kubeletRig) schedule(namespace, name string) *nodePod {
	k.t.Helper()
	k.post("pods", namespace, fmt.Sprintf(`{"apiVersion": "v1", "kind": "Binding",
		"metadata": {"name": %q}, "target": {"name": %q}}`, name, kubeletNode), "binding")
	return k.readPod(namespace, name)
}

// readPod returns a pod as the API server has it, with nothing set up.
func (k *kubeletRig) readPod(namespace, name string) *nodePod {
	k.t.Helper()
	object, err := k.core("pods", namespace).Get(k.t.Context(), name, metav1.GetOptions{})
	k.Must(err)
	text, err := object.MarshalJSON()
	k.Must(err)

	k.serial++
	p := &nodePod{k: k, dir: k.Path(fmt.Sprint("node/pod-", k.serial)), containers: map[string]*nodeContainer{}}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&p.kubeletPod); err != nil {
		k.t.Fatalf("the rig cannot run the pod %s as a kubelet would: %v", name, err)
	}
	return p
}

// field returns a value of the downward API.
func (p *nodePod) field(ref *kubeletField) string {
	fields := map[string]string{
		"metadata.name": p.Metadata.Name, "metadata.namespace": p.Metadata.Namespace, "metadata.uid": string(p.Metadata.UID),
		"spec.nodeName": p.Spec.NodeName, "spec.serviceAccountName": p.Spec.ServiceAccountName,
		"status.podIP": p.ip, "status.hostIP": nodeAddress,
	}
	for name, value := range p.Metadata.Labels {
		fields["metadata.labels['"+name+"']"] = value
	}
	for name, value := range p.Metadata.Annotations {
		fields["metadata.annotations['"+name+"']"] = value
	}
	value, known := fields[ref.FieldPath]
	if !known && !strings.HasSuffix(ref.FieldPath, "']") {
		p.k.t.Fatalf("the rig does not know the field %s", ref.FieldPath)
	}
	return value
}

// portOf returns a port that is given by its number, or by its name in one of the containers.
func portOf(port intstr.IntOrString, containers ...kubeletContainer) string {
	for _, c := range containers {
		for _, declared := range c.Ports {
			if port.Type == intstr.String && declared.Name == port.StrVal {
				return strconv.Itoa(declared.ContainerPort)
			}
		}
	}
	return port.String()
}

func (p *nodePod) allContainers() []kubeletContainer {
	return slices.Concat(p.Spec.InitContainers, p.Spec.Containers)
}

// awaitProbe tries a probe, which may be nil, far more often than its period.
func (c *nodeContainer) awaitProbe(probe *kubeletProbe) {
	k := c.pod.k
	k.t.Helper()
	k.eventually("a probe of "+c.spec.Name, func() bool {
		if probe != nil && c.hasEnded() {
			k.t.Fatalf("the container %s has ended: %v", c.spec.Name, c.wait())
		}
		return probe == nil || c.passes(probe)
	})
}

func (c *nodeContainer) passes(probe *kubeletProbe) bool {
	if probe.Exec != nil {
		_, err := c.pod.k.try(c.pod.k.runc(append([]string{"exec", c.id}, probe.Exec.Command...)...)...)
		return err == nil
	}
	get := probe.HTTPGet
	address := net.JoinHostPort(cmp.Or(get.Host, c.pod.ip), portOf(get.Port, c.spec))
	reply, err := (&http.Client{Timeout: 5 * time.Second}).Get(strings.ToLower(get.Scheme) + "://" + address + get.Path)
	if err != nil {
		return false
	}
	defer reply.Body.Close()
	return reply.StatusCode < http.StatusBadRequest
}

// makeDir makes a directory, and any that are missing above it, with a mode that the umask does not change.
func (k *kubeletRig) makeDir(path string, mode os.FileMode) {
	k.t.Helper()
	if _, err := os.Stat(path); err == nil {
		return
	}
	k.makeDir(filepath.Dir(path), mode)
	k.Must(os.Mkdir(path, mode))
	k.Must(os.Chmod(path, mode))
}

func (k *kubeletRig) makeFile(path, text string, mode os.FileMode) {
	k.t.Helper()
	k.makeDir(filepath.Dir(path), 0o755)
	k.Must(os.WriteFile(path, []byte(text), mode))
	k.Must(os.Chmod(path, mode))
}
