package broker

import (
	"cmp"
	"context"
	"fmt"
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

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/kube"
)

// resourceQuiet lets a burst of changes share one reload.
const resourceQuiet = 100 * time.Millisecond

// Issuers come first, since the others name them.
var resourceKinds = []string{"Issuer", "Credential", "Operator", "Bootstrap"}

// isAbsent says that the Bootstrap CRD, or the right to it, is not installed. A broker can do without both.
func isAbsent(kind string, err error) bool {
	return kind == "Bootstrap" && (apierrors.IsNotFound(err) || apierrors.IsForbidden(err))
}

type resourceKey struct{ kind, name string }

// A resource is one generation of a custom resource, parsed.
type resource struct {
	resourceKey
	uid          string
	generation   int64
	created      time.Time
	set          config.Set
	problems     []config.Problem
	entry        *entry // of a Credential; only the loader touches it
	verification verification
}

// resources mirrors the custom resources of one namespace.
type resources struct {
	client    *kube.Client
	namespace string
	changed   chan struct{}
	failing   atomic.Int32  // kinds that cannot be watched at present
	verifying chan struct{} // a place for each trial mint under way

	mu       sync.Mutex
	current  map[resourceKey]*resource
	statuses map[resourceKey]resourceStatus // as the API server has them
}

func (rs *resources) api(kind string) dynamic.ResourceInterface {
	return rs.client.Resource(schema.GroupVersionResource{Group: config.Group, Version: "v1", Resource: strings.ToLower(kind) + "s"}).Namespace(rs.namespace)
}

// listResources reads them once, so that a broker that cannot does not start.
func listResources(ctx context.Context, client *kube.Client, namespace string) (*resources, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	rs := &resources{
		client: client, namespace: namespace, changed: make(chan struct{}, 1), verifying: make(chan struct{}, verifiesAtOnce),
		current: map[resourceKey]*resource{}, statuses: map[resourceKey]resourceStatus{},
	}
	for _, kind := range resourceKinds {
		list, err := rs.api(kind).List(ctx, metav1.ListOptions{})
		if isAbsent(kind, err) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("listing the %ss in %s: %w; check that the CRDs are installed, and that the broker may list and watch them", kind, namespace, err)
		}
		rs.replace(kind, list.Items)
	}
	return rs, nil
}

func (b *Broker) followResources() {
	rs := b.resources
	for _, kind := range resourceKinds {
		failing := false
		follower := kube.Follower{
			Resource: rs.api(kind),
			Listed: func(all []kube.Object, err error) {
				if isAbsent(kind, err) {
					err = nil
				}
				if err == nil {
					rs.replace(kind, all)
				}
				if err == nil && failing {
					rs.failing.Add(-1)
					b.logger.Info("the custom resources are watched again", "kind", kind)
				} else if err != nil && !failing {
					rs.failing.Add(1)
					b.logger.Error("the custom resources cannot be watched; the last ones seen stay in force", "kind", kind, "error", err)
				}
				failing = err != nil
			},
			Changed: func(o *kube.Object, deleted bool) { rs.update(resourceKey{kind, o.GetName()}, o, deleted) },
		}
		b.background.Go(func() { follower.Run(b.life) })
	}
	b.background.Go(func() {
		for sleep(b.life, resourceQuiet) {
			select {
			case <-b.life.Done():
			case <-rs.changed:
				b.reloadResources()
			}
		}
	})
	b.every(time.Second, b.reportStatuses)
}

func (rs *resources) replace(kind string, all []kube.Object) {
	listed := make(map[string]bool, len(all))
	for i, o := range all {
		listed[o.GetName()] = true
		rs.update(resourceKey{kind, o.GetName()}, &all[i], false)
	}
	for _, r := range rs.snapshot() {
		if r.kind == kind && !listed[r.name] {
			rs.update(r.resourceKey, nil, true)
		}
	}
}

func (rs *resources) update(key resourceKey, o *kube.Object, deleted bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	// An object that a finalizer holds back grants no more than one that is gone.
	if deleted || o.GetDeletionTimestamp() != nil {
		delete(rs.current, key)
		delete(rs.statuses, key)
	} else {
		rs.statuses[key] = statusOf(o)
		if old := rs.current[key]; old != nil && old.uid == string(o.GetUID()) && old.generation == o.GetGeneration() {
			return
		}
		var report config.Report
		set := config.ParseResource(rs.namespace, key.kind, key.name, o.Object["spec"], &report)
		rs.current[key] = &resource{
			resourceKey: key, uid: string(o.GetUID()), generation: o.GetGeneration(), created: o.GetCreationTimestamp().Time,
			set: set, problems: report.All(),
		}
	}
	select {
	case rs.changed <- struct{}{}:
	default:
	}
}

// snapshot returns the oldest first. It may be called on nil, for a broker that reads no resources.
func (rs *resources) snapshot() []*resource {
	if rs == nil {
		return nil
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return slices.SortedFunc(maps.Values(rs.current), func(a, b *resource) int {
		return cmp.Or(a.created.Compare(b.created), strings.Compare(a.name, b.name))
	})
}

// admit adds to the files' documents each resource that is valid, the oldest first. It
// returns what was found in each: one that is invalid is left out, and harms no other.
func (l *loader) admit(files *config.Set, all []*resource, previous *state, report *config.Report) (*config.Set, map[*resource]*config.Report) {
	admission, found := config.NewAdmission(files), make(map[*resource]*config.Report, len(all))
	for _, kind := range resourceKinds {
		for _, r := range all {
			if r.kind != kind {
				continue
			}
			own := &config.Report{}
			found[r] = own
			own.Add(r.problems...)
			admission.Check(kind, &r.set, own)
			if own.Err() == nil && kind == "Issuer" {
				authz.NewPolicy(&r.set, nil, l.outside, own)
			} else if own.Err() == nil && kind == "Credential" {
				if r.entry == nil {
					r.entry = l.prepare(r.set.Credentials[0], previous.entries[r.name])
				}
				own.Add(r.entry.problems...)
			}
			if own.Err() == nil {
				admission.Add(&r.set)
				report.Add(r.problems...) // They are only warnings.
			}
		}
	}
	return admission.Set(), found
}
