// Package resources is the broker's Kubernetes controller.
//
// A [Mirror] follows the custom resources of one namespace, and has the documents reloaded when they
// change. A [Reporter] writes each resource's conditions: Accepted says whether it is valid, and
// Verified says whether the cloud accepts a Credential's root, which takes a trial mint.
// Yielded counts the good and the bad among a template's Secrets.
package resources

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/retry"
)

const (
	// quietTime lets a burst of changes share one reload.
	quietTime  = 100 * time.Millisecond
	apiTimeout = 20 * time.Second
)

type key struct{ kind, name string }

func (k key) id() snapshot.ID { return snapshot.ID{Kind: k.kind, Name: k.name} }

// A resource is one generation of a custom resource.
type resource struct {
	key
	parsed     *snapshot.Resource
	uid        string
	generation int64

	verification verification
	recheck      recheck
}

// A Mirror has the custom resources of one namespace. It is safe for concurrent use.
type Mirror struct {
	client    *kube.Client
	namespace string
	logger    *slog.Logger
	changed   chan struct{} // has a value when the documents need a reload
	failing   atomic.Int32  // kinds that cannot be watched at present
	due       dueSet        // resources whose conditions may be out of date

	mu       sync.Mutex
	current  map[key]*resource
	statuses map[key]status // as the API server has them
	pending  map[key]bool   // changed since the last TakeChange
}

// NewMirror lists the resources once, so that a broker that cannot do so does not start.
func NewMirror(ctx context.Context, client *kube.Client, namespace string, logger *slog.Logger) (*Mirror, error) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	m := &Mirror{
		client: client, namespace: namespace, logger: logger, changed: make(chan struct{}, 1),
		due:     dueSet{keys: map[key]bool{}, added: make(chan struct{}, 1)},
		current: map[key]*resource{}, statuses: map[key]status{}, pending: map[key]bool{},
	}
	for _, kind := range snapshot.ResourceKinds() {
		list, err := m.api(kind).List(ctx, metav1.ListOptions{})
		if isAbsent(kind, err) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("listing the %ss in %s: %w; "+
				"check that the CRDs are installed, and that the broker may list and watch them", kind, namespace, err)
		}
		m.replace(kind, list.Items)
	}
	return m, nil
}

// isAbsent says that a CRD that a broker can do without, or the right to it, is not installed.
func isAbsent(kind string, err error) bool {
	isOptional := kind == "Bootstrap" || kind == config.TemplateKind
	return isOptional && (apierrors.IsNotFound(err) || apierrors.IsForbidden(err))
}

func (m *Mirror) api(kind string) dynamic.ResourceInterface {
	plural := strings.ToLower(kind) + "s"
	return m.client.Resource(schema.GroupVersionResource{Group: config.Group, Version: "v1", Resource: plural}).
		Namespace(m.namespace)
}

// Run follows the resources until ctx ends, and hands their changes to the Loader.
func (m *Mirror) Run(ctx context.Context, documents *snapshot.Loader) {
	var followers sync.WaitGroup
	defer followers.Wait()
	for _, kind := range snapshot.ResourceKinds() {
		followers.Go(func() { m.follow(ctx, kind) })
	}
	for retry.Sleep(ctx, quietTime) {
		select {
		case <-ctx.Done():
		case <-m.changed:
			documents.Apply(m.TakeChange())
		}
	}
}

// FailingWatches counts the kinds whose resources stay in force as they were last seen.
func (m *Mirror) FailingWatches() int { return int(m.failing.Load()) }

func (m *Mirror) follow(ctx context.Context, kind string) {
	failing := false
	kube.Follower{
		Resource: m.api(kind),
		Listed: func(all []kube.Object, err error) {
			if isAbsent(kind, err) && !m.wouldDropTemplates(kind, err) {
				err = nil
			}
			if err == nil {
				m.replace(kind, all)
			}
			if err == nil && failing {
				m.failing.Add(-1)
				m.logger.Info("the custom resources are watched again", "kind", kind)
			} else if err != nil && !failing {
				m.failing.Add(1)
				m.logger.Error("the custom resources cannot be watched; the last ones seen stay in force",
					"kind", kind, "error", err)
			}
			failing = err != nil
		},
		Changed: func(o *kube.Object, deleted bool) { m.update(key{kind, o.GetName()}, o, deleted) },
	}.Run(ctx)
}

// wouldDropTemplates says that the right to templates was lost while some are in force. They then stay, as
// Credentials do, since a whole fleet must not go with one RoleBinding.
func (m *Mirror) wouldDropTemplates(kind string, err error) bool {
	return kind == config.TemplateKind && apierrors.IsForbidden(err) &&
		slices.ContainsFunc(m.all(), func(r *resource) bool { return r.kind == kind })
}

func (m *Mirror) replace(kind string, all []kube.Object) {
	listed := make(map[string]bool, len(all))
	for i, o := range all {
		listed[o.GetName()] = true
		m.update(key{kind, o.GetName()}, &all[i], false)
	}
	for _, r := range m.all() {
		if r.kind == kind && !listed[r.name] {
			m.update(r.key, nil, true)
		}
	}
}

func (m *Mirror) update(k key, o *kube.Object, deleted bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// An object that a finalizer holds back grants no more than one that is gone.
	if deleted || o.GetDeletionTimestamp() != nil {
		delete(m.current, k)
		delete(m.statuses, k)
		m.pending[k] = true
		notify(m.changed)
		return
	}
	m.statuses[k] = statusOf(o)
	m.due.add(k)
	if old := m.current[k]; old != nil && old.uid == string(o.GetUID()) && old.generation == o.GetGeneration() {
		return
	}
	var report config.Report
	set := config.ParseResource(m.namespace, k.kind, k.name, o.Object["spec"], &report)
	m.current[k] = &resource{
		key: k, uid: string(o.GetUID()), generation: o.GetGeneration(),
		parsed: &snapshot.Resource{ID: k.id(), Created: o.GetCreationTimestamp().Time, Set: set, Problems: report.All()},
	}
	m.pending[k] = true
	notify(m.changed)
}

// TakeChange returns what has changed since the last call. The first call returns all resources.
func (m *Mirror) TakeChange() (change snapshot.Change) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for k := range m.pending {
		if r := m.current[k]; r != nil {
			change.Put = append(change.Put, r.parsed)
		} else {
			change.Remove = append(change.Remove, k.id())
		}
	}
	m.pending = map[key]bool{}
	return change
}

func (m *Mirror) all() []*resource {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.current))
}

// takeDue returns the resources that are due, the newest first. They are then no longer due.
func (m *Mirror) takeDue() (due []*resource) {
	keys := m.due.take()
	m.mu.Lock()
	defer m.mu.Unlock()
	for k := range keys {
		if r := m.current[k]; r != nil {
			due = append(due, r)
		}
	}
	slices.SortFunc(due, func(a, b *resource) int {
		return cmp.Or(b.parsed.Created.Compare(a.parsed.Created), strings.Compare(b.name, a.name))
	})
	return due
}

// status returns a copy of the status that the API server has.
func (m *Mirror) status(k key) status {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.statuses[k]
	s.Conditions = slices.Clone(s.Conditions)
	return s
}
