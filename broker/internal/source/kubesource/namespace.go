package kubesource

import (
	"context"
	"errors"
	"fmt"
	"maps"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/broker/internal/source"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/ref"
)

// A namespace has the Secrets that templates select there. Source.mu guards it.
type namespace struct {
	members map[string]member
	// forbidden is set, and the members have no values, while the API server refuses to list them.
	forbidden error
}

type member struct {
	secret *source.Secret
	value  *value // nil if the Secret has the wrong type
}

// Follow watches a whole namespace until ctx ends, and keeps the Secrets that are wanted. The Credentials that
// templates yield read their roots from those, which stay until ForgetNamespace. A namespace takes one at a time.
func (s *Source) Follow(ctx context.Context, to source.Subscriber) {
	s.mu.Lock()
	if s.namespaces[to.Namespace] == nil {
		s.namespaces[to.Namespace] = &namespace{members: map[string]member{}}
	}
	f := &namespaceFollower{source: s, namespace: s.namespaces[to.Namespace], to: to, listing: map[string]member{}}
	s.mu.Unlock()
	kube.Follower{Resource: s.client.Secrets(to.Namespace), Page: f.page, Listed: f.listed, Changed: f.changed}.Run(ctx)
}

// ForgetNamespace drops what Follow has kept of a namespace.
func (s *Source) ForgetNamespace(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.namespaces, name)
}

// selected returns a Secret that Follow has kept. It never asks the API server.
func (s *Source) selected(r ref.Ref) (*value, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.namespaces[r.Namespace]
	switch {
	case n != nil && n.forbidden != nil:
		return nil, n.forbidden
	case n == nil || n.members[r.Name].value == nil:
		return nil, errMissing
	default:
		return n.members[r.Name].value, nil
	}
}

// A namespaceFollower is the only writer of its namespace, and so reads it without the lock.
type namespaceFollower struct {
	source    *Source
	namespace *namespace
	to        source.Subscriber
	listing   map[string]member // from the pages so far
}

func (f *namespaceFollower) page(items []kube.Object) {
	for i := range items {
		if m := f.memberOf(&items[i]); m.secret != nil {
			f.listing[m.secret.Name] = m
		}
	}
}

// memberOf returns the present member if that is still right, and the zero member for a Secret that is not wanted.
func (f *namespaceFollower) memberOf(o *kube.Object) member {
	meta, isWanted := f.to.Select(config.SecretMeta{
		Namespace: f.to.Namespace, Name: o.GetName(), Labels: o.GetLabels(), Annotations: o.GetAnnotations(),
	})
	if !isWanted {
		return member{}
	}
	m := member{secret: &source.Secret{SecretMeta: meta, Created: o.GetCreationTimestamp().Time}}
	if kind := kube.Text(o, "type"); kind == Type || !f.source.enforce {
		m.value = valueOf(o)
	} else {
		m.secret.WrongType = fmt.Errorf("%w: %.100q, not %s; run 'credctl secrets migrate', or narrow forEachSecret",
			root.ErrWrongType, kind, Type)
	}
	if old := f.namespace.members[meta.Name]; old.secret != nil && old.equal(m) {
		return old
	}
	return m
}

func (m member) equal(other member) bool {
	a, b := m.secret, other.secret
	return m.value.equal(other.value) && (a.WrongType == nil) == (b.WrongType == nil) && a.Created.Equal(b.Created) &&
		maps.Equal(a.Labels, b.Labels) && maps.Equal(a.Annotations, b.Annotations)
}

func (f *namespaceFollower) listed(_ []kube.Object, err error) {
	members := f.listing
	f.listing = map[string]member{}
	switch {
	case apierrors.IsForbidden(err): // Only an answer takes the roots away. An outage does not.
		members = maps.Clone(f.namespace.members)
		for name, m := range members {
			members[name] = member{secret: m.secret}
		}
		f.replace(members, err)
		f.to.Listed(nil, errors.New("the broker may not list and watch them; "+
			"add a RoleBinding there, as the chart's rootsNamespaces does"))
	case err != nil:
		f.to.Listed(nil, fmt.Errorf("%w: %w", source.ErrOutage, err))
	default:
		f.replace(members, nil)
		all := make(map[string]*source.Secret, len(members))
		for name, m := range members {
			all[name] = m.secret
		}
		f.to.Listed(all, nil)
	}
}

func (f *namespaceFollower) replace(members map[string]member, forbidden error) {
	old := f.namespace.members
	f.source.mu.Lock()
	f.namespace.members, f.namespace.forbidden = members, forbidden
	f.source.mu.Unlock()
	for name := range old {
		f.signal(name, old[name], members[name])
	}
	for name := range members {
		if _, isKnown := old[name]; !isKnown {
			f.signal(name, member{}, members[name])
		}
	}
}

func (f *namespaceFollower) changed(o *kube.Object, deleted bool) {
	name := o.GetName()
	var next member
	if !deleted {
		next = f.memberOf(o)
	}
	old := f.namespace.members[name]
	if next == old {
		return
	}
	f.source.mu.Lock()
	if next.secret == nil {
		delete(f.namespace.members, name)
	} else {
		f.namespace.members[name] = next
	}
	f.source.mu.Unlock()
	f.signal(name, old, next)
	f.to.Changed(name, next.secret)
}

// signal tells the readers of a root if it has changed.
func (f *namespaceFollower) signal(name string, old, next member) {
	if old.value != next.value && !old.value.equal(next.value) {
		f.source.changed(ref.Ref{Kind: ref.Secret, Namespace: f.to.Namespace, Name: name})
	}
}
