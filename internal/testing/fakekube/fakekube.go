// Package fakekube is a stand-in for a Kubernetes API server, made of client-go's
// dynamic fake. It adds what the broker relies on and the fake lacks: uids, generations,
// field selectors, reviews of tokens, and failures. It works inside a synctest bubble.
// It checks no schema; the e2e tests do that against a real API server.
package fakekube

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/dev/throwaway"
	"github.com/credbroker/credbroker/internal/kube"
)

// Namespace is where an object goes that names none.
const Namespace = "credbroker"

// Errors to give to Fail.
var (
	ErrDown      = apierrors.NewServiceUnavailable("the API server is down")
	ErrForbidden = apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no role allows it"))
	ErrNotFound  = apierrors.NewNotFound(schema.GroupResource{}, "")
)

var customKinds = []string{"Issuer", "Credential", "Operator", "Bootstrap", "CredentialTemplate"}

// A Cluster is safe for concurrent use.
type Cluster struct {
	// Client is what to give to the broker.
	Client *kube.Client

	tb     testing.TB
	api    *fake.FakeDynamicClient
	signer *throwaway.Issuer

	mu       sync.Mutex
	failures map[string]error             // by resource
	watches  map[string][]watch.Interface // by resource
	accounts map[string]account           // by token
}

// New returns an empty Cluster.
func New(tb testing.TB) *Cluster {
	lists := map[schema.GroupVersionResource]string{resourceOf("Secret"): "SecretList"}
	for _, kind := range customKinds {
		lists[resourceOf(kind)] = kind + "List"
	}
	c := &Cluster{
		tb: tb, api: fake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), lists),
		signer:   throwaway.NewIssuer("https://kubernetes.test"),
		failures: map[string]error{}, watches: map[string][]watch.Interface{}, accounts: map[string]account{},
	}
	c.api.PrependWatchReactor("*", c.watch)
	c.api.PrependReactor("list", "*", c.list)
	c.api.PrependReactor("create", "tokenreviews", c.review)
	c.api.PrependReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		err := c.failure(action.GetResource().Resource)
		return err != nil, nil, err
	})
	c.Client = kube.New(c.api, c.web(), c.signer.URL)
	return c
}

func resourceOf(kind string) schema.GroupVersionResource {
	resource := schema.GroupVersionResource{Version: "v1", Resource: strings.ToLower(kind) + "s"}
	if slices.Contains(customKinds, kind) {
		resource.Group = config.Group
	}
	return resource
}

func (c *Cluster) must(err error) {
	c.tb.Helper()
	if err != nil {
		c.tb.Fatal(err)
	}
}

// Apply creates or replaces each object of a YAML stream. An object that has no status keeps its old one.
func (c *Cluster) Apply(manifests string) {
	c.tb.Helper()
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifests))
	for {
		var o kube.Object
		err := decoder.Decode(&o.Object)
		if errors.Is(err, io.EOF) {
			return
		}
		c.must(err)
		if o.Object != nil {
			c.must(c.apply(&o))
		}
	}
}

func (c *Cluster) apply(o *kube.Object) error {
	if o.GetNamespace() == "" && o.GetKind() != "Node" {
		o.SetNamespace(Namespace)
	}
	resource, tracker := resourceOf(o.GetKind()), c.api.Tracker()
	stored, err := tracker.Get(resource, o.GetNamespace(), o.GetName())
	if err != nil {
		o.SetUID(types.UID(rand.Text()))
		o.SetGeneration(1)
		o.SetCreationTimestamp(metav1.Now())
		return tracker.Create(resource, o, o.GetNamespace())
	}
	old := stored.(*kube.Object)
	o.SetUID(old.GetUID())
	o.SetCreationTimestamp(old.GetCreationTimestamp())
	o.SetGeneration(old.GetGeneration())
	if !reflect.DeepEqual(o.Object["spec"], old.Object["spec"]) {
		o.SetGeneration(old.GetGeneration() + 1)
	}
	if o.Object["status"] == nil {
		o.Object["status"] = old.Object["status"]
	}
	return tracker.Update(resource, o, o.GetNamespace())
}

// Delete removes an object.
func (c *Cluster) Delete(kind, namespace, name string) {
	c.tb.Helper()
	c.must(c.api.Tracker().Delete(resourceOf(kind), namespace, name))
}

// Get returns an object, and ends the test if there is none.
func (c *Cluster) Get(kind, namespace, name string) *kube.Object {
	c.tb.Helper()
	o, err := c.api.Tracker().Get(resourceOf(kind), namespace, name)
	c.must(err)
	return o.(*kube.Object)
}

// Condition returns "STATUS REASON MESSAGE" of an object in Namespace. It is
// empty unless the object has that condition for its present generation.
func (c *Cluster) Condition(kind, name, condition string) string {
	c.tb.Helper()
	o := c.Get(kind, Namespace, name)
	var status struct {
		Conditions []metav1.Condition `json:"conditions"`
	}
	written, _ := o.Object["status"].(map[string]any)
	c.must(runtime.DefaultUnstructuredConverter.FromUnstructured(written, &status))
	found := meta.FindStatusCondition(status.Conditions, condition)
	if found == nil || found.ObservedGeneration != o.GetGeneration() {
		return ""
	}
	return string(found.Status) + " " + found.Reason + " " + found.Message
}

// Calls counts the requests so far with a verb such as "patch", for a resource such as "credentials".
func (c *Cluster) Calls(verb, resource string) (n int) {
	for _, action := range c.api.Actions() {
		if action.Matches(verb, resource) {
			n++
		}
	}
	return n
}

// Fail ends the watches of some resources, such as "secrets", and answers each
// request for them with err. A nil err ends the failure. "jwks" stands for the signing keys.
func (c *Cluster) Fail(err error, resources ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range resources {
		c.failures[resource] = err
		for _, w := range c.watches[resource] {
			w.Stop()
		}
		delete(c.watches, resource)
	}
}

// Hold makes each list of a resource wait until answer is called. Call it before the Cluster is in use.
func (c *Cluster) Hold(resource string) (answer func()) {
	answered := make(chan struct{})
	c.api.PrependReactor("list", resource, func(clienttesting.Action) (bool, runtime.Object, error) {
		<-answered
		return false, nil, nil
	})
	answer = sync.OnceFunc(func() { close(answered) })
	context.AfterFunc(c.tb.Context(), answer)
	return answer
}

func (c *Cluster) failure(resource string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.failures[resource]
}

func selects(selector fields.Selector, o *kube.Object) bool {
	return selector.Matches(fields.Set{"metadata.name": o.GetName()})
}

func (c *Cluster) list(action clienttesting.Action) (bool, runtime.Object, error) {
	_, all, err := clienttesting.ObjectReaction(c.api.Tracker())(action)
	if err != nil {
		return true, nil, err
	}
	selector := action.(clienttesting.ListAction).GetListRestrictions().Fields
	list := all.(*unstructured.UnstructuredList)
	list.Items = slices.DeleteFunc(list.Items, func(o kube.Object) bool { return !selects(selector, &o) })
	return true, list, nil
}

func (c *Cluster) watch(action clienttesting.Action) (bool, watch.Interface, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	request, resource := action.(clienttesting.WatchActionImpl), action.GetResource()
	if err := c.failures[resource.Resource]; err != nil {
		return true, nil, err
	}
	all, err := c.api.Tracker().Watch(resource, request.Namespace, request.ListOptions)
	if err != nil {
		return true, nil, err
	}
	c.watches[resource.Resource] = append(c.watches[resource.Resource], all)
	return true, watch.Filter(all, func(e watch.Event) (watch.Event, bool) {
		return e, selects(request.WatchRestrictions.Fields, e.Object.(*kube.Object))
	}), nil
}

// ApplySecret creates or replaces a Secret of a type, with pairs of keys and values.
func (c *Cluster) ApplySecret(namespace, name, secretType string, keysAndValues ...string) {
	c.tb.Helper()
	data := map[string]any{}
	for pair := range slices.Chunk(keysAndValues, 2) {
		data[pair[0]] = base64.StdEncoding.EncodeToString([]byte(pair[1]))
	}
	c.must(c.apply(&kube.Object{Object: map[string]any{
		"apiVersion": "v1", "kind": "Secret", "type": secretType, "data": data,
		"metadata": map[string]any{"namespace": namespace, "name": name},
	}}))
}
