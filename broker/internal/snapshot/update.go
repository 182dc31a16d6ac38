package snapshot

import (
	"maps"
	"slices"

	"github.com/credbroker/credbroker/internal/config"
)

// An update makes the next State from the last. It looks only at what has changed, and at the
// Resources that share a topic with that. The result is the same as if all were judged anew.
type update struct {
	*builder
	old, next *State

	marked   map[topic]bool
	due      map[string]map[ID]bool // by kind
	wereOver map[string]bool        // the kinds that were over their limit before
	touched  map[string]bool        // the names of Credentials that may have changed
	delta    Delta
}

func (b *builder) update(old *State) *update {
	u := &update{
		builder: b, old: old, next: old.successor(),
		marked: map[topic]bool{}, due: map[string]map[ID]bool{}, wereOver: map[string]bool{}, touched: map[string]bool{},
	}
	for _, kind := range ResourceKinds() {
		u.due[kind], u.wereOver[kind] = map[ID]bool{}, u.isOverLimit(kind)
	}
	return u
}

func (u *update) isOverLimit(kind string) bool {
	return u.resources[kind] > 0 && u.resources[kind]+len(u.written.namesOf(kind)) > config.LimitOf(kind)
}

// replaceFiles puts valid files in force. Any Resource may win or lose by that.
func (u *update) replaceFiles(files *checkedFiles) {
	u.putDocuments(u.written.Set, false)
	for _, doc := range u.written.Credentials {
		u.putEntry(u.old.Entry(doc.Name), false)
	}
	u.written = newWritten(files.set)
	u.putDocuments(files.set, true)
	for _, e := range files.entries {
		u.putEntry(e, true)
	}
	u.next.fileWarnings = files.warnings
	for f := range all(u.next.findings) {
		u.due[f.Kind][f.ID] = true
	}
}

func (u *update) apply(change Change) {
	for _, id := range change.Remove {
		u.remove(id)
	}
	for _, r := range change.Put {
		u.remove(r.ID)
		f := &Finding{Resource: r, own: u.ownProblems(r)}
		u.next.record(f)
		u.resources[r.Kind]++
		u.due[r.Kind][r.ID] = true
		for _, t := range topicsOf(f) {
			u.claims.add(t, r)
			u.markRivals(t)
		}
	}
}

func (u *update) remove(id ID) {
	f := u.next.finding(id)
	if f == nil {
		return
	}
	u.next.forget(f)
	u.resources[id.Kind]--
	delete(u.due[id.Kind], id)
	for _, t := range topicsOf(f) {
		u.claims.remove(t, f.Resource)
		u.markRivals(t)
	}
	if f.inForce {
		u.putResource(f, false)
	}
}

func (u *update) markRivals(t topic) {
	if t.isExclusive() {
		u.mark(t)
	}
}

// mark has the Resources with a topic judged again. One that gets the topic later is new, and so is due anyway.
func (u *update) mark(t topic) {
	if u.marked[t] {
		return
	}
	u.marked[t] = true
	for r := range u.claims.on(t) {
		u.due[r.Kind][r.ID] = true
	}
}

// putResource puts a Resource's documents in force, or takes them out.
func (u *update) putResource(f *Finding, inForce bool) {
	u.putDocuments(&f.Set, inForce)
	if f.entry != nil {
		u.putEntry(f.entry, inForce)
		u.mark(topic{namesCredential, f.Name})
	}
	if f.Kind == issuerKind {
		u.mark(topic{namesIssuer, f.Name})
	}
}

// putDocuments is for all kinds but Credentials.
func (u *update) putDocuments(set *config.Set, inForce bool) {
	for _, doc := range set.Issuers {
		u.issuers.put(doc.Name, doc, inForce)
	}
	for _, doc := range set.Templates {
		u.templates.put(doc.Name, doc, inForce)
	}
	for _, doc := range set.Operators {
		u.operators.put(doc.Name, doc, inForce)
	}
	for _, doc := range set.Bootstraps {
		u.bootstraps.put(doc.Name, doc, inForce)
	}
}

// putEntry is like table.put.
func (u *update) putEntry(e *Entry, inForce bool) {
	u.touched[e.Doc.Name] = true
	if inForce {
		u.next.entries.Set(e.Doc.Name, e)
	} else if u.next.Entry(e.Doc.Name) == e {
		u.next.entries.Delete(e.Doc.Name)
	}
}

// judgeDue judges the Resources of a kind that are due. Around a limit, age decides, and so all are.
func (u *update) judgeDue(kind string) {
	isOver := u.isOverLimit(kind)
	var due []*Finding
	if isOver || u.wereOver[kind] {
		due = slices.DeleteFunc(slices.Collect(all(u.next.findings)), func(f *Finding) bool { return f.Kind != kind })
	} else {
		for id := range u.due[kind] {
			due = append(due, u.next.finding(id))
		}
	}
	slices.SortFunc(due, func(a, b *Finding) int { return byPrecedence(a.Resource, b.Resource) })

	admitted := 0
	for _, last := range due {
		f := u.judge(last, isOver && admitted+len(u.written.namesOf(kind)) >= config.LimitOf(kind))
		if f.inForce {
			admitted++
		}
		isNew := u.old.finding(f.ID) != last
		if !isNew && slices.Equal(f.Report.All(), last.Report.All()) {
			continue
		}
		u.next.forget(last)
		u.next.record(f)
		u.delta.Judged = append(u.delta.Judged, f)
		if f.inForce && !last.inForce {
			u.putResource(f, true)
		} else if last.inForce && !f.inForce {
			u.putResource(last, false)
		}
	}
}

// finish returns the next State.
func (u *update) finish() (*State, Delta) {
	for _, kind := range ResourceKinds() {
		u.judgeDue(kind)
	}
	var removed, added config.Set
	removed.Credentials, added.Credentials = u.finishCredentials()
	removed.Issuers, added.Issuers = u.issuers.takeChanges(config.EqualIssuers)
	removed.Operators, added.Operators = u.operators.takeChanges(nil)
	removed.Bootstraps, added.Bootstraps = u.bootstraps.takeChanges(nil)
	u.next.Policy = u.old.Policy.With(&removed, &added, &config.Report{}) // The Issuers have been checked.
	for _, doc := range removed.Issuers {
		u.delta.issuers = append(u.delta.issuers, doc.Name)
		u.next.issuerTenants.Delete(doc.Name)
	}
	for _, doc := range added.Issuers {
		u.next.issuerTenants.Set(doc.Name, doc.Spec.Tenant)
	}
	for _, doc := range removed.Bootstraps {
		u.next.bootstraps.Delete(doc.Name)
	}
	for _, doc := range added.Bootstraps {
		u.next.bootstraps.Set(doc.Name, doc)
	}

	removed.Templates, added.Templates = u.templates.takeChanges(nil)
	if len(removed.Templates)+len(added.Templates) > 0 {
		u.delta.Templates, u.next.Templates = true, nil
		for _, name := range slices.Sorted(maps.Keys(u.templates.inForce)) {
			u.next.Templates = append(u.next.Templates, u.templates.inForce[name])
		}
	}
	return u.next, u.delta
}

// finishCredentials notes and indexes the Credentials that have changed, and returns their old and new documents.
func (u *update) finishCredentials() (removed, added []*config.Credential) {
	for _, name := range slices.Sorted(maps.Keys(u.touched)) {
		old, now := u.old.Entry(name), u.next.Entry(name)
		if old == now {
			continue
		}
		if old != nil {
			u.next.unindex(old)
			u.delta.Removed = append(u.delta.Removed, old)
			removed = append(removed, old.Doc)
		}
		if now != nil {
			u.next.index(now)
			u.delta.Added = append(u.delta.Added, now)
			added = append(added, now.Doc)
		}
	}
	return removed, added
}
