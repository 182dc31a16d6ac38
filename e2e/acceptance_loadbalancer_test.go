//go:build e2e && acceptance

package e2e

import (
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/providers/profiles"
	"github.com/credbroker/credbroker/internal/testing/kubetest"
)

const (
	balancedService = "web"
	servicePort     = 443
	serviceNodePort = 30443

	uninitializedTaint = "node.cloudprovider.kubernetes.io/uninitialized"
)

// A balancingCloud describes a cloud and its stock cloud controller to balanceAService.
type balancingCloud struct {
	// credential and root are as in acceptanceCloud.
	credential string
	root       map[string]string
	// command returns the controller's variables, its path and its cloud's own flags, for a placeholder.
	command func(fields map[string]string) []string

	// launch makes a server, as the account's owner, and returns the name and the address that its kubelet would register.
	launch func(name string) (node, address string)
	// forwardings returns what all load balancers of the account do.
	forwardings func() []forwarding
	// leftovers counts the load balancers, and whatever else the controller makes for them.
	leftovers func() int
}

// A forwarding leads from a load balancer's port to a port of a server, which has the name of its Node.
type forwarding struct {
	from   int
	server string
	to     int
}

// A balancing is a real API server with a stock cloud controller. The test plays the kubelets.
type balancing struct {
	*interceptRig
	cloud           balancingCloud
	nodes, services dynamic.ResourceInterface
}

// balanceAService has a cloud controller make, change and delete a load balancer, on a placeholder.
func balanceAService(r *interceptRig, cloud balancingCloud) {
	cluster := kubetest.Start(r.t)
	api, err := kube.Connect(cluster.Admin)
	r.Must(err)
	core := schema.GroupVersion{Version: "v1"}
	b := &balancing{
		interceptRig: r, cloud: cloud,
		nodes:    api.Resource(core.WithResource("nodes")),
		services: api.Resource(core.WithResource("services")).Namespace("default"),
	}

	fields := r.startUnder(profiles.CloudController, cloud.root, cloud.credential)
	flags := []string{"--kubeconfig", cluster.Admin, "--leader-elect=false", "--secure-port=0", "--webhook-secure-port=0"}
	controller := r.start(r.inPod(append(cloud.command(fields), flags...)...)...)
	r.until("the controller to start", func() bool { return strings.Contains(controller.out.String(), `Started "service`) })
	calls := &meter{world: r.world}
	calls.count("at the start")

	first := b.join("first")
	calls.count("to initialize a Node")
	b.createService()
	b.awaitForwardingTo(first)
	r.t.Log("a Node was initialized, and a Service got a load balancer")
	calls.count("to create a load balancer")

	second := b.join("second")
	b.awaitForwardingTo(first, second)
	r.t.Log("the load balancer got a second Node")
	calls.count("to initialize a second Node and add it")
	calls.rest("2 Nodes and a load balancer")

	if cloud.leftovers() == 0 {
		r.t.Fatal("the test does not see the Service's resources at the cloud, so it could not see any that are left")
	}
	b.deleteService()
	if left := cloud.leftovers(); left > 0 {
		r.t.Errorf("the Service has left %d resources at the cloud", left)
	}
	r.t.Log("the Service was deleted")
	calls.count("to delete the load balancer")
	r.expectNoRefusal(profiles.CloudController)
}

// join launches a server and registers its Node as a kubelet would. It returns the Node's name once the controller has
// initialized it.
func (b *balancing) join(server string) string {
	b.t.Helper()
	name, address := b.cloud.launch(server)
	uninitialized := object{"key": uninitializedTaint, "value": "true", "effect": "NoSchedule"}
	node := &kube.Object{Object: object{
		"apiVersion": "v1", "kind": "Node",
		"metadata": object{"name": name, "labels": object{"kubernetes.io/hostname": name}},
		"spec":     object{"taints": []object{uninitialized}},
		"status": object{
			// OpenStack's controller would skip a Node with no address, and not come back to it.
			"addresses":  []object{{"type": "InternalIP", "address": address}},
			"conditions": []object{{"type": "Ready", "status": "True"}},
		},
	}}
	_, err := b.nodes.Create(b.t.Context(), node, metav1.CreateOptions{})
	b.Must(err)
	b.awaitField(b.nodes, name, "spec", "providerID")
	b.until("the Node "+name+" to lose its taint", func() bool {
		node, err := b.nodes.Get(b.t.Context(), name, metav1.GetOptions{})
		b.Must(err)
		return !strings.Contains(fmt.Sprint(node.Object["spec"]), uninitializedTaint)
	})
	return name
}

func (b *balancing) awaitField(resources dynamic.ResourceInterface, name string, path ...string) {
	b.t.Helper()
	b.until(fmt.Sprint("the field ", path, " of ", name), func() bool {
		resource, err := resources.Get(b.t.Context(), name, metav1.GetOptions{})
		b.Must(err)
		_, found, _ := unstructured.NestedFieldNoCopy(resource.Object, path...)
		return found
	})
}

func (b *balancing) createService() {
	b.t.Helper()
	service := &kube.Object{Object: object{
		"apiVersion": "v1", "kind": "Service", "metadata": object{"name": balancedService},
		"spec": object{"type": "LoadBalancer", "ports": []object{{"port": servicePort, "nodePort": serviceNodePort}}},
	}}
	_, err := b.services.Create(b.t.Context(), service, metav1.CreateOptions{})
	b.Must(err)
	b.awaitField(b.services, balancedService, "status", "loadBalancer", "ingress")
}

func (b *balancing) awaitForwardingTo(servers ...string) {
	b.t.Helper()
	var want []forwarding
	for _, server := range servers {
		want = append(want, forwarding{servicePort, server, serviceNodePort})
	}
	b.until(fmt.Sprint("the cloud to forward just ", want), func() bool {
		got := b.cloud.forwardings()
		isMissing := func(f forwarding) bool { return !slices.Contains(got, f) }
		return len(got) == len(want) && !slices.ContainsFunc(want, isMissing)
	})
}

// deleteService returns once the controller has removed its finalizer.
func (b *balancing) deleteService() {
	b.t.Helper()
	b.Must(b.services.Delete(b.t.Context(), balancedService, metav1.DeleteOptions{}))
	b.until("the Service to be gone", func() bool {
		_, err := b.services.Get(b.t.Context(), balancedService, metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
}
