package snapshot

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/roots"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/ref"
)

// A builder makes States. It is for one goroutine at a time.
type builder struct {
	files     *config.Loader // nil if there are only resources
	providers map[string]provider.Provider
	roots     *roots.Cache
	envPrefix string
	outside   authz.Outside
}

func newBuilder(opts Options) *builder {
	b := &builder{
		providers: opts.Providers, roots: opts.Roots, envPrefix: opts.EnvPrefix, outside: authz.Outside{Dial: opts.Dial},
	}
	if opts.Dir != "" {
		b.files = config.NewLoader(opts.Dir)
	}
	clusters := map[string]*kube.Client{"": opts.Cluster}
	b.outside.Cluster = func(kubeconfig string) (_ authz.Cluster, err error) {
		if clusters[kubeconfig] == nil {
			clusters[kubeconfig], err = kube.Connect(kubeconfig)
		}
		return clusters[kubeconfig], err
	}
	return b
}

// Check reads the files as a Loader would, and touches no root and no network.
// It needs only the options Dir, EnvPrefix and Providers.
func Check(opts Options, report *config.Report) (*config.Set, *authz.Policy) {
	b := newBuilder(opts)
	b.outside.Cluster = nil
	s := b.load(&State{}, nil, true, report)
	return s.Set, s.Policy
}

// load returns nil if no file has changed since the last call. Only files cause errors in the report.
func (b *builder) load(previous *State, resources []*Resource, reread bool, report *config.Report) *State {
	files, changed := &config.Set{}, previous.Set == nil
	if b.files != nil {
		files, changed = b.files.Load(reread, report)
	}
	if !changed {
		return nil
	}
	return b.build(files, resources, previous, report)
}

// build needs a report that holds what was found in the files.
func (b *builder) build(files *config.Set, resources []*Resource, previous *State, report *config.Report) *State {
	s := &State{
		Entries: map[string]*Entry{}, Warnings: map[string][]config.Problem{}, Revokers: map[string][]*Entry{},
		Loaded: time.Now(), files: files, fileProblems: slices.Clone(report.All()), replaced: make(chan struct{}),
	}
	s.Set, s.Resources = b.admit(files, resources, previous, report)
	for r, found := range s.Resources {
		if found.Err() != nil {
			s.Invalid = append(s.Invalid, found.Errors()[0])
		} else if r.entry != nil {
			s.Entries[r.Name] = r.entry
		}
	}
	for _, doc := range s.Set.Credentials {
		e := cmp.Or(s.Entries[doc.Name], previous.Entries[doc.Name])
		if e == nil || e.Doc != doc {
			e = b.prepare(doc, e)
		}
		s.Entries[doc.Name] = e
		report.Add(e.problems...)
		if denier, ok := e.Minter.(provider.Denier); ok {
			if role, canDeny := denier.Role(); canDeny {
				s.Revokers[role] = append(s.Revokers[role], e)
			}
		}
		if _, ok := e.Minter.(provider.Sweeper); ok {
			s.Sweepers = append(s.Sweepers, e)
		}
	}
	s.Policy = authz.NewPolicy(s.Set, previous.Policy, b.outside, report)
	for _, p := range report.All() {
		if p.Warning && p.Kind == "Credential" {
			s.Warnings[p.Name] = append(s.Warnings[p.Name], p)
		}
	}
	return s
}

// prepare makes a Credential's entry. old is the previous entry of that name, or nil.
func (b *builder) prepare(doc *config.Credential, old *Entry) *Entry {
	var report config.Report
	if doc.Source.Kind == ref.Env && !strings.HasPrefix(doc.Source.Name, b.envPrefix) {
		report.Errorf(doc.Origin, "spec.from.envRef.name",
			"must begin with %s; rename the variables, or change --env-prefix", b.envPrefix)
	}
	e := &Entry{Doc: doc}
	if cloud := b.providers[doc.Provider()]; cloud != nil {
		e.Minter = cloud.Prepare(doc, &report)
	}
	spec := doc.Spec
	spec.Callers = nil // Adding a caller must not cost the others their sessions.
	spec.PlaceholderVersions = nil
	text, err := json.Marshal([]any{doc.Name, spec})
	if err != nil {
		report.Errorf(doc.Origin, "spec", "%v", err)
	}
	e.specHash, e.problems = sha256.Sum256(text), report.All()
	if old != nil && old.specHash == e.specHash {
		e.Root, e.Health, e.Ending = old.Root, old.Health, old.Ending
	} else {
		e.Root, e.Health, e.Ending = b.roots.Handle(doc, e.Minter), &Health{}, make(chan struct{}, 1)
	}
	return e
}

// admit adds to the files' documents each resource that is valid, the oldest first. It
// returns what was found in each: one that is invalid is left out, and harms no other.
func (b *builder) admit(
	files *config.Set, all []*Resource, previous *State, report *config.Report,
) (*config.Set, map[*Resource]*config.Report) {
	admission, found := config.NewAdmission(files), make(map[*Resource]*config.Report, len(all))
	for _, kind := range ResourceKinds() {
		for _, r := range all {
			if r.Kind != kind {
				continue
			}
			own := &config.Report{}
			found[r] = own
			own.Add(r.Problems...)
			admission.Check(kind, &r.Set, own)
			if own.Err() == nil && kind == "Issuer" {
				authz.NewPolicy(&r.Set, nil, b.outside, own)
			} else if own.Err() == nil && kind == "Credential" {
				if r.entry == nil {
					r.entry = b.prepare(r.Set.Credentials[0], previous.Entries[r.Name])
				}
				own.Add(r.entry.problems...)
			}
			if own.Err() == nil {
				admission.Add(&r.Set)
				report.Add(r.Problems...) // They are only warnings.
			}
		}
	}
	return admission.Set(), found
}
