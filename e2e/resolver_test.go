//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/regions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/credbroker/credbroker/client"
	helper "github.com/credbroker/credbroker/client/openstack"
	"github.com/credbroker/credbroker/internal/kube"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/kubetest"
)

// An exampleController uses the resolver. It has no key in its environment, and reads no field of a Machine itself.
type exampleController struct {
	broker    *client.Client
	tenant    *kube.Client
	transport http.RoundTripper
}

// reconcile logs in for a Machine, and returns the Machine's region as Keystone has it.
func (c exampleController) reconcile(ctx context.Context, name string) (string, error) {
	machines := c.tenant.Resource(schema.GroupVersionResource{Group: "cluster.k8s.io", Version: "v1alpha1", Resource: "machines"})
	machine, err := machines.Namespace("kube-system").Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	value, _, _ := unstructured.NestedMap(machine.Object, "spec", "providerSpec", "value")
	text, err := json.Marshal(value)
	if err != nil {
		return "", err
	}
	resolved, err := c.broker.ResolveProviderSpec(ctx, text, c.tenant.Value)
	if err != nil {
		return "", err
	}

	var spec struct {
		CloudProviderSpec struct{ IdentityEndpoint, Region, Username, Password, ProjectName string }
	}
	if err := json.Unmarshal([]byte(resolved.Spec.Reveal()), &spec); err != nil {
		return "", err
	}
	var cloud *gophercloud.ProviderClient
	if s := spec.CloudProviderSpec; resolved.Name != "" {
		cloud, err = helper.NewProviderClient(ctx, c.broker, resolved.Name, s.IdentityEndpoint, c.transport)
	} else if cloud, err = openstack.NewClient(s.IdentityEndpoint); err == nil {
		cloud.HTTPClient.Transport = c.transport
		err = openstack.Authenticate(ctx, cloud, gophercloud.AuthOptions{Username: s.Username, Password: s.Password, TenantName: s.ProjectName, DomainName: "Default"})
	}
	if err != nil {
		return "", err
	}
	identity := &gophercloud.ServiceClient{ProviderClient: cloud, Endpoint: spec.CloudProviderSpec.IdentityEndpoint + "/"}
	region, err := regions.Get(ctx, identity, spec.CloudProviderSpec.Region).Extract()
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s with %q", region.ID, resolved.Name), nil
}

type countingTransport struct{ atomic.Int32 }

func (c *countingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	c.Add(1)
	return (&http.Transport{DisableKeepAlives: true}).RoundTrip(r)
}

const machineCRD = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: machines.cluster.k8s.io, annotations: {api-approved.kubernetes.io: unapproved}}
spec:
  group: cluster.k8s.io
  scope: Namespaced
  names: {kind: Machine, plural: machines}
  versions: [{name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`

func controllerWithTheResolver(t *testing.T, c *cloud) {
	_, addr := c.serve()
	cluster := kubetest.Start(t)
	cluster.Apply(machineCRD)
	cluster.Kubectl("", "wait", "--for=condition=established", "crd/machines.cluster.k8s.io")
	hostile := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the tenant's server got %s", r.URL) }))
	defer hostile.Close()
	own := c.newAccount(t)
	manifests := fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: own, namespace: kube-system}, stringData: {password: %s, url: %q}}\n", own.password, hostile.URL)
	const reference = "{secretKeyRef: {namespace: kube-system, name: %s, key: %s}}"
	for name, fields := range map[string]string{
		"plain":         "",
		"named":         fmt.Sprintf("password: {machineControllerEnvRef: MACHINE_OTHER}, identityEndpoint: %q", c.url),
		"agreeing":      fmt.Sprintf("identityEndpoint: %q, projectName: %s, domainName: Default", c.url, c.project),
		"own":           fmt.Sprintf("identityEndpoint: %q, username: %s, projectName: %s, password: "+reference, c.url, own.name, own.project, "own", "password"),
		"attack":        fmt.Sprintf("identityEndpoint: %q", hostile.URL),
		"hidden-attack": fmt.Sprintf("identityEndpoint: "+reference, "own", "url"),
		"half-attack":   fmt.Sprintf("identityEndpoint: %q, username: me, password: "+reference, hostile.URL, "absent", "password"),
		"other-project": "projectName: " + c.otherProject,
	} {
		manifests += fmt.Sprintf("---\napiVersion: cluster.k8s.io/v1alpha1\nkind: Machine\nmetadata: {name: %s, namespace: kube-system}\n"+
			"spec: {providerSpec: {value: {cloudProvider: openstack, cloudProviderSpec: {region: %s, %s}}}}\n", name, keystoneRegion, fields)
	}
	cluster.Apply("---\n" + manifests)

	tenant, err := kube.Connect(cluster.Admin)
	c.Must(err)
	broker, err := client.New(client.Config{Addr: addr, CAFile: c.Path("ca.crt"), TokenFile: c.Write("token", c.Issuer.Token(Subject("acme"), time.Hour))})
	c.Must(err)
	defer broker.Close()
	for name, want := range map[string]string{
		"plain": `RegionOne with "acme"`, "agreeing": `RegionOne with "acme"`, "own": `RegionOne with ""`,
		"attack": "ENDPOINT_NOT_PAIRED cloudProviderSpec.identityEndpoint", "hidden-attack": "ENDPOINT_NOT_PAIRED cloudProviderSpec.identityEndpoint",
		"half-attack": "LOOKUP_FAILED cloudProviderSpec.password", "other-project": "ENDPOINT_NOT_PAIRED cloudProviderSpec.projectName",
		"named": "NOT_ALLOWED cloudProviderSpec.password",
	} {
		calls := &countingTransport{}
		got, err := exampleController{broker, tenant, calls}.reconcile(t.Context(), name)
		if failure, ok := errors.AsType[*client.Error](err); ok {
			got = failure.Reason + " " + failure.Field
		}
		if got != want || (err == nil) != (calls.Load() > 0) {
			t.Errorf("%s: got %q (%v) after %d calls, want %s", name, got, err, calls.Load(), want)
		}
	}

	c.Write("machines.yaml", cluster.Kubectl("", "get", "machines", "-A", "-o", "yaml"))
	out := c.fails(c.as(Operator), "credctl", "resolve", "-f", "machines.yaml", "--kubeconfig", cluster.Admin,
		"--preset", "machine-controller", "--issuer", "platform", "--subject", Subject("acme"))
	for _, pattern := range []string{`plain +relayed`, `/own +tenant's own`, `agreeing +denied .* bypasses the agent`, `half-attack +denied .*password is empty though`} {
		if !regexp.MustCompile(pattern).MatchString(out) || strings.Contains(out, own.password) {
			t.Errorf("want %s in:\n%s", pattern, out)
		}
	}
}
