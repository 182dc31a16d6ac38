//go:build e2e && acceptance

package e2e

import (
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/credbroker/credbroker/internal/kube"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/kubetest"
)

const (
	machineNamespace = "kube-system"
	webhookAddr      = "127.0.0.1:9876"
	// deploymentLabel ties a Machine to its MachineDeployment.
	deploymentLabel = "deployment"
)

// machineKindCRD takes a kind, its plural and its subresources. The webhook does all validation.
const machineKindCRD = `---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[2]s.cluster.k8s.io, annotations: {api-approved.kubernetes.io: "unapproved, for a test"}}
spec:
  group: cluster.k8s.io
  scope: Namespaced
  names: {kind: %[1]s, plural: %[2]s}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: %[3]s
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
`

// machineWebhook takes a resource and the CA of the webhook's certificate.
const machineWebhook = `---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: %[1]s}
webhooks:
  - name: %[1]s.acceptance.test
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
    rules: [{apiGroups: [cluster.k8s.io], apiVersions: [v1alpha1], operations: [CREATE, UPDATE], resources: [%[1]s]}]
    clientConfig: {url: "https://` + webhookAddr + `/%[1]s", caBundle: %[2]s}
`

// machinePrograms are the paths of the stock binaries.
type machinePrograms struct{ controller, webhook string }

// A machineCluster is a real API server with the stock machine-controller and its webhook. The test plays the
// kubelets. Each MachineDeployment has one Machine, which the methods call by the deployment's name.
type machineCluster struct {
	*world
	programs machinePrograms
	provider string
	server   *kubetest.Cluster
	api      *kube.Client

	controller, webhook *process
	// errorMessages has every status.errorMessage that a Machine has had.
	errorMessages Sink
}

func newMachineCluster(w *world, programs machinePrograms, provider string, serverFlags ...string) *machineCluster {
	w.t.Helper()
	cluster := kubetest.Start(w.t, serverFlags...)
	ca := base64.StdEncoding.EncodeToString(w.CA.PEM)
	cluster.Kubectl("{apiVersion: v1, kind: Namespace, metadata: {name: cloud-init-settings}}\n"+
		fmt.Sprintf(machineKindCRD, "Machine", "machines", "{}")+
		fmt.Sprintf(machineKindCRD, "MachineSet", "machinesets", "{status: {}}")+
		fmt.Sprintf(machineKindCRD, "MachineDeployment", "machinedeployments", "{status: {}}")+
		fmt.Sprintf(machineWebhook, "machines", ca)+
		fmt.Sprintf(machineWebhook, "machinedeployments", ca), "create", "--validate=false", "-f", "-")
	cluster.Kubectl("", "wait", "--for=condition=Established", "--timeout=2m", "crd", "--all")

	api, err := kube.Connect(cluster.Admin)
	w.Must(err)
	c := &machineCluster{world: w, programs: programs, provider: provider, server: cluster, api: api}
	c.recordErrorMessages()
	w.t.Cleanup(func() {
		if w.t.Failed() {
			events, _ := cluster.Try("", "-n", machineNamespace, "get", "events", "--sort-by=.lastTimestamp")
			w.t.Logf("the events end:\n%s", events[max(0, len(events)-6000):])
		}
	})
	return c
}

func (c *machineCluster) machineAPI(resource string) dynamic.ResourceInterface {
	version := schema.GroupVersion{Group: "cluster.k8s.io", Version: "v1alpha1"}
	return c.api.Resource(version.WithResource(resource)).Namespace(machineNamespace)
}

func (c *machineCluster) coreAPI(resource string) dynamic.NamespaceableResourceInterface {
	return c.api.Resource(schema.GroupVersionResource{Version: "v1", Resource: resource})
}

// recordErrorMessages watches the Machines until the test ends. A busy API server may end a watch, so each new one
// goes on from the last version seen.
func (c *machineCluster) recordErrorMessages() {
	ctx, machines := c.t.Context(), c.machineAPI("machines")
	list, err := machines.List(ctx, metav1.ListOptions{})
	c.Must(err)
	record := func(line string) { _, _ = io.WriteString(&c.errorMessages, line) } // Nothing makes this Sink fail.
	go func() {
		defer record(watchEnded)
		for version := list.GetResourceVersion(); ; {
			watch, err := machines.Watch(ctx, metav1.ListOptions{ResourceVersion: version})
			if err != nil {
				return
			}
			for event := range watch.ResultChan() {
				if status, failed := event.Object.(*metav1.Status); failed && status.Code == http.StatusGone {
					return // The changes since that version are lost.
				}
				if machine, ok := event.Object.(*kube.Object); ok {
					version = machine.GetResourceVersion()
					message, _, _ := unstructured.NestedString(machine.Object, "status", "errorMessage")
					record(message + "\n")
				}
			}
		}
	}()
}

const watchEnded = "the watch has ended\n"

// adviceOnFinalizers returns the first error message that has told a Machine's owner to remove a finalizer, if any.
// It skips those that also have the warning, unless that is empty.
func (c *machineCluster) adviceOnFinalizers(warning string) string {
	c.t.Helper()
	for line := range strings.Lines(c.errorMessages.String()) {
		if line == watchEnded {
			c.t.Fatal("the watch on Machines ended early, so it may have missed an error message")
		}
		if strings.Contains(line, "finalizer") && (warning == "" || !strings.Contains(line, warning)) {
			return line
		}
	}
	return ""
}

// startPrograms starts the controller and the webhook, in place of any that run, and returns when the webhook answers.
// Like Kubermatic, it gives them a bundle of CAs. The function wrap adds variables and the like to a command line.
func (c *machineCluster) startPrograms(caBundle string, wrap func(command ...string) []string) {
	c.t.Helper()
	crash(c.controller)
	crash(c.webhook)
	c.controller = c.start(wrap(c.programs.controller, "-kubeconfig", c.server.Admin,
		"-ca-bundle", caBundle, "-enable-leader-election=false")...)
	c.webhook = c.start(wrap(c.programs.webhook, "-kubeconfig", c.server.Admin, "-ca-bundle", caBundle,
		"-listen-address", webhookAddr, "-tls-cert-path", c.Path("tls.crt"), "-tls-key-path", c.Path("tls.key"))...)
	c.awaitWebhook()
}

func (c *machineCluster) awaitWebhook() {
	c.t.Helper()
	c.until("the webhook to listen", func() bool {
		conn, err := net.Dial("tcp", webhookAddr)
		if err == nil {
			_ = conn.Close()
		}
		return err == nil
	})
}

func (c *machineCluster) create(name string, cloudProviderSpec object) {
	c.t.Helper()
	userData := &kube.Object{Object: object{
		"apiVersion": "v1", "kind": "Secret",
		"metadata": object{
			"name":        name + "-" + machineNamespace + "-bootstrap-config",
			"annotations": object{"k8c.io/machine-deployment-revision": "1"},
		},
		"stringData": object{"cloud-config": "#cloud-config\nhostname: <MACHINE_NAME>\n"},
	}}
	_, err := c.api.Secrets("cloud-init-settings").Create(c.t.Context(), userData, metav1.CreateOptions{})
	c.Must(err)
	c.Must(c.tryToCreate(name, cloudProviderSpec))
}

// tryToCreate returns the webhook's refusal, if any.
func (c *machineCluster) tryToCreate(name string, cloudProviderSpec object) error {
	labels := object{deploymentLabel: name}
	deployment := &kube.Object{Object: object{
		"apiVersion": "cluster.k8s.io/v1alpha1", "kind": "MachineDeployment", "metadata": object{"name": name},
		"spec": object{
			"replicas": 1, "selector": object{"matchLabels": labels},
			"template": object{
				"metadata": object{"labels": labels},
				"spec": object{
					"metadata": object{}, // On KubeVirt, the webhook adds an annotation here.
					"versions": object{"kubelet": "1.34.3"},
					"providerSpec": object{"value": object{
						"cloudProvider": c.provider, "cloudProviderSpec": cloudProviderSpec,
						"operatingSystem": "ubuntu", "operatingSystemSpec": object{},
					}},
				},
			},
		},
	}}
	_, err := c.machineAPI("machinedeployments").Create(c.t.Context(), deployment, metav1.CreateOptions{})
	return err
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

func (c *machineCluster) awaitStatus(name, field string) (machine *kube.Object, value any) {
	c.t.Helper()
	c.until("status."+field+" of the Machine "+name, func() bool {
		if machine = c.machine(name); machine != nil {
			value, _, _ = unstructured.NestedFieldNoCopy(machine.Object, "status", field)
		}
		return value != nil
	})
	return machine, value
}

// awaitInstance returns once the controller has seen a Machine's instance at the cloud.
func (c *machineCluster) awaitInstance(name string) (machine *kube.Object, addresses any) {
	c.t.Helper()
	return c.awaitStatus(name, "addresses")
}

// join registers a Node as the instance's kubelet would, and waits until the Machine has found it.
func (c *machineCluster) join(name string) {
	c.t.Helper()
	machine, addresses := c.awaitInstance(name)
	node := &kube.Object{Object: object{
		"apiVersion": "v1", "kind": "Node",
		"metadata": object{ // The controller takes it for granted that a Node has labels and annotations.
			"name":        machine.GetName(),
			"labels":      object{"kubernetes.io/hostname": machine.GetName()},
			"annotations": object{"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
		},
		"status": object{"addresses": addresses, "conditions": []object{{"type": "Ready", "status": "True"}}},
	}}
	_, err := c.coreAPI("nodes").Create(c.t.Context(), node, metav1.CreateOptions{})
	c.Must(err)
	c.awaitStatus(name, "nodeRef")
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
