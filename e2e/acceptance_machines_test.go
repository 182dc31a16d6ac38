//go:build e2e && acceptance

package e2e

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/credbroker/credbroker/internal/kube"
)

// A deployment is a MachineDeployment with its user data. The spec is its cloudProviderSpec.
type deployment struct {
	name, system, userData string
	spec                   object
}

func ubuntuDeployment(name string, spec object) deployment {
	return deployment{name: name, system: "ubuntu", userData: ubuntuUserData(), spec: spec}
}

func (c *machineCluster) create(name string, cloudProviderSpec object) {
	c.t.Helper()
	c.deploy(ubuntuDeployment(name, cloudProviderSpec))
}

// deploy also plays the operating-system-manager, which writes the user data to a Secret.
func (c *machineCluster) deploy(d deployment) {
	c.t.Helper()
	userData := &kube.Object{Object: object{
		"apiVersion": "v1", "kind": "Secret",
		"metadata": object{
			"name":        d.name + "-" + machineNamespace + "-bootstrap-config",
			"annotations": object{"k8c.io/machine-deployment-revision": "1"},
		},
		"stringData": object{"cloud-config": d.userData},
	}}
	_, err := c.api.Secrets("cloud-init-settings").Create(c.t.Context(), userData, metav1.CreateOptions{})
	c.Must(err)
	c.Must(c.submit(d))
}

// tryToCreate returns the webhook's refusal, if any.
func (c *machineCluster) tryToCreate(name string, cloudProviderSpec object) error {
	return c.submit(ubuntuDeployment(name, cloudProviderSpec))
}

func (c *machineCluster) submit(d deployment) error {
	labels := object{deploymentLabel: d.name}
	manifest := &kube.Object{Object: object{
		"apiVersion": "cluster.k8s.io/v1alpha1", "kind": "MachineDeployment", "metadata": object{"name": d.name},
		"spec": object{
			"replicas": 1, "selector": object{"matchLabels": labels},
			"template": object{
				"metadata": object{"labels": labels},
				"spec": object{
					"metadata": object{}, // On KubeVirt, the webhook adds an annotation here.
					"versions": object{"kubelet": "1.34.3"},
					"providerSpec": object{"value": object{
						"cloudProvider": c.provider, "cloudProviderSpec": d.spec,
						"operatingSystem": d.system, "operatingSystemSpec": object{},
					}},
				},
			},
		},
	}}
	_, err := c.machineAPI("machinedeployments").Create(c.t.Context(), manifest, metav1.CreateOptions{})
	return err
}

func (c *machineCluster) scale(name string, replicas int) {
	c.t.Helper()
	patch := fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, replicas)
	_, err := c.machineAPI("machinedeployments").Patch(c.t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
	c.Must(err)
}

func ofDeployment(name string) metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: deploymentLabel + "=" + name}
}

// machine returns nil if there is none.
func (c *machineCluster) machine(name string) *kube.Object {
	c.t.Helper()
	list, err := c.machineAPI("machines").List(c.t.Context(), ofDeployment(name))
	c.Must(err)
	if len(list.Items) == 0 {
		return nil
	}
	return &list.Items[0]
}

// awaitStatus returns a deployment's Machines, once there are so many and each has a field in its status.
func (c *machineCluster) awaitStatus(name string, replicas int, field string) (machines []kube.Object) {
	c.t.Helper()
	c.until(fmt.Sprintf("status.%s of %d Machines of %s", field, replicas, name), func() bool {
		list, err := c.machineAPI("machines").List(c.t.Context(), ofDeployment(name))
		c.Must(err)
		machines = slices.DeleteFunc(list.Items, func(machine kube.Object) bool { return statusOf(machine, field) == nil })
		return len(machines) == replicas
	})
	return machines
}

func statusOf(machine kube.Object, field string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(machine.Object, "status", field)
	return value
}

// awaitInstance returns once the controller has seen a Machine's instance at the cloud.
func (c *machineCluster) awaitInstance(name string) {
	c.t.Helper()
	c.awaitStatus(name, 1, "addresses")
}

// join registers a Node as the instance's kubelet would, and waits until the Machine has found it.
func (c *machineCluster) join(name string) {
	c.t.Helper()
	c.joinAll(name, 1)
}

// joinAll is join for each Machine of a deployment, and returns their own names.
func (c *machineCluster) joinAll(name string, replicas int) (names []string) {
	c.t.Helper()
	for _, machine := range c.awaitStatus(name, replicas, "addresses") {
		c.registerNode(machine)
		names = append(names, machine.GetName())
	}
	c.awaitStatus(name, replicas, "nodeRef")
	return names
}

func (c *machineCluster) registerNode(machine kube.Object) {
	c.t.Helper()
	node := &kube.Object{Object: object{
		"apiVersion": "v1", "kind": "Node",
		"metadata": object{ // The controller takes it for granted that a Node has labels and annotations.
			"name":        machine.GetName(),
			"labels":      object{"kubernetes.io/hostname": machine.GetName()},
			"annotations": object{"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
		},
		"status": object{"addresses": statusOf(machine, "addresses"), "conditions": []object{{"type": "Ready", "status": "True"}}},
	}}
	_, err := c.coreAPI("nodes").Create(c.t.Context(), node, metav1.CreateOptions{})
	c.Must(err)
}

// remove has the controller delete a deployment's Machine. It scales the MachineSet and not the deployment, since on
// OpenStack the webhook logs in for each change to a deployment, and so admits none while the broker refuses.
func (c *machineCluster) remove(name string) {
	c.t.Helper()
	ctx, sets := c.t.Context(), c.machineAPI("machinesets")
	toZero := []byte(`{"spec": {"replicas": 0}}`)
	c.Must(c.machineAPI("machinedeployments").Delete(ctx, name, metav1.DeleteOptions{}))
	c.until("the deletion of the Machine "+name+" to begin", func() bool {
		// The controller scales the set up again until it has seen that the deployment is deleted.
		list, err := sets.List(ctx, ofDeployment(name))
		c.Must(err)
		for _, set := range list.Items {
			_, err := sets.Patch(ctx, set.GetName(), types.MergePatchType, toZero, metav1.PatchOptions{})
			c.Must(err)
		}
		machine := c.machine(name)
		return machine == nil || machine.GetDeletionTimestamp() != nil
	})
}

func (c *machineCluster) awaitGone(name string) {
	c.t.Helper()
	c.until("the Machine "+name+" to be gone", func() bool { return c.machine(name) == nil })
}

// events returns the messages of a Machine's events or, for no name, those of all Machines.
func (c *machineCluster) events(name string) string {
	c.t.Helper()
	options := metav1.ListOptions{FieldSelector: "involvedObject.kind=Machine"}
	list, err := c.coreAPI("events").Namespace(machineNamespace).List(c.t.Context(), options)
	c.Must(err)
	var messages strings.Builder
	for _, event := range list.Items {
		// An event is named after its Machine, and that after its deployment.
		if strings.HasPrefix(event.GetName(), name) {
			fmt.Fprintln(&messages, event.Object["message"])
		}
	}
	return messages.String()
}
