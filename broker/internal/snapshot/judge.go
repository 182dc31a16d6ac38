package snapshot

import (
	"slices"

	"github.com/credbroker/credbroker/internal/config"
)

// ownProblems returns what is wrong with a Resource whatever the other documents are.
func (u *update) ownProblems(r *Resource) []config.Problem {
	if len(r.Set.Issuers)+len(r.Set.Templates) == 0 || hasError(r.Problems) {
		return r.Problems
	}
	var report config.Report
	report.Add(r.Problems...)
	u.checkIssuers(r.Set.Issuers, &report)
	u.tryTemplates(r.Set.Templates, &report)
	return report.All()
}

// judge decides anew whether a Resource can be in force. isFull says that its kind has reached its limit.
func (u *update) judge(last *Finding, isFull bool) *Finding {
	f := &Finding{Resource: last.Resource, own: last.own}
	if f.isYield() {
		u.checkYieldName(f)
	}
	if f.Overridden {
		return f
	}
	f.Report.Add(f.own...)
	for _, at := range config.Origins(&f.Set, f.Kind) {
		if u.written.has(f.Kind, f.Name) {
			config.ReportNameInFiles(*at, &f.Report)
		} else if isFull {
			config.ReportPastLimit(*at, &f.Report)
		}
	}
	for _, doc := range f.Set.Issuers {
		u.checkRivalIssuers(f, doc)
	}
	config.CheckReferences(&f.Set, u.namedBy(f.Resource), &f.Report)

	entry := last.entry
	if f.Kind == credentialKind && !hasError(f.Report.All()) {
		if entry == nil {
			entry = u.prepare(f.Set.Credentials[0], u.old.Entry(f.Name))
			entry.resource = f.Resource
		}
		f.Report.Add(entry.problems...)
	}
	if !hasError(f.Report.All()) {
		f.inForce, f.entry = true, entry
	}
	return f
}

func (u *update) checkYieldName(f *Finding) {
	at := config.Origin{File: "template " + f.Template, Kind: credentialKind, Name: f.Name}
	if len(f.Set.Credentials) > 0 {
		at = f.Set.Credentials[0].Origin
	}
	var rival *Resource
	for other := range u.claims.on(topic{hasCredentialName, f.Name}) {
		if other != f.Resource {
			rival = other
			break
		}
	}
	f.Overridden = u.written.has(credentialKind, f.Name) || rival != nil && !rival.isYield()
	if f.Overridden {
		f.Report.Errorf(at, "metadata.name",
			"is also the name of a written Credential, which takes its place; remove that to use the template")
	} else if rival != nil {
		f.Report.Errorf(at, "metadata.name",
			"is also yielded by CredentialTemplate %q, so neither grants anything; let only one select such a Secret",
			rival.Template)
	}
}

// checkRivalIssuers keeps an Issuer from taking the name or the callers of one that comes before it.
func (u *update) checkRivalIssuers(f *Finding, doc *config.Issuer) {
	if f.isYield() {
		first := u.firstOn(topic{hasIssuerName, doc.Name})
		if u.written.has(issuerKind, doc.Name) || first != nil && !first.isYield() {
			f.Report.Errorf(doc.Origin, "metadata.name", "is also the name of a written Issuer; rename that, or the Secret")
		}
	}
	key := config.CallersKey(doc)
	if name, found := u.written.issuerAccepting(key); found {
		config.ReportTwin(doc, name, &f.Report)
	} else if first := u.firstOn(topic{acceptsCallers, key}); first != nil && byPrecedence(first, f.Resource) < 0 {
		config.ReportTwin(doc, first.Name, &f.Report)
	}
}

// firstOn returns the first Resource whose Issuer has a topic, and has not lost its name to a file.
func (u *update) firstOn(t topic) *Resource {
	for r := range u.claims.on(t) {
		if !u.written.has(issuerKind, r.Name) {
			return r
		}
	}
	return nil
}

// namedBy returns the documents in force that a Resource names.
func (u *update) namedBy(r *Resource) *config.Set {
	var named config.Set
	for _, name := range config.NamedIssuers(&r.Set) {
		if doc := u.issuerFor(r, name); doc != nil {
			named.Issuers = append(named.Issuers, doc)
		}
	}
	for _, name := range config.NamedCredentials(&r.Set) {
		if e := u.next.Entry(name); e != nil {
			named.Credentials = append(named.Credentials, e.Doc)
		}
	}
	return &named
}

// issuerFor returns the Issuer that a name stands for in a Resource: its own, or a written one that is in force.
func (u *update) issuerFor(r *Resource, name string) *config.Issuer {
	if at := slices.IndexFunc(r.Set.Issuers, func(doc *config.Issuer) bool { return doc.Name == name }); at >= 0 {
		return r.Set.Issuers[at]
	}
	if u.written.has(issuerKind, name) {
		return u.issuers.inForce[name]
	}
	if f := u.next.finding(ID{Kind: issuerKind, Name: name}); f != nil && f.inForce {
		return f.Set.Issuers[0]
	}
	return nil
}

// written is the last good set of files, with what judging a Resource asks of it.
// Its indexes are made at the first question, so a broker with no Resources has none.
type written struct {
	*config.Set
	names   map[string]map[string]bool // by kind
	callers map[string]string          // the name of the first Issuer with each CallersKey
}

func (w *written) namesOf(kind string) map[string]bool {
	if w.names[kind] == nil {
		names := map[string]bool{}
		for _, at := range config.Origins(w.Set, kind) {
			names[at.Name] = true
		}
		w.names[kind] = names
	}
	return w.names[kind]
}

func (w *written) has(kind, name string) bool { return w.namesOf(kind)[name] }

func (w *written) issuerAccepting(key string) (name string, found bool) {
	if w.callers == nil {
		w.callers = map[string]string{}
		for _, doc := range slices.Backward(w.Issuers) {
			w.callers[config.CallersKey(doc)] = doc.Name
		}
	}
	name, found = w.callers[key]
	return name, found
}

func newWritten(files *config.Set) *written {
	return &written{Set: files, names: map[string]map[string]bool{}}
}
