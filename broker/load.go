package broker

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/outbound"
	"github.com/credbroker/credbroker/internal/ref"
)

// maxLogged is how many problems of one load go to the log.
const maxLogged = 20

// A state is one good set of documents. It never changes: a reload makes a new one.
type state struct {
	set      *config.Set
	policy   *authz.Policy
	entries  map[string]*entry // by the Credential's name
	revokers map[string]*entry // by the role whose sessions they can deny
	warnings map[string][]config.Problem
	loaded   time.Time
	replaced chan struct{} // closed when a newer state is in force
}

// An entry is a Credential, ready to mint.
type entry struct {
	doc      *config.Credential
	minter   provider.Minter
	problems []config.Problem
	// shape changes with everything in the document that a session depends on.
	shape  [sha256.Size]byte
	health *health
}

type loader struct {
	files     *config.Loader
	providers map[string]provider.Provider
	envPrefix string
	dial      outbound.DialFunc
}

func newLoader(opts Options) *loader {
	return &loader{files: config.NewLoader(opts.Config), providers: providers(opts), envPrefix: opts.EnvPrefix, dial: opts.Dial}
}

// Check reads the documents as the server would, and touches no root and no
// network. If it reports an error, the Policy is good for nothing.
func Check(dir, envPrefix string, report *config.Report) (*config.Set, *authz.Policy) {
	s := newLoader(Options{Config: dir, EnvPrefix: envPrefix}).load(nil, true, report)
	return s.set, s.policy
}

// load returns nil if no file has changed since the last call.
func (l *loader) load(previous *state, reread bool, report *config.Report) *state {
	set, changed := l.files.Load(reread, report)
	if !changed {
		return nil
	}
	if previous == nil {
		previous = &state{}
	}
	s := &state{
		set: set, entries: make(map[string]*entry, len(set.Credentials)), warnings: map[string][]config.Problem{},
		revokers: map[string]*entry{}, loaded: time.Now(), replaced: make(chan struct{}),
	}
	for _, doc := range set.Credentials {
		e := previous.entries[doc.Name]
		if e == nil || e.doc != doc {
			e = l.prepare(doc, e)
		}
		s.entries[doc.Name] = e
		report.Add(e.problems...)
		if e.minter != nil {
			if role, canDeny := e.minter.Role(); canDeny && s.revokers[role] == nil {
				s.revokers[role] = e
			}
		}
	}
	s.policy = authz.NewPolicy(set, previous.policy, l.dial, report)
	for _, p := range report.All() {
		if p.Warning && p.Kind == "Credential" {
			s.warnings[p.Name] = append(s.warnings[p.Name], p)
		}
	}
	return s
}

func (l *loader) prepare(doc *config.Credential, old *entry) *entry {
	var report config.Report
	if doc.Source.Kind == ref.Env && !strings.HasPrefix(doc.Source.Name, l.envPrefix) {
		report.Errorf(doc.Origin, "spec.from.envRef.name", "must begin with %s; rename the variables, or change --env-prefix", l.envPrefix)
	}
	e := &entry{doc: doc, health: &health{}}
	if cloud := l.providers[doc.Provider()]; cloud != nil {
		e.minter = cloud.Prepare(doc, &report)
	}
	spec := doc.Spec
	spec.Callers = nil // Adding a caller must not cost the others their sessions.
	text, err := json.Marshal([]any{doc.Name, spec})
	if err != nil {
		report.Errorf(doc.Origin, "spec", "%v", err)
	}
	if e.shape = sha256.Sum256(text); old != nil && old.shape == e.shape {
		e.health = old.health
	}
	e.problems = report.All()
	return e
}

// Follow reloads the documents whenever they change, until ctx ends.
func (b *Broker) Follow(ctx context.Context) {
	var surveyed *state
	config.Watch(ctx, b.logger, func() []string {
		dirs := b.reload(false)
		if s := b.state.Load(); s != surveyed {
			surveyed = s
			b.surveySources(s)
		}
		return dirs
	})
}

// Reload reads every document again. If any is invalid, the last good set stays in force.
func (b *Broker) Reload() { b.reload(true) }

func (b *Broker) reload(reread bool) (dirs []string) {
	b.loading.Lock()
	defer b.loading.Unlock()
	var report config.Report
	if next := b.loader.load(b.state.Load(), reread, &report); next != nil {
		if errs := config.Invalid(report.Errors()); len(errs) > 0 {
			b.refused.Store(&errs)
			b.metrics.reloads.WithLabelValues("refused").Inc()
			b.logger.Error("the reload was refused; the last good configuration stays in force", "errors", firstProblems(errs))
		} else {
			b.metrics.reloads.WithLabelValues("loaded").Inc()
			b.adopt(next, &report)
		}
	}
	return b.loader.files.Directories()
}

func (b *Broker) adopt(s *state, report *config.Report) {
	if old := b.state.Swap(s); old != nil {
		close(old.replaced)
	}
	b.refused.Store(nil)
	b.logger.Info("configuration loaded",
		"issuers", len(s.set.Issuers), "credentials", len(s.set.Credentials), "operators", len(s.set.Operators))
	if len(s.set.Credentials) == 0 {
		b.logger.Warn("there is no Credential, so every request is refused; documents go in .yaml, .yml or .json files")
	}
	for _, warning := range firstProblems(report.Warnings()) {
		b.logger.Warn("configuration warning", "warning", warning)
	}
}

func firstProblems(problems []config.Problem) (out []string) {
	for _, p := range problems[:min(len(problems), maxLogged)] {
		out = append(out, p.String())
	}
	if more := len(problems) - maxLogged; more > 0 {
		out = append(out, fmt.Sprintf("and %d more; 'credctl validate' shows all", more))
	}
	return out
}
