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
    timeoutSeconds: 30
    admissionReviewVersions: [v1]
    rules: [{apiGroups: [cluster.k8s.io], apiVersions: [v1alpha1], operations: [CREATE, UPDATE], resources: [%[1]s]}]
    clientConfig: {url: "https://` + webhookAddr + `/%[1]s", caBundle: %[2]s}
`

// machinePrograms are the paths of the stock binaries.
type machinePrograms struct{ controller, webhook string }

// A machineCluster is a real API server with the stock machine-controller and its webhook. The test plays the
// kubelets. Unless it is scaled, a MachineDeployment has one Machine, which the methods call by the deployment's name.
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
	return c.errorMessageWith("finalizer", warning)
}

// errorMessageWith returns the first of the Machines' terminal errors that has a text and lacks the exception, if any.
func (c *machineCluster) errorMessageWith(text, exception string) string {
	c.t.Helper()
	for line := range strings.Lines(c.errorMessages.String()) {
		if line == watchEnded {
			c.t.Fatal("the watch on Machines ended early, so it may have missed an error message")
		}
		if strings.Contains(line, text) && (exception == "" || !strings.Contains(line, exception)) {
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
