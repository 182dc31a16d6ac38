// Package kubesource reads roots from the Kubernetes API. It watches a written Credential's Secret
// by its name, and those that templates select with one watch for their namespace. It holds no other
// Secret, and needs rights only where those are.
package kubesource

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/secret"
)

const (
	// Type is what a root's Secret must have, unless its Credential names another.
	Type = "credbroker.io/credential"

	// answerTimeout is how long a Read waits for the API server.
	answerTimeout = 2 * time.Second
	// hurryEvery bounds the lists that requests for a forbidden Secret can cause.
	hurryEvery = 500 * time.Millisecond
)

var errMissing = errors.New("does not exist; create it")

// A Source is safe for concurrent use.
type Source struct {
	client  *kube.Client
	enforce bool
	changed func(ref.Ref)

	running    sync.WaitGroup
	mu         sync.Mutex
	secrets    map[ref.Ref]*watched
	namespaces map[string]*namespace
	slow       time.Time // when the API server last let a Read wait in vain
}

type watched struct {
	secret   ref.Ref
	stop     context.CancelFunc
	hurry    chan struct{}
	hurried  time.Time
	answered chan struct{} // closed and replaced at each answer
	value    *value        // nil if err says why
	err      error
	stale    bool // the value could not be fetched again
}

type value struct {
	kind string
	// The keys are in order, and each has its data in base64. A map would take thrice the memory.
	keys []string
	data []secret.Value

	changedAt time.Time
}

func (v *value) get(key string) (encoded secret.Value, found bool) {
	at, found := slices.BinarySearch(v.keys, key)
	if !found {
		return secret.Value{}, false
	}
	return v.data[at], true
}

// New returns a Source that calls changed when a Secret that was read has changed.
// Unless enforce is set, a Secret of the wrong type is served with a warning.
func New(client *kube.Client, enforce bool, changed func(ref.Ref)) *Source {
	return &Source{
		client: client, enforce: enforce, changed: changed,
		secrets: map[ref.Ref]*watched{}, namespaces: map[string]*namespace{},
	}
}

// Forget stops watching a Secret, until it is read again.
func (s *Source) Forget(r ref.Ref) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.secrets[r]; w != nil {
		w.stop()
		delete(s.secrets, r)
	}
}

// Stale counts the Secrets that are served as they were last seen, and cannot be watched.
func (s *Source) Stale() (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.secrets {
		if w.stale {
			n++
		}
	}
	return n
}

// Close ends the watches.
func (s *Source) Close() {
	s.mu.Lock()
	for _, w := range s.secrets {
		w.stop()
	}
	clear(s.secrets)
	s.mu.Unlock()
	s.running.Wait()
}

// missing is like the error for a Secret that is not mounted.
type missing struct{ error }

func (missing) Is(target error) bool { return target == fs.ErrNotExist }

// Read returns the root of a Credential. While the API server is unavailable, that is the last one seen.
func (s *Source) Read(ctx context.Context, doc *config.Credential, fields []root.Field) (root.Root, error) {
	name := "the Secret " + doc.Source.Namespace + "/" + doc.Source.Name
	v, err := s.valueFor(ctx, doc)
	switch {
	case errors.Is(err, errMissing):
		return root.Root{}, fmt.Errorf("%s %w", name, missing{err})
	case apierrors.IsForbidden(err):
		return root.Root{}, fmt.Errorf("the broker may not list and watch %s; add a RoleBinding in its namespace", name)
	case err != nil:
		return root.Root{}, fmt.Errorf("%s %w: %w", name, root.ErrTransient, err)
	}
	var wrongType error
	if v.kind != Type && v.kind != doc.Spec.From.SecretRef.Type {
		wrongType = fmt.Errorf("%s %w: %.100q, not %s; "+
			"run 'credctl secrets migrate', or name the type in spec.from.secretRef.type",
			name, root.ErrWrongType, v.kind, cmp.Or(doc.Spec.From.SecretRef.Type, Type))
		if s.enforce {
			return root.Root{}, wrongType
		}
	}
	keys, err := root.FromSecret(doc, name, v.keys, fields, func(key string) ([]byte, error) {
		encoded, _ := v.get(key)
		return base64.StdEncoding.DecodeString(encoded.Reveal())
	})
	keys.Warning, keys.ChangedAt = wrongType, v.changedAt
	return keys, err
}

func (s *Source) valueFor(ctx context.Context, doc *config.Credential) (*value, error) {
	if doc.Template != "" {
		return s.selected(doc.Source)
	}
	return s.get(ctx, doc.Source)
}

// get waits briefly for a Secret that is new, or that was forbidden and may be no longer.
func (s *Source) get(ctx context.Context, r ref.Ref) (*value, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w, known := s.secrets[r]
	switch {
	case !known:
		w = s.watch(r)
	case w.value != nil, errors.Is(w.err, errMissing), w.err != nil && time.Since(w.hurried) < hurryEvery:
		return w.value, w.err
	case w.err != nil:
		w.hurried = time.Now()
		select {
		case w.hurry <- struct{}{}:
		default:
		}
	}
	if time.Since(s.slow) > 5*answerTimeout {
		s.awaitAnswer(ctx, w)
	}
	if w.value == nil && w.err == nil {
		return nil, errors.New("the API server has not answered")
	}
	return w.value, w.err
}

// awaitAnswer needs s.mu, and releases it while it waits.
func (s *Source) awaitAnswer(ctx context.Context, w *watched) {
	answered := w.answered
	s.mu.Unlock()
	select {
	case <-answered:
	case <-ctx.Done():
	case <-time.After(answerTimeout):
	}
	s.mu.Lock()
	if answered == w.answered && ctx.Err() == nil {
		s.slow = time.Now()
	}
}

// watch needs s.mu.
func (s *Source) watch(r ref.Ref) *watched {
	ctx, stop := context.WithCancel(context.Background())
	w := &watched{
		secret: r, stop: stop, hurry: make(chan struct{}, 1), hurried: time.Now(), answered: make(chan struct{}),
	}
	s.secrets[r] = w
	follower := kube.Follower{
		Resource: s.client.Secrets(r.Namespace), FieldSelector: "metadata.name=" + r.Name, Hurry: w.hurry,
		Listed: func(found []kube.Object, err error) {
			if len(found) == 0 {
				s.set(w, nil, cmp.Or(err, errMissing))
			} else {
				s.set(w, valueOf(&found[0]), nil)
			}
		},
		Changed: func(o *kube.Object, deleted bool) {
			if deleted {
				s.set(w, nil, errMissing)
			} else {
				s.set(w, valueOf(o), nil)
			}
		},
	}
	s.running.Go(func() { follower.Run(ctx) })
	return w
}

func valueOf(o *kube.Object) *value {
	data, _, _ := unstructured.NestedStringMap(o.Object, "data")
	v := &value{kind: kube.Text(o, "type"), keys: slices.Sorted(maps.Keys(data)), changedAt: dataChangedAt(o)}
	for _, key := range v.keys {
		v.data = append(v.data, secret.New(data[key]))
	}
	return v
}

func (s *Source) set(w *watched, v *value, err error) {
	s.mu.Lock()
	old, first := w.value, w.value == nil && w.err == nil
	// Only an answer takes a Secret away. An outage does not.
	w.stale = old != nil && err != nil && !errors.Is(err, errMissing) && !apierrors.IsForbidden(err)
	if !w.stale {
		w.value, w.err = v, err
	}
	changed := !first && !old.equal(w.value)
	close(w.answered)
	w.answered = make(chan struct{})
	s.mu.Unlock()
	if changed {
		s.changed(w.secret)
	}
}

func (v *value) equal(other *value) bool {
	if v == nil || other == nil {
		return v == other
	}
	same := func(a, b secret.Value) bool { return a.Reveal() == b.Reveal() }
	return v.kind == other.kind && slices.Equal(v.keys, other.keys) && slices.EqualFunc(v.data, other.data, same)
}
