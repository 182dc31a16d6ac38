// Package templates runs CredentialTemplates.
//
// A [Runner] follows each namespace that a template names, has the templates yield for the Secrets that change
// there, and hands the difference to the Loader, which judges a yield as it does a custom resource. The Runner
// then reads each changed root once, so that it can tell the good Secrets from the bad.
package templates

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/credbroker/credbroker/broker/internal/roots"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/broker/internal/source"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/retry"
)

const (
	// quietTime lets a burst of changes share one State.
	quietTime = 50 * time.Millisecond
	// startTimeout is how long AwaitStart waits.
	startTimeout = 20 * time.Second
)

// A Runner is safe for concurrent use. Only Run changes its templates and namespaces.
type Runner struct {
	documents *snapshot.Loader
	roots     *roots.Cache
	logger    *slog.Logger
	woken     chan struct{} // has a value when there may be work
	started   chan struct{} // closed once every namespace has had its first answer

	docs       []*config.Template // as last seen in a State
	namespaces map[string]*namespace
	sweptAt    time.Time

	mu        sync.Mutex
	templates map[string]*template // by name
	judged    map[snapshot.ID]bool // the yields in which the Loader has found something new
	onChange  func(template string)
}

// New returns a Runner that does nothing until Run.
func New(documents *snapshot.Loader, secrets *roots.Cache, logger *slog.Logger, metrics promauto.Factory) *Runner {
	r := &Runner{
		documents: documents, roots: secrets, logger: logger, woken: make(chan struct{}, 1), started: make(chan struct{}),
		namespaces: map[string]*namespace{}, sweptAt: time.Now(),
		templates: map[string]*template{}, judged: map[snapshot.ID]bool{}, onChange: func(string) {},
	}
	documents.OnChange(r.stateChanged)
	r.register(metrics)
	return r
}

func (r *Runner) stateChanged(_ *snapshot.State, delta snapshot.Delta) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, f := range delta.Judged {
		if f.Template != "" {
			r.judged[f.ID] = true
		}
	}
	if delta.Templates || len(r.judged) > 0 {
		r.wake()
	}
}

func (r *Runner) wake() {
	select {
	case r.woken <- struct{}{}:
	default:
	}
}

// AwaitStart waits some time for Ready to return nil.
func (r *Runner) AwaitStart(ctx context.Context) {
	select {
	case <-r.started:
	case <-ctx.Done():
	case <-time.After(startTimeout):
		r.logger.Warn("the Secrets that templates select are still being listed; the broker is not ready until then")
	}
}

// Ready returns an error until the first list of each namespace is in force, or is refused.
func (r *Runner) Ready() error {
	select {
	case <-r.started:
		return nil
	default:
		return errors.New("the Secrets that templates select have not been listed yet")
	}
}

// Run keeps the yields up to date until ctx ends.
func (r *Runner) Run(ctx context.Context) {
	defer func() {
		for _, n := range r.namespaces {
			n.stop()
		}
	}()
	r.step(ctx)
	for retry.Sleep(ctx, quietTime) {
		var recheck <-chan time.Time
		if !r.roots.FromAPI() && len(r.docs) > 0 {
			recheck = time.After(recheckBadEvery)
		}
		select {
		case <-ctx.Done():
		case <-r.woken:
			r.step(ctx)
		case <-recheck:
			r.recheckMounted(ctx)
		}
	}
}

// step takes in all that has changed, as one change.
func (r *Runner) step(ctx context.Context) {
	var b batch
	if docs := r.documents.Current().Templates; !slices.Equal(docs, r.docs) {
		r.docs = docs
		r.replaceTemplates(&b)
		r.followNamespaces(ctx)
	}
	for _, n := range r.namespaces {
		changed := n.takeChanges()
		for _, doc := range n.docs {
			r.templates[doc.Name].update(doc, n, changed, &b)
		}
	}
	r.documents.Apply(b.Change)

	r.mu.Lock()
	judged := r.judged
	r.judged = map[snapshot.ID]bool{}
	r.mu.Unlock()
	for _, id := range b.touched {
		judged[id] = true
	}
	r.assess(ctx, maps.Keys(judged))

	hasAllAnswers := true
	for name, n := range r.namespaces {
		hasAllAnswers = hasAllAnswers && n.isAnswered && !errors.Is(n.err, source.ErrOutage)
		if len(n.docs) == 0 { // Its yields have gone by now, so none reads a root from it.
			r.roots.Forget(name)
			delete(r.namespaces, name)
		}
	}
	r.publish()
	if hasAllAnswers && r.Ready() != nil {
		close(r.started)
	}
}

// replaceTemplates withdraws the yields of each template that has gone, or has moved to another namespace.
func (r *Runner) replaceTemplates(b *batch) {
	next := make(map[string]*template, len(r.docs))
	for _, doc := range r.docs {
		t := r.templates[doc.Name]
		if t == nil || t.namespace != doc.Spec.ForEachSecret.Namespace {
			t = newTemplate(doc)
		}
		next[doc.Name] = t
	}
	for name, t := range r.templates {
		if next[name] != t {
			t.withdrawAll(b)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.templates = next
}

func (r *Runner) followNamespaces(ctx context.Context) {
	byNamespace := map[string][]*config.Template{}
	for _, doc := range r.docs {
		name := doc.Spec.ForEachSecret.Namespace
		byNamespace[name] = append(byNamespace[name], doc)
		if r.namespaces[name] == nil {
			r.namespaces[name] = newNamespace(name, r.wake)
		}
	}
	for name, n := range r.namespaces {
		n.follow(ctx, r.roots, byNamespace[name])
	}
}
