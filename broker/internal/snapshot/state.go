// Package snapshot turns documents into an immutable [State]: the policy, and an [Entry] for each Credential.
//
// A request takes the current State once and goes by it, so it never sees half of a reload.
// The [Loader] makes a new State when files, custom resources or yields change. Invalid files keep the
// last good State in force. An invalid resource is left out, and harms no other.
//
// A change costs what it changes. A State shares all else with the one before it, only the
// Resources that have a topic in common with the change are judged again, and a [Subscription]
// wakes only the streams that it concerns.
package snapshot

import (
	"iter"
	"time"

	"github.com/tidwall/btree"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
)

// A State is one good set of documents. It never changes: a reload makes a new one.
type State struct {
	Policy *authz.Policy
	Loaded time.Time
	// Templates are those in force, from files and custom resources, in order of name.
	Templates []*config.Template

	entries  *btree.Map[string, *Entry] // by name
	sweepers *btree.Map[string, *Entry] // by name
	revokers *btree.Map[string, *Entry] // by revokerKey

	issuerTenants *btree.Map[string, string]            // by the Issuer's name
	bootstraps    *btree.Map[string, *config.Bootstrap] // by name

	findings *btree.BTreeG[*Finding] // by ID
	invalid  *btree.BTreeG[*Finding] // those of the custom resources that are left out

	fileWarnings map[string][]config.Problem // by the Credential's name
	replaced     chan struct{}
	announced    chan struct{}
}

func emptyState(outside authz.Outside) *State {
	byID := func(a, b *Finding) bool { return a.compare(b.ID) < 0 }
	return &State{
		Policy:  authz.NewPolicy(&config.Set{}, nil, outside, &config.Report{}),
		entries: &btree.Map[string, *Entry]{}, sweepers: &btree.Map[string, *Entry]{}, revokers: &btree.Map[string, *Entry]{},
		findings:      btree.NewBTreeGOptions(byID, btree.Options{NoLocks: true}),
		invalid:       btree.NewBTreeGOptions(byID, btree.Options{NoLocks: true}),
		replaced:      make(chan struct{}),
		issuerTenants: &btree.Map[string, string]{}, bootstraps: &btree.Map[string, *config.Bootstrap]{},
	}
}

// successor returns a State that can be changed while s is read. It has no Policy yet.
func (s *State) successor() *State {
	return &State{
		Loaded: time.Now(), Templates: s.Templates, issuerTenants: s.issuerTenants.Copy(), bootstraps: s.bootstraps.Copy(),
		entries: s.entries.Copy(), sweepers: s.sweepers.Copy(), revokers: s.revokers.Copy(),
		findings: s.findings.Copy(), invalid: s.invalid.Copy(),
		fileWarnings: s.fileWarnings, replaced: make(chan struct{}), announced: make(chan struct{}),
	}
}

// Replaced returns a channel that is closed when a newer State is in force.
// That happens at any tenant's change, so a stream uses a [Subscription] instead.
func (s *State) Replaced() <-chan struct{} { return s.replaced }

// AwaitListeners returns once the functions given to [Loader.OnChange] have heard of this State.
func (s *State) AwaitListeners() { <-s.announced }

// Len returns how many Credentials are in force.
func (s *State) Len() int { return s.entries.Len() }

// Entry returns the Credential with a name, or nil.
func (s *State) Entry(name string) *Entry {
	e, _ := s.entries.Get(name)
	return e
}

// Bootstrap returns the Bootstrap with a name, or nil.
func (s *State) Bootstrap(name string) *config.Bootstrap {
	doc, _ := s.bootstraps.Get(name)
	return doc
}

// Entries returns the Credentials in order of name, beginning after the given name.
func (s *State) Entries(after string) iter.Seq[*Entry] { return entriesAfter(s.entries, after) }

// Sweepers returns the Credentials whose mints leave things behind at the cloud.
func (s *State) Sweepers() iter.Seq[*Entry] { return entriesAfter(s.sweepers, "") }

func entriesAfter(tree *btree.Map[string, *Entry], after string) iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		tree.Ascend(after, func(key string, e *Entry) bool { return key == after || yield(e) })
	}
}

// Revokers returns the Credentials that can write a role's deny policy, in order of name.
func (s *State) Revokers(role string) (found []*Entry) {
	for e := range entriesAfter(s.revokers, revokerKey(role, "")) {
		if own, _ := e.deniableRole(); own != role {
			break
		}
		found = append(found, e)
	}
	return found
}

func revokerKey(role, name string) string { return role + "\x00" + name }

func (s *State) index(e *Entry) {
	if role, canDeny := e.deniableRole(); canDeny {
		s.revokers.Set(revokerKey(role, e.Doc.Name), e)
	}
	if _, ok := e.Minter.(provider.Sweeper); ok {
		s.sweepers.Set(e.Doc.Name, e)
	}
}

func (s *State) unindex(e *Entry) {
	if role, canDeny := e.deniableRole(); canDeny {
		s.revokers.Delete(revokerKey(role, e.Doc.Name))
	}
	s.sweepers.Delete(e.Doc.Name)
}

// Writer returns the Credential that may write a tenant's boot data to a URL, or says why there is none.
func (s *State) Writer(tenant, name string, url endpoint.URL) (_ *config.Credential, problem string) {
	var named config.Set
	if e := s.Entry(name); e != nil {
		named.Credentials = []*config.Credential{e.Doc}
	}
	return named.Writer(tenant, name, url)
}

// Warnings returns those about one of the State's Credentials.
func (s *State) Warnings(e *Entry) []config.Problem {
	var report config.Report
	if e.resource == nil {
		report.Add(s.fileWarnings[e.Doc.Name]...)
	} else {
		report.Add(s.Found(e.resource).Report.All()...)
	}
	s.Policy.Warn(&config.Set{Credentials: []*config.Credential{e.Doc}}, &report)
	if name := e.Doc.Spec.Bootstrap; name != "" && s.Bootstrap(name) == nil {
		report.Warnf(e.Doc.Origin, "spec.bootstrap", missingBootstrap, name)
	}
	return report.All()
}

// Found returns what was found in a Resource, or nil if the State does not have that generation.
func (s *State) Found(r *Resource) *Finding {
	if f := s.finding(r.ID); f != nil && f.Resource == r {
		return f
	}
	return nil
}

func (s *State) finding(id ID) *Finding {
	f, _ := s.findings.Get(&Finding{Resource: &Resource{ID: id}})
	return f
}

// Invalid returns the first error of each custom resource that is left out.
func (s *State) Invalid() (problems []config.Problem) {
	for f := range all(s.invalid) {
		problems = append(problems, f.Report.Errors()[0])
	}
	return problems
}

func (s *State) record(f *Finding) {
	s.findings.Set(f)
	if !f.inForce && !f.isYield() {
		s.invalid.Set(f)
	}
}

func (s *State) forget(f *Finding) {
	s.findings.Delete(f)
	s.invalid.Delete(f)
}

func all[T any](tree *btree.BTreeG[T]) iter.Seq[T] { return tree.Scan }

// A Call is a request that has logged in.
type Call struct {
	// State has the documents that the login was checked against.
	State  *State
	Caller authz.Caller
	// Line is the start of the request's audit line.
	Line audit.Entry
}
