//go:build e2e && acceptance

package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/testing/kubetest"
)

const agentContainer = "credbroker-agent"

// newProcessNode returns a kubeletRig that runs containers as plain processes, with startProcess. So the stock programs
// need no image, and stay in a network that has only loopback.
func newProcessNode(r *interceptRig, cluster *kubetest.Cluster, firstSerial int) *kubeletRig {
	api, err := kube.Connect(cluster.Admin)
	r.Must(err)
	return &kubeletRig{interceptRig: r, Cluster: cluster, api: api, serial: firstSerial}
}

// admit creates a pod, fills its volumes, and reports it as running.
func (k *kubeletRig) admit(namespace, manifest string) *nodePod {
	k.t.Helper()
	p := k.readPod(namespace, k.Kubectl(manifest, "-n", namespace, "create", "-f", "-", "-o", "jsonpath={.metadata.name}"))
	for _, volume := range p.Spec.Volumes {
		p.setUpVolume(volume)
	}
	status := fmt.Appendf(nil, `{"status": {"phase": "Running", "startTime": %q}}`, time.Now().UTC().Format(time.RFC3339))
	_, err := k.core("pods", namespace).Patch(k.t.Context(), p.Metadata.Name, types.MergePatchType, status, metav1.PatchOptions{}, "status")
	k.Must(err)
	return p
}

// agent returns the container that the broker's webhook has added, if any.
func (p *nodePod) agent() (_ kubeletContainer, found bool) {
	for _, c := range p.Spec.InitContainers {
		if c.Name == agentContainer {
			return c, true
		}
	}
	return kubeletContainer{}, false
}

// pathOnNode returns where a container's path is, if that is in a volume.
func (p *nodePod) pathOnNode(c kubeletContainer, path string) string {
	found, longest := path, 0
	for _, m := range c.VolumeMounts {
		rest, isUnder := strings.CutPrefix(path+"/", m.MountPath+"/")
		if isUnder && len(m.MountPath) > longest {
			found, longest = filepath.Join(p.volumeDir(m.Name), m.SubPath, rest), len(m.MountPath)
		}
	}
	return found
}

// startProcess runs a container's command with its variables and its /etc/hosts. The paths in both lead into the volumes.
func (p *nodePod) startProcess(c kubeletContainer, moreArgs ...string) *process {
	variables, words := p.command(c, v1.Config{})
	variables = slices.DeleteFunc(variables, func(variable string) bool { return strings.HasPrefix(variable, "KUBERNETES_") })
	for _, list := range [][]string{variables, words} {
		for i, word := range list {
			if name, value, isPair := strings.Cut(word, "="); isPair {
				list[i] = name + "=" + p.pathOnNode(c, value)
			}
		}
	}
	mount := []string{"unshare", "--mount", "sh", "-c", `mount --bind "$0" /etc/hosts && exec "$@"`, p.pathOnNode(c, "/etc/hosts")}
	return p.k.start(slices.Concat(variables, mount, words, moreArgs)...)
}
