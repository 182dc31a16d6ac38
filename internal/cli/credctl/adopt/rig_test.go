package adopt

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"

	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/kube/inject"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakekube"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	lastApplied = "kubectl.kubernetes.io/last-applied-configuration"
	awsSpec     = "endpoints: [" + Endpoint + "], aws: {stsEndpoint: '" + STSURL + "'}"
	controller  = `{issuer: platform, subject: "system:serviceaccount:$(name):kubermatic-machine-controller"}`
)

var (
	from = Name{"kubermatic", "credential-acme"}
	to   = Name{"roots", "cluster-acme"}
)

type values = map[string]string

// A rig is a real broker, and the cluster that it shares with an Adopter.
type rig struct {
	*Rig
	t       *testing.T
	cluster *api
	adopter Adopter
	job     Job
	// around stands in for each call that the Adopter makes, to a cluster or the broker.
	around func(what string, call func() error) error
}

// An api adds versions, conflicts and pages to the stand-in for Kubernetes, and lists any resource.
type api struct {
	*fakekube.Cluster
	rig     *rig
	version int
	objects map[string][]kube.Object // by resource
	// refused is the resource that may not be listed.
	refused string
}

func (r *rig) newAPI(fake *fakekube.Cluster, name string) (*api, Cluster) {
	a := &api{Cluster: fake, rig: r, objects: map[string][]kube.Object{}}
	return a, Cluster{kube.New(a, nil, ""), name}
}

func (a *api) Resource(gvr schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	fake := a.Client.Resource(gvr)
	return resource{fake, fake, a, gvr.Resource}
}

type resource struct {
	dynamic.ResourceInterface
	all  dynamic.NamespaceableResourceInterface
	api  *api
	name string
}

func (r resource) Namespace(name string) dynamic.ResourceInterface {
	r.ResourceInterface = r.all.Namespace(name)
	return r
}

func (r resource) Get(ctx context.Context, name string, options metav1.GetOptions, _ ...string) (o *kube.Object, _ error) {
	err := r.api.rig.around("get "+name, func() (err error) {
		for _, found := range r.api.objects[r.name] {
			if found.GetName() == name {
				o = &found
				return nil
			}
		}
		o, err = r.ResourceInterface.Get(ctx, name, options)
		return err
	})
	return o, err
}

func (r resource) Create(ctx context.Context, o *kube.Object, options metav1.CreateOptions, _ ...string) (*kube.Object, error) {
	err := r.api.rig.around("write "+o.GetName(), func() (err error) {
		o, err = r.ResourceInterface.Create(ctx, r.api.stamp(o), options)
		return err
	})
	return o, err
}

func (r resource) Update(ctx context.Context, o *kube.Object, options metav1.UpdateOptions, _ ...string) (*kube.Object, error) {
	err := r.api.rig.around("write "+o.GetName(), func() error {
		old, err := r.ResourceInterface.Get(ctx, o.GetName(), metav1.GetOptions{})
		if err != nil {
			return err
		}
		if o.GetResourceVersion() != "" && o.GetResourceVersion() != old.GetResourceVersion() {
			return apierrors.NewConflict(schema.GroupResource{}, o.GetName(), errors.New("it has changed"))
		}
		o, err = r.ResourceInterface.Update(ctx, r.api.stamp(o), options)
		return err
	})
	return o, err
}

// List gives two objects to a page.
func (r resource) List(ctx context.Context, options metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	page := &unstructured.UnstructuredList{}
	return page, r.api.rig.around("list "+r.name, func() error {
		all, isServed := r.api.objects[r.name]
		switch {
		case r.name == r.api.refused:
			return fakekube.ErrForbidden
		case r.name == "secrets":
			list, err := r.ResourceInterface.List(ctx, metav1.ListOptions{})
			r.api.rig.Must(err)
			selector, err := labels.Parse(options.LabelSelector)
			r.api.rig.Must(err)
			all = slices.DeleteFunc(list.Items, func(o kube.Object) bool { return !selector.Matches(labels.Set(o.GetLabels())) })
			slices.SortFunc(all, func(a, b kube.Object) int { return strings.Compare(a.GetName(), b.GetName()) })
		case !isServed && r.name != "pods":
			return fakekube.ErrNotFound
		}
		start, _ := strconv.Atoi(options.Continue)
		page.Items = all[start:min(start+2, len(all))]
		if start+2 < len(all) {
			page.SetContinue(strconv.Itoa(start + 2))
		}
		return nil
	})
}

func (a *api) stamp(o *kube.Object) *kube.Object {
	a.version++
	o = o.DeepCopy()
	o.SetResourceVersion(strconv.Itoa(a.version))
	return o
}

func (a *api) add(resource, manifest string) {
	var o kube.Object
	a.rig.Must(yaml.Unmarshal([]byte(manifest), &o.Object))
	a.objects[resource] = append(a.objects[resource], o)
}

func (a *api) addPod(name, account, labels string, hasAgent bool) {
	namespace, name, _ := strings.Cut(name, "/")
	agent := ""
	if hasAgent {
		agent = "{name: credbroker-agent, args: [--intercept=/intercept]}"
	}
	a.add("pods", fmt.Sprintf("{metadata: {namespace: %s, name: %s, labels: {%s}}, spec: {serviceAccountName: %s, initContainers: [%s]}}",
		namespace, name, labels, account, agent))
}

// edit changes a Secret as somebody else would, and creates it if need be.
func (a *api) edit(name Name, change func(*kube.Object)) {
	secrets, ctx := a.Client.Secrets(name.Namespace), a.rig.t.Context()
	o, err := secrets.Get(ctx, name.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		o = &kube.Object{Object: map[string]any{"apiVersion": "v1", "kind": "Secret", "type": "Opaque", "data": map[string]any{}}}
		o.SetNamespace(name.Namespace)
		o.SetName(name.Name)
		change(o)
		_, err = secrets.Create(ctx, a.stamp(o), metav1.CreateOptions{})
	} else {
		change(o)
		_, err = secrets.Update(ctx, a.stamp(o), metav1.UpdateOptions{})
	}
	a.rig.Must(err)
}

func (a *api) set(name Name, data values) {
	a.edit(name, func(o *kube.Object) {
		for key, value := range data {
			o.Object["data"].(map[string]any)[key] = base64.StdEncoding.EncodeToString([]byte(value))
		}
	})
}

// secret returns an empty Secret if there is none.
func (a *api) secret(name Name) *secret {
	o, err := a.Client.Secrets(name.Namespace).Get(a.rig.t.Context(), name.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		o = &kube.Object{}
	}
	s, err := newSecret(Cluster{}, name, o)
	a.rig.Must(err)
	return s
}

// content is all of a Secret but its version.
func (a *api) content(name Name) string {
	o := a.secret(name).object
	o.SetResourceVersion("")
	text, err := json.Marshal(o.Object)
	a.rig.Must(err)
	return string(text)
}

func (a *api) value(name Name, key string) string { return string(a.secret(name).data[key]) }

func withRig(t *testing.T, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Rig: New(t), t: t, job: Job{From: from, To: to}}
		r.passCalls()
		r.cluster, r.adopter.Platform = r.newAPI(r.UseCluster(), "the seed")
		r.template(controller, awsSpec)
		hook := grpc.WithChainUnaryInterceptor(
			func(ctx context.Context, method string, in, out any, c *grpc.ClientConn, invoke grpc.UnaryInvoker, o ...grpc.CallOption) error {
				return r.around(method[strings.LastIndex(method, "/")+1:], func() error { return invoke(ctx, method, in, out, c, o...) })
			})
		targets, err := inject.BuiltIn(inject.Platforms...)
		r.Must(err)
		r.adopter.Roots, r.adopter.Targets, r.adopter.Progress = r.adopter.Platform, targets, func(string) {}
		r.adopter.Timeout, r.adopter.Wait = 30*time.Second, time.Minute
		r.adopter.Broker = pb.NewAdminServiceClient(r.Start().Client(Target, "adopter", hook).Conn())
		test(r)
		if text := r.Audit.String() + r.Log.String(); strings.Contains(text, "marker") {
			t.Errorf("a root is in:\n%s", text)
		}
	})
}

func (r *rig) passCalls() { r.around = func(_ string, call func() error) error { return call() } }

func (r *rig) template(callers, rest string) {
	r.configure(fmt.Sprintf(`{apiVersion: credbroker.io/v1, kind: CredentialTemplate, metadata: {name: fleet},
  spec: {forEachSecret: {namespace: roots}, credential: {callers: [%s], caBundle: %q, %s}}}`, callers, r.CA.PEM, rest))
}

func (r *rig) configure(documents string) {
	r.Configure(documents + "\n---\n{apiVersion: credbroker.io/v1, kind: Operator, metadata: {name: adopter}," +
		" spec: {callers: [{issuer: platform, subject: adopter}], verbs: [read, placeholder]}}\n")
	time.Sleep(3 * time.Second)
}

// saveKey puts a key that the cloud accepts in the platform's Secret, as 'kubectl apply' would.
func (r *rig) saveKey(name string) fakests.Key {
	key := Root(name)
	r.STS.AddKey(key)
	r.cluster.set(r.job.From, values{"accessKeyId": key.ID, "secretAccessKey": key.Secret + "\r\n", "note": "\x00\xff"})
	r.cluster.edit(r.job.From, func(o *kube.Object) {
		o.SetLabels(values{"tenant": "chosen-by-the-tenant"})
		o.SetAnnotations(values{lastApplied: key.Secret, "note": "kept"})
	})
	return key
}

// run uses a new Adopter, as a new process would.
func (r *rig) run(do func(*Adopter, context.Context, Job) Result) Result {
	r.t.Helper()
	adopter := r.adopter
	result := do(&adopter, r.t.Context(), r.job)
	if text := fmt.Sprint(result); strings.Contains(text, "marker") || looksLikePlaceholder(text) {
		r.t.Errorf("a value is in %s", text)
	}
	return result
}

func (r *rig) want(do func(*Adopter, context.Context, Job) Result, outcome Outcome, parts ...string) Result {
	r.t.Helper()
	before := r.cluster.content(r.job.From)
	result := r.run(do)
	if result.Outcome != outcome {
		r.t.Fatalf("got %+v, want %s", result, outcome)
	}
	Contains(r.t, fmt.Sprint(result), parts...)
	mayWrite := slices.Contains([]Outcome{Adopted, Renewed, Restored}, outcome) && !r.adopter.DryRun
	if !mayWrite && r.cluster.content(r.job.From) != before {
		r.t.Errorf("the platform's Secret was changed: %+v", result)
	}
	return result
}

func (r *rig) adopt(outcome Outcome, parts ...string) Result {
	r.t.Helper()
	return r.want((*Adopter).Adopt, outcome, parts...)
}

func (r *rig) undo(outcome Outcome, parts ...string) {
	r.t.Helper()
	r.want((*Adopter).Undo, outcome, parts...)
}

func (r *rig) placeholder() values {
	r.t.Helper()
	reply, err := r.adopter.Broker.GetPlaceholder(r.t.Context(), &pb.GetPlaceholderRequest{Ref: Ref(r.job.To.Name)})
	r.Must(err)
	return reply.GetFields()
}

// wantInForce has the broker log in at the cloud.
func (r *rig) wantInForce(key fakests.Key) {
	r.t.Helper()
	time.Sleep(time.Second)
	reply, err := r.adopter.Broker.Probe(r.t.Context(), &pb.ProbeRequest{Ref: Ref(r.job.To.Name)})
	calls := r.STS.Calls()
	if err != nil || !reply.GetOk() || calls[len(calls)-1].KeyID != key.ID {
		r.t.Fatalf("%s is not in force: %v, %v", key.ID, reply, err)
	}
}

func (r *rig) wantEqual(got, want string) {
	r.t.Helper()
	if got != want {
		r.t.Errorf("got  %q\nwant %q", got, want)
	}
}
