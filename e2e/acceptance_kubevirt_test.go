//go:build e2e && acceptance

package e2e

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"github.com/credbroker/credbroker/internal/kube"
)

func TestAcceptanceKubeVirt(t *testing.T) {
	acceptance(t, func(r *interceptRig) acceptanceCloud {
		cluster, root := r.serveKubeVirt()
		cluster.Kubectl("", "create", "clusterrolebinding", "robot", "--clusterrole=cluster-admin",
			"--serviceaccount="+kubeVirtNamespace+":robot")
		ownToken := strings.TrimSpace(cluster.Kubectl("", "-n", kubeVirtNamespace, "create", "token", "robot"))
		api, err := kube.Connect(cluster.Admin)
		r.Must(err)
		resource := func(name string) dynamic.ResourceInterface {
			version := schema.GroupVersion{Group: "kubevirt.io", Version: "v1"}
			return api.Resource(version.WithResource(name)).Namespace(kubeVirtNamespace)
		}
		machines := resource("virtualmachines")
		r.startInstances(machines, resource("virtualmachineinstances"))

		disk := object{
			"osImage": "https://images.example/ubuntu.img", "size": "10Gi",
			"storageClassName": "disks", "storageAccessType": "ReadWriteOnce",
		}
		return acceptanceCloud{
			credential: kubeVirtSpec,
			root:       root,
			variables: func(fields map[string]string) []string {
				return []string{"KUBEVIRT_KUBECONFIG=" + fields["KUBECONFIG"], "POD_NAMESPACE=" + kubeVirtNamespace}
			},
			provider: "kubevirt",
			spec:     object{"virtualMachine": object{"template": object{"cpus": "1", "memory": "2Gi", "primaryDisk": disk}}},
			ownKeys: object{"auth": object{
				"kubeconfig": base64.StdEncoding.EncodeToString([]byte(kubeVirtConfig(ownToken, nil))),
			}},
			instances: func() int {
				list, err := machines.List(r.t.Context(), metav1.ListOptions{})
				r.Must(err)
				return len(list.Items)
			},
		}
	})
}

// startInstances plays KubeVirt's controller until the test ends: each new VM gets an instance with an address.
func (r *interceptRig) startInstances(machines, instances dynamic.ResourceInterface) {
	ctx := r.t.Context()
	events, err := machines.Watch(ctx, metav1.ListOptions{})
	r.Must(err)
	go func() {
		count := 0
		for event := range events.ResultChan() {
			machine, isMachine := event.Object.(*kube.Object)
			if !isMachine || event.Type != watch.Added {
				continue
			}
			count++
			instance := &kube.Object{Object: object{
				"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance", "metadata": object{"name": machine.GetName()},
				"status": object{"phase": "Running", "interfaces": []object{{"ipAddress": fmt.Sprint("10.3.0.", count)}}},
			}}
			_, _ = instances.Create(ctx, instance, metav1.CreateOptions{}) // Without it, the test's wait for an address fails.
		}
	}()
}
