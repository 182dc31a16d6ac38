package snapshot

import (
	"crypto/sha256"
	"encoding/json"
	"strings"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/launch"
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
	noPolicy  *authz.Policy // has no documents

	// The rest is as of the last State.
	written    *written
	resources  map[string]int // how many there are of each kind, in force or not
	claims     claims
	issuers    table[config.Issuer]
	templates  table[config.Template]
	operators  table[config.Operator]
	bootstraps table[config.Bootstrap]
}

func newBuilder(opts Options) *builder {
	b := &builder{
		providers: opts.Providers, roots: opts.Roots, envPrefix: opts.EnvPrefix, outside: authz.Outside{Dial: opts.Dial},
		written: newWritten(&config.Set{}), resources: map[string]int{}, claims: newClaims(),
		issuers: newTable[config.Issuer](), templates: newTable[config.Template](),
		operators: newTable[config.Operator](), bootstraps: newTable[config.Bootstrap](),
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
	files := &config.Set{}
	if b.files != nil {
		files, _ = b.files.Load(true, report)
	}
	for _, doc := range files.Credentials {
		report.Add(b.prepare(doc, nil).problems...)
	}
	warnOfMissingBootstraps(files, report)
	b.firstState()
	b.tryTemplates(files.Templates, report)
	return files, authz.NewPolicy(files, nil, b.outside, report)
}

// firstState returns a State with no documents, from which the builder makes all others.
func (b *builder) firstState() *State {
	s := emptyState(b.outside)
	b.noPolicy = s.Policy
	return s
}

// checkedFiles are ready to be put in force, unless they have errors.
type checkedFiles struct {
	set      *config.Set
	entries  []*Entry
	warnings map[string][]config.Problem // by the Credential's name
}

// readFiles returns nil if there are no files, or none has changed since the last call.
func (b *builder) readFiles(current *State, reread bool, report *config.Report) *checkedFiles {
	if b.files == nil {
		return nil
	}
	set, changed := b.files.Load(reread, report)
	if !changed {
		return nil
	}
	files := &checkedFiles{set: set, warnings: map[string][]config.Problem{}}
	for _, doc := range set.Credentials {
		e := current.Entry(doc.Name)
		if e == nil || e.Doc != doc {
			e = b.prepare(doc, e)
		}
		files.entries = append(files.entries, e)
		report.Add(e.problems...)
	}
	b.checkIssuers(set.Issuers, report)
	b.tryTemplates(set.Templates, report)
	for _, p := range report.All() {
		if p.Warning && p.Kind == credentialKind {
			files.warnings[p.Name] = append(files.warnings[p.Name], p)
		}
	}
	return files
}

// checkIssuers reports keys and clusters that cannot be used.
func (b *builder) checkIssuers(docs []*config.Issuer, report *config.Report) {
	b.noPolicy.With(&config.Set{}, &config.Set{Issuers: docs}, report)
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
	launch.Check(doc, &report)
	spec := doc.Spec
	spec.Callers = nil // Adding a caller must not cost the others their sessions.
	spec.PlaceholderVersions, spec.Bootstrap = nil, ""
	isYield := doc.Template != "" // A yield's root comes through its template's watch, and so needs its own handle.
	text, err := json.Marshal([]any{doc.Name, spec, isYield})
	if err != nil {
		report.Errorf(doc.Origin, "spec", "%v", err)
	}
	e.specHash, e.problems = sha256.Sum256(text), report.All()
	if old != nil && old.specHash == e.specHash {
		e.Root, e.Health = old.Root, old.Health
	} else {
		e.Root, e.Health = b.roots.Handle(doc, e.Minter), &Health{}
	}
	return e
}
