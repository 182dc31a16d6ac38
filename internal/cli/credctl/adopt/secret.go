package adopt

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/kube/adoption"
	"github.com/credbroker/credbroker/internal/providers/rootform"
)

const (
	rootType  = "credbroker.io/credential"
	recordKey = adoption.Prefix + "record"
	pageSize  = 250
)

// A secret is a Secret as it was last read or written, with any changes that are yet to be saved.
type secret struct {
	cluster Cluster
	name    Name
	object  *kube.Object

	data                rootform.Data
	labels, annotations map[string]string
}

func newSecret(cluster Cluster, name Name, o *kube.Object) (*secret, error) {
	s := &secret{
		cluster: cluster, name: name, object: o,
		data: rootform.Data{}, labels: map[string]string{}, annotations: map[string]string{},
	}
	maps.Copy(s.labels, o.GetLabels())
	maps.Copy(s.annotations, o.GetAnnotations())
	encoded, _ := o.Object["data"].(map[string]any)
	for key, value := range encoded {
		text, _ := value.(string) // An empty value can be null.
		decoded, err := base64.StdEncoding.DecodeString(text)
		if err != nil {
			return nil, fmt.Errorf("the key %s of %s is not in base64", key, name)
		}
		s.data[key] = decoded
	}
	return s, nil
}

func (a *Adopter) get(ctx context.Context, cluster Cluster, name Name) (*secret, error) {
	ctx, cancel := context.WithTimeout(ctx, a.Timeout)
	defer cancel()
	o, err := cluster.Secrets(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading %s in %s: %w", name, cluster.Name, err)
	}
	return newSecret(cluster, name, o)
}

// save creates or updates a Secret. It fails if anybody else has written that since it was read.
func (a *Adopter) save(ctx context.Context, s *secret) error {
	ctx, cancel := context.WithTimeout(ctx, a.Timeout)
	defer cancel()
	o, encoded := s.object.DeepCopy(), map[string]any{}
	for key, value := range s.data {
		encoded[key] = base64.StdEncoding.EncodeToString(value)
	}
	o.Object["data"] = encoded
	o.SetLabels(nilIfEmpty(s.labels))
	o.SetAnnotations(nilIfEmpty(s.annotations))

	var err error
	if secrets := s.cluster.Secrets(s.name.Namespace); s.exists() {
		o, err = secrets.Update(ctx, o, metav1.UpdateOptions{})
	} else {
		o, err = secrets.Create(ctx, o, metav1.CreateOptions{})
	}
	if err != nil {
		return fmt.Errorf("writing %s in %s: %w", s.name, s.cluster.Name, err)
	}
	s.object = o
	return nil
}

func nilIfEmpty(m map[string]string) map[string]string {
	if len(m) == 0 {
		return nil
	}
	return m
}

func (s *secret) exists() bool { return s.object.GetResourceVersion() != "" }

func (s *secret) isImmutable() bool {
	isImmutable, _, _ := unstructured.NestedBool(s.object.Object, "immutable")
	return isImmutable
}

// rootKeys returns the part of a Secret's data that can bear on a login.
func rootKeys(data rootform.Data) rootform.Data {
	keys := maps.Clone(data)
	maps.DeleteFunc(keys, func(key string, _ []byte) bool { return !rootform.AnyWants(key) })
	return keys
}

func isSame(a, b rootform.Data) bool { return maps.EqualFunc(a, b, bytes.Equal) }

// isCopyOf reports whether a root is what somebody would copy from a Secret by hand: a secret of it, and no value that
// it lacks, though perhaps without its empty keys and final line breaks.
func isCopyOf(root, source rootform.Data) bool {
	for key, value := range root {
		if !bytes.Equal(bytes.TrimSpace(value), bytes.TrimSpace(source[key])) {
			return false
		}
	}
	provider, _ := rootform.Recognize(root)
	return isSame(root, rootKeys(source)) || len(rootform.Secrets(provider, root)) > 0
}

// canHoldRoot leaves out roots themselves, and what Kubernetes and Helm keep, such as a service account's token.
func canHoldRoot(o *kube.Object) bool {
	kind := kube.Text(o, "type")
	isSystem := strings.Contains(kind, "kubernetes.io/") && kind != "kubernetes.io/basic-auth"
	return !isSystem && kind != rootType && !strings.HasPrefix(kind, "helm.sh/")
}

// read fetches both Secrets, and refuses a pair that does not belong together.
// The root's comes first. A run that has read an old key from the source then fails to write over a newer root.
func (t *try) read(ctx context.Context) (err error) {
	t.root, err = t.get(ctx, t.Roots, t.To)
	if apierrors.IsNotFound(err) {
		t.root, err = newSecret(t.Roots, t.To, &kube.Object{Object: map[string]any{
			"apiVersion": "v1", "kind": "Secret", "type": rootType,
			"metadata": map[string]any{"namespace": t.To.Namespace, "name": t.To.Name},
		}})
	}
	if err != nil {
		return err
	}
	t.source, err = t.get(ctx, t.Platform, t.From)
	if err != nil {
		return err
	}
	t.namespaceUID, err = t.uidOfNamespace(ctx, t.Platform, t.From.Namespace)
	if err != nil {
		return err
	}
	if text, ok := t.root.data[recordKey]; ok && json.Unmarshal(text, &t.record) != nil {
		return fmt.Errorf("the key %s of %s is damaged; remove it, and run adopt again", recordKey, t.To)
	}
	return t.checkPair()
}

func (t *try) checkPair() error {
	owner, isAdopted := t.root.annotations[adoption.Source]
	uid, hasUID := t.root.annotations[adoption.SourceUID]
	held := rootKeys(t.root.data)
	switch {
	case !canHoldRoot(t.source.object):
		return t.refuse("type", "%s has the type %s, and so is no platform's key; name the Secret that the platform reads",
			t.From, kube.Text(t.source.object, "type"))
	case kube.Text(t.root.object, "type") != rootType:
		return t.refuse("taken", "%s exists, and has not the type %s; "+
			"give it that with 'credctl secrets migrate', or choose another --to", t.To, rootType)
	case isAdopted && owner != t.From.String():
		return t.refuse("taken", "%s holds the root of another source, %s; choose another --to", t.To, owner)
	case hasUID && uid != t.namespaceUID:
		return t.refuse("taken", "%s holds the root of %s in another cluster, or of an earlier namespace of that name; "+
			"choose another --to, or after a restore from a backup remove its annotation %s", t.To, owner, adoption.SourceUID)
	case !isAdopted && len(held) > 0 && !isCopyOf(held, t.source.data):
		return t.refuse("taken",
			"%s holds another root; choose another --to, or if it is this Secret's, annotate it with %s=%s",
			t.To, adoption.Source, t.From)
	case t.root.isImmutable():
		return t.refuse("immutable", "%s is immutable; create it again without that", t.To)
	}
	return nil
}

// uidOfNamespace returns "" if the cluster has no such namespace.
func (a *Adopter) uidOfNamespace(ctx context.Context, cluster Cluster, name string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, a.Timeout)
	defer cancel()
	o, err := cluster.Resource(core("namespaces")).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return "", nil
	} else if err != nil {
		return "", fmt.Errorf("reading the namespace %s in %s: %w", name, cluster.Name, err)
	}
	return string(o.GetUID()), nil
}

func core(resource string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Version: "v1", Resource: resource}
}

// A listing is what to list. With no namespace, it is of the whole cluster.
type listing struct {
	resource            schema.GroupVersionResource
	namespace, selector string
}

// each holds one page at a time.
func (a *Adopter) each(ctx context.Context, cluster Cluster, l listing, visit func(*kube.Object)) error {
	options := metav1.ListOptions{Limit: pageSize, LabelSelector: l.selector}
	for {
		pageCtx, cancel := context.WithTimeout(ctx, a.Timeout)
		page, err := cluster.Resource(l.resource).Namespace(l.namespace).List(pageCtx, options)
		cancel()
		if err != nil {
			return fmt.Errorf("listing %s in %s: %w", l.resource.GroupResource(), cluster.Name, err)
		}
		for i := range page.Items {
			visit(&page.Items[i])
		}
		options.Continue = page.GetContinue()
		if options.Continue == "" {
			return nil
		}
	}
}
