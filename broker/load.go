package broker

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/backoff"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/ref"
)

// A state is one good set of documents. It never changes: a reload makes a new one.
type state struct {
	set      *config.Set
	policy   *authz.Policy
	entries  map[string]*entry   // by the Credential's name
	revokers map[string][]*entry // by the role whose sessions they can deny
	sweepers []*entry
	warnings map[string][]config.Problem
	loaded   time.Time

	// The set is the files' documents, and the resources that were found valid.
	files        *config.Set
	fileProblems []config.Problem
	resources    map[*resource]*config.Report
	invalid      []config.Problem // the first error of each resource that is left out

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
	files     *config.Loader // nil if there are only resources
	providers map[string]provider.Provider
	envPrefix string
	outside   authz.Outside
	// logins is shared by all Credentials, and outlasts their documents.
	logins *backoff.Logins
}

func newLoader(opts Options) *loader {
	l := &loader{
		providers: newProviders(opts), envPrefix: opts.EnvPrefix, outside: authz.Outside{Dial: opts.Dial}, logins: backoff.New(),
	}
	if opts.Config != "" {
		l.files = config.NewLoader(opts.Config)
	}
	clusters := map[string]*kube.Client{"": opts.Cluster}
	l.outside.Cluster = func(kubeconfig string) (_ authz.Cluster, err error) {
		if clusters[kubeconfig] == nil {
			clusters[kubeconfig], err = kube.Connect(kubeconfig)
		}
		return clusters[kubeconfig], err
	}
	return l
}

// Check reads the documents as the server would, and touches no root and no
// network. If it reports an error, the Policy is good for nothing.
func Check(dir, envPrefix string, report *config.Report) (*config.Set, *authz.Policy) {
	l := newLoader(Options{Config: dir, EnvPrefix: envPrefix})
	l.outside.Cluster = nil
	s := l.load(&state{}, nil, true, report)
	return s.set, s.policy
}

// load returns nil if no file has changed since the last call. Only files cause errors in the report.
func (l *loader) load(previous *state, resources []*resource, reread bool, report *config.Report) *state {
	files, changed := &config.Set{}, previous.set == nil
	if l.files != nil {
		files, changed = l.files.Load(reread, report)
	}
	if !changed {
		return nil
	}
	return l.build(files, resources, previous, report)
}

// build needs a report that holds what was found in the files.
func (l *loader) build(files *config.Set, resources []*resource, previous *state, report *config.Report) *state {
	s := &state{
		files: files, fileProblems: slices.Clone(report.All()), entries: map[string]*entry{}, warnings: map[string][]config.Problem{},
		revokers: map[string][]*entry{}, loaded: time.Now(), replaced: make(chan struct{}),
	}
	s.set, s.resources = l.admit(files, resources, previous, report)
	for r, found := range s.resources {
		if found.Err() != nil {
			s.invalid = append(s.invalid, found.Errors()[0])
		} else if r.entry != nil {
			s.entries[r.name] = r.entry
		}
	}
	for _, doc := range s.set.Credentials {
		e := cmp.Or(s.entries[doc.Name], previous.entries[doc.Name])
		if e == nil || e.doc != doc {
			e = l.prepare(doc, e)
		}
		s.entries[doc.Name] = e
		report.Add(e.problems...)
		if denier, ok := e.minter.(provider.Denier); ok {
			if role, canDeny := denier.Role(); canDeny {
				s.revokers[role] = append(s.revokers[role], e)
			}
		}
		if _, ok := e.minter.(provider.Sweeper); ok {
			s.sweepers = append(s.sweepers, e)
		}
	}
	s.policy = authz.NewPolicy(s.set, previous.policy, l.outside, report)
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
