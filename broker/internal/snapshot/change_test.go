package snapshot

import (
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/roots"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/ref"
)

// A cloud prepares Credentials that never mint. It refuses a ttl of 13h.
type cloud struct{ provider.Provider }

type minter struct {
	provider.Minter
	provider.Denier
	provider.Sweeper
	role string
}

func (m minter) Role() (string, bool) { return m.role, true }

func (cloud) Prepare(doc *config.Credential, report *config.Report) provider.Minter {
	if doc.TTL == 13*time.Hour {
		report.Errorf(doc.Origin, "spec.ttl", "is too long")
	}
	return minter{role: doc.Spec.AWS.RoleARN}
}

func load(tb testing.TB, dir string, resources ...*Resource) *Loader {
	tb.Helper()
	logger := slog.New(slog.DiscardHandler)
	l, err := Load(Options{
		Dir: dir, Resources: resources, Providers: map[string]provider.Provider{"aws": cloud{}},
		Roots: roots.New(roots.Options{Logger: logger}), Logger: logger,
	})
	if err != nil {
		tb.Fatal(err)
	}
	return l
}

func parse(tb testing.TB, kind, name, spec string) *Resource {
	tb.Helper()
	var fields any
	if err := yaml.Unmarshal([]byte(spec), &fields); err != nil {
		tb.Fatal(err)
	}
	var report config.Report
	set := config.ParseResource("credbroker", kind, name, fields, &report)
	return &Resource{ID: ID{Kind: kind, Name: name}, Set: set, Problems: report.All()}
}

const (
	endpointURL = "https://ec2.eu-central-1.amazonaws.com"
	ssmURL      = "https://ssm.eu-central-1.amazonaws.com"
)

func role(name string) string { return "arn:aws:iam::111122223333:role/" + name }

func credentialSpec(source, callers, more string) string {
	return fmt.Sprintf("{from: {secretRef: {namespace: roots, name: %s}}, callers: [%s], endpoints: [%q, %q], "+
		"aws: {roleARN: %q}, %s}", source, callers, endpointURL, ssmURL, role(source), more)
}

func issuerSpec(iss, more string) string {
	return fmt.Sprintf(`{jwt: {issuer: %q, audience: credbroker, jwksURL: "https://keys.test"}, %s}`, iss, more)
}

// yieldOf returns a yield. Unless iss is empty, it has an Issuer of its own.
func yieldOf(tb testing.TB, template, name, callers, iss string) *Resource {
	tb.Helper()
	if iss != "" {
		callers += ", {issuer: " + name + ", subject: csi, profile: csi}"
	}
	r := parse(tb, credentialKind, name, credentialSpec(name, callers, ""))
	r.Template = template
	if iss != "" {
		r.Set.Issuers = parse(tb, issuerKind, name, issuerSpec(iss, "tenant: "+name)).Set.Issuers
	}
	return r
}

// These are few, so that documents often meet.
var (
	names    = []string{"a", "b", "c", "d", "e", "f", "g", "h"}
	issuers  = []string{"platform", "other", "a"}
	subjects = []string{"x:one", "x:two", "csi"}
)

// A world makes random documents.
type world struct {
	t      *testing.T
	random *rand.Rand
}

func (w world) pick(choices ...string) string { return choices[w.random.IntN(len(choices))] }

func (w world) callers() string {
	one := func() string {
		return fmt.Sprintf("{issuer: %s, subject: %q}", w.pick("platform", "platform", "platform", "platform", "other", "a"),
			w.pick("x:one", "x:one", "x:one", "x:two", "x:*", "*:t*o"))
	}
	return one() + w.pick("", ", "+one())
}

func (w world) resource() (r *Resource) {
	name := w.pick(names...)
	switch w.random.IntN(12) {
	case 0, 1:
		r = parse(w.t, issuerKind, w.pick(issuers...), issuerSpec(w.pick("i", "j", "k", ""), w.pick("", "", "tenant: a")))
	case 2:
		r = parse(w.t, "Operator", w.pick("a", "b"), "{callers: ["+w.callers()+"], verbs: [read], tenants: ["+name+"]}")
	case 3:
		r = parse(w.t, bootstrapKind, w.pick("a", "b"), fmt.Sprintf(
			"{tenant: %s, callers: [%s], storage: [SSMParameterStore], "+
				"ssm: {credential: %[1]s, region: eu-central-1, prefix: boot}}", name, w.callers()))
	case 4:
		r = parse(w.t, config.TemplateKind, w.pick("a", "b"), "{forEachSecret: {namespace: roots}, credential: "+
			"{callers: ["+w.callers()+"], endpoints: [\"https://api.test\"], http: {auth: bearer}}}")
	case 5, 6, 7:
		more := w.pick("", "", "tenant: a", "suspended: true", "ttl: 13h", "unknown: field")
		r = parse(w.t, credentialKind, name, credentialSpec(w.pick(name, "a"), w.callers(), more))
	default:
		r = yieldOf(w.t, w.pick("first", "first", "first", "second"), name, w.callers(), w.pick("", "i", "iss-"+name))
	}
	r.Created = time.Unix(w.random.Int64N(3), 0)
	return r
}

func (w world) writeFiles(dir string) {
	document := func(kind, name, spec string) string {
		return fmt.Sprintf("---\n{apiVersion: credbroker.io/v1, kind: %s, metadata: {name: %s}, spec: %s}\n", kind, name, spec)
	}
	text := document(issuerKind, "platform", issuerSpec(w.pick("i", "files"), "")) +
		w.pick("", document(issuerKind, "b", issuerSpec("j", ""))) +
		w.pick("", document(credentialKind, w.pick(names...), credentialSpec("a", `{issuer: platform, subject: "x:*"}`, "")))
	if err := os.WriteFile(filepath.Join(dir, "all.yaml"), []byte(text), 0o600); err != nil {
		w.t.Fatal(err)
	}
}

// decisions returns all that a State answers, in words.
func decisions(s *State) (lines []string) {
	say := func(words ...any) { lines = append(lines, fmt.Sprintln(words...)) }
	for e := range s.Entries("") {
		say("entry", e.Doc.Origin, e.Doc.Spec.Callers, len(s.Warnings(e)), s.Policy.IsSource(e.Doc.Source))
	}
	for e := range s.Sweepers() {
		say("sweeper", e.Doc.Name, e == s.Entry(e.Doc.Name))
	}
	for _, e := range s.Revokers(role("a")) {
		say("revoker", e.Doc.Name, e == s.Entry(e.Doc.Name))
	}
	for _, doc := range s.Templates {
		say("template", doc.Name, doc.Spec.Credential.Callers)
	}
	for f := range all(s.findings) {
		say("finding", f.ID, f.InForce(), f.Overridden, f.Report.All())
	}
	say(s.Invalid())
	refs := []ref.Ref{{Kind: ref.Secret, Namespace: "roots", Name: "a"}, {Kind: ref.Role, Name: role("b")}, {Name: "c"}}
	for _, issuer := range append([]string{"b"}, issuers...) {
		for _, subject := range subjects {
			caller, err := s.Policy.Suppose(issuer, subject)
			if err != nil {
				continue
			}
			scope, _ := s.Policy.Scope(caller, config.VerbRead)
			bootstrap, _ := s.Policy.Bootstrap(caller, "")
			say(issuer, subject, namesOf(s.Policy.Credentials(caller, "a", 5)), scope.Tenants(), bootstrap != nil)
			for _, r := range refs {
				d := s.Policy.Decide(caller, r, endpointURL)
				say(r, d.Denial, d.Credential != nil && d.Credential == s.Entry(d.Credential.Name).Doc)
			}
		}
	}
	return lines
}

func namesOf(docs []*config.Credential) (all []string) {
	for _, doc := range docs {
		all = append(all, doc.Name)
	}
	return all
}

// listing finds a caller's Credentials with no index.
func listing(s *State, c authz.Caller) (docs []*config.Credential) {
	for e := range s.Entries("") {
		if authz.Lists(e.Doc, c.Issuer(), c.Subject()) {
			docs = append(docs, e.Doc)
		}
	}
	return docs
}

func isWoken(s *Subscription) bool {
	select {
	case <-s.Woken():
		return true
	default:
		return false
	}
}

// change makes one random change of the files or of some resources.
func (w world) change(l *Loader, dir string, present map[ID]*Resource) (ofFiles bool) {
	if w.random.IntN(12) == 0 {
		w.writeFiles(dir)
		l.Reload()
		return true
	}
	var change Change
	for _, id := range slices.SortedFunc(maps.Keys(present), ID.compare) {
		if w.random.IntN(20) == 0 {
			change.Remove = append(change.Remove, id)
			delete(present, id)
		}
	}
	for range w.random.IntN(4) {
		r := w.resource()
		change.Put, present[r.ID] = append(change.Put, r), r
	}
	l.Apply(change)
	return false
}

func TestAnyChangesDecideLikeAFreshBuild(t *testing.T) {
	mostListed := 0
	for seed := range uint64(4) {
		w := world{t, rand.New(rand.NewPCG(seed, 0))} //nolint:gosec // The seed makes a failure repeat.
		dir, present := t.TempDir(), map[ID]*Resource{}
		w.writeFiles(dir)
		l := load(t, dir)
		caller, err := l.Current().Policy.Suppose("platform", "x:one")
		if err != nil {
			t.Fatal(err)
		}
		changes := l.Subscribe(caller, ref.Ref{})
		before := decisions(l.Current())
		for step := range 100 {
			old := l.Current()
			ofFiles := w.change(l, dir, present)
			now := l.Current()
			got, fresh := decisions(now), decisions(load(t, dir, slices.Collect(maps.Values(present))...).Current())
			if !slices.Equal(fresh, got) {
				t.Fatalf("seed %d, step %d: a fresh build differs:\n%s", seed, step, cmp.Diff(fresh, got))
			}
			if again := decisions(old); !slices.Equal(before, again) {
				t.Fatalf("seed %d, step %d: the last State has changed:\n%s", seed, step, cmp.Diff(before, again))
			}
			before = got

			listed := listing(now, caller)
			if indexed := now.Policy.Credentials(caller, "", len(names)); !slices.Equal(indexed, listed) {
				t.Fatalf("seed %d, step %d: the index has %v, not %v", seed, step, namesOf(indexed), namesOf(listed))
			}
			mostListed = max(mostListed, len(listed))
			concerned, woken := !slices.Equal(listed, listing(old, caller)), isWoken(changes)
			if concerned && !woken || woken && !concerned && !ofFiles { // The files have the caller's Issuer.
				t.Fatalf("seed %d, step %d: concerned is %v, and woken is %v", seed, step, concerned, woken)
			}
		}
	}
	if mostListed < 5 {
		t.Errorf("a caller had at most %d Credentials, which are too few to be indexed", mostListed)
	}
}

func TestPrecedence(t *testing.T) {
	const callers = `{issuer: platform, subject: mc}`
	l := load(t, "", parse(t, issuerKind, "platform", issuerSpec("platform", "")))
	yielded := yieldOf(t, "first", "acme", callers, "acme")
	// want checks what became of the yield, and that its Credential and its Issuer went together.
	want := func(s *State, problem string) {
		t.Helper()
		f, e := s.Found(yielded), s.Entry("acme")
		hasCredential := e != nil && e.Doc == yielded.Set.Credentials[0]
		hasIssuer := l.builder.issuers.inForce["acme"] == yielded.Set.Issuers[0]
		if hasCredential != (problem == "") || hasIssuer != hasCredential || !strings.Contains(fmt.Sprint(f.Report.Err()), problem) {
			t.Fatalf("Credential %v, Issuer %v, error %v; want %q", hasCredential, hasIssuer, f.Report.Err(), problem)
		}
	}
	want(l.Apply(Change{Put: []*Resource{yielded}}), "")

	for _, c := range []struct {
		rival        *Resource
		problem      string
		rivalInForce bool
	}{
		{parse(t, credentialKind, "acme", credentialSpec("acme", callers, "")), "name of a written Credential", true},
		{parse(t, credentialKind, "acme", "{invalid: true}"), "name of a written Credential", false},
		{yieldOf(t, "second", "acme", callers, ""), `also yielded by CredentialTemplate "second"`, false},
		{parse(t, issuerKind, "acme", issuerSpec("written", "")), "name of a written Issuer", true},
		{parse(t, issuerKind, "twin", issuerSpec("acme", "tenant: twin")), `that of Issuer "twin"`, true},
		{yieldOf(t, "first", "newer", callers, "acme"), "", false},
		{parse(t, credentialKind, "more", credentialSpec("acme", "{issuer: acme, subject: csi, profile: csi}", "tenant: acme")), "", false},
	} {
		c.rival.Created = time.Now()
		s := l.Apply(Change{Put: []*Resource{c.rival}})
		want(s, c.problem)
		if f := s.Found(c.rival); f.InForce() != c.rivalInForce {
			t.Errorf("%v has the error %v", c.rival.ID, f.Report.Err())
		}
		want(l.Apply(Change{Remove: []ID{c.rival.ID}}), "")
	}
	want(l.Apply(Change{Remove: []ID{{Kind: issuerKind, Name: "platform"}}}), `no Issuer is named "platform"`)
}

// Allocations stand in for time, since they do not depend on the machine's load.
func TestATenantCostsTheSameInAnyFleet(t *testing.T) {
	model := yieldOf(t, "fleet", "model", `{issuer: platform, subject: platform}, {issuer: platform, subject: mc}`, "model")
	tenant := func(i int) *Resource {
		name := fmt.Sprint("tenant-", i)
		credential, issuer, jwt := *model.Set.Credentials[0], *model.Set.Issuers[0], *model.Set.Issuers[0].Spec.JWT
		credential.Name, credential.Tenant, credential.Source.Name = name, name, name
		credential.Spec.Callers = slices.Clone(credential.Spec.Callers)
		credential.Spec.Callers[1].Subject, credential.Spec.Callers[2].Issuer = name+"--*", name
		jwt.Issuer, issuer.Name, issuer.Spec.Tenant, issuer.Spec.JWT = name, name, name, &jwt
		set := config.Set{Credentials: []*config.Credential{&credential}, Issuers: []*config.Issuer{&issuer}}
		return &Resource{ID: YieldID("fleet", name), Set: set}
	}
	cost := func(tenants int) float64 {
		resources := []*Resource{parse(t, issuerKind, "platform", issuerSpec("platform", ""))}
		for i := range tenants {
			resources = append(resources, tenant(i))
		}
		l, next := load(t, "", resources...), tenant(tenants)
		if s := l.Apply(Change{Put: []*Resource{next}}); s.Len() != tenants+1 {
			t.Fatalf("%d of %d tenants are in force: %v", s.Len(), tenants+1, s.Found(next).Report.Err())
		}
		return testing.AllocsPerRun(10, func() {
			l.Apply(Change{Remove: []ID{next.ID}})
			l.Apply(Change{Put: []*Resource{next}})
		})
	}
	// The second is past the limit of written Issuers.
	if small, large := cost(100), cost(config.LimitOf(issuerKind)); large > 2*small {
		t.Errorf("a tenant's going and coming takes %.0f allocations among 100, and %.0f among 10,000", small, large)
	}
}
