package authz

import (
	"cmp"
	"hash/maphash"
	"iter"
	"reflect"
	"slices"
	"strings"

	"github.com/tidwall/btree"

	"github.com/credbroker/credbroker/internal/config"
)

// A pattern is one issuer and subject as documents write them, with all the
// documents that do.
type pattern struct {
	config.Caller
	selection  // the Credentials that list it: this is the allowlist
	bootstraps []*config.Bootstrap
	operators  []*config.Operator

	edition uint64 // of the index that made it, and alone may change it
}

func (pat *pattern) isUnused() bool {
	return pat.isEmpty() && len(pat.bootstraps) == 0 && len(pat.operators) == 0
}

// A patternIndex finds the patterns that match a subject without trying each.
//
// A subject with wildcards is filed under its text before the first * and after
// the last. Those ends come in few lengths, however many tenants there are, so a
// lookup cuts the subject at each pair of lengths and tries what is filed there.
type patternIndex struct {
	byEnds  *btree.Map[uint64, []*pattern] // the lists never change
	lengths []endLengths                   // sorted
	edition uint64
}

// ends is what a pattern is filed under. With no wildcard, the prefix is the whole subject.
type ends struct {
	issuer, prefix, suffix string
	wild                   bool
}

func endsOf(c config.Caller) ends {
	prefix, _, wild := strings.Cut(c.Subject, "*")
	if !wild {
		return ends{issuer: c.Issuer, prefix: prefix}
	}
	return ends{c.Issuer, prefix, c.Subject[strings.LastIndexByte(c.Subject, '*')+1:], true}
}

type endLengths struct{ prefix, suffix, patterns int }

// clone returns an index that can be changed while x is read.
func (x *patternIndex) clone() patternIndex {
	return patternIndex{byEnds: x.byEnds.Copy(), lengths: slices.Clone(x.lengths), edition: x.edition + 1}
}

// edit changes the pattern of each entry. A pattern exists for as long as a document lists it.
func (x *patternIndex) edit(entries []config.Caller, change func(*pattern)) {
	for _, entry := range entries {
		x.editOne(entry, change)
	}
}

func (x *patternIndex) editOne(entry config.Caller, change func(*pattern)) {
	e := endsOf(entry)
	key := maphash.Comparable(seed, e)
	list, _ := x.byEnds.Get(key)
	at := slices.IndexFunc(list, func(pat *pattern) bool {
		return pat.Subject == entry.Subject && reflect.DeepEqual(&pat.Caller, &entry)
	})
	switch {
	case at < 0:
		at, list = len(list), append(slices.Clip(list), &pattern{Caller: entry, edition: x.edition})
		x.byEnds.Set(key, list)
		x.count(e, +1)
	case list[at].edition != x.edition:
		old := list[at]
		list = slices.Clone(list)
		list[at] = &pattern{
			Caller: entry, selection: old.clone(), edition: x.edition,
			bootstraps: slices.Clone(old.bootstraps), operators: slices.Clone(old.operators),
		}
		x.byEnds.Set(key, list)
	}

	change(list[at])
	if !list[at].isUnused() {
		return
	}
	x.count(e, -1)
	if len(list) == 1 {
		x.byEnds.Delete(key)
	} else {
		x.byEnds.Set(key, slices.Concat(list[:at], list[at+1:]))
	}
}

// count notes that a pattern with these ends has come or gone.
func (x *patternIndex) count(e ends, patterns int) {
	if !e.wild {
		return
	}
	n := endLengths{prefix: len(e.prefix), suffix: len(e.suffix)}
	at, found := slices.BinarySearchFunc(x.lengths, n, func(a, b endLengths) int {
		return cmp.Or(cmp.Compare(a.prefix, b.prefix), cmp.Compare(a.suffix, b.suffix))
	})
	if !found {
		x.lengths = slices.Insert(x.lengths, at, n)
	}
	x.lengths[at].patterns += patterns
	if x.lengths[at].patterns == 0 {
		x.lengths = slices.Delete(x.lengths, at, at+1)
	}
}

func (x *patternIndex) filedUnder(e ends) []*pattern {
	list, _ := x.byEnds.Get(maphash.Comparable(seed, e))
	return list
}

func (x *patternIndex) matching(issuer, subject string) iter.Seq[*pattern] {
	return func(yield func(*pattern) bool) {
		for _, pat := range x.filedUnder(ends{issuer: issuer, prefix: subject}) {
			if pat.Issuer == issuer && pat.Subject == subject && !yield(pat) {
				return
			}
		}
		for _, n := range x.lengths {
			if n.prefix+n.suffix > len(subject) {
				continue
			}
			for _, pat := range x.filedUnder(ends{issuer, subject[:n.prefix], subject[len(subject)-n.suffix:], true}) {
				if pat.Issuer == issuer && matchSubject(pat.Subject, subject) && !yield(pat) {
					return
				}
			}
		}
	}
}

// Lists reports whether a Credential lists a subject, of one Issuer or, if that is empty, of any.
func Lists(doc *config.Credential, issuer, subject string) bool {
	return slices.ContainsFunc(doc.Spec.Callers, func(c config.Caller) bool {
		return (issuer == "" || c.Issuer == issuer) && matchSubject(c.Subject, subject)
	})
}

// matchSubject reports whether subject matches glob, in which * stands for any
// text without : and /.
func matchSubject(glob, subject string) bool {
	for {
		g, s := strings.IndexAny(glob, ":/"), strings.IndexAny(subject, ":/")
		if g < 0 || s < 0 {
			return g == s && matchSegment(glob, subject)
		}
		if glob[g] != subject[s] || !matchSegment(glob[:g], subject[:s]) {
			return false
		}
		glob, subject = glob[g+1:], subject[s+1:]
	}
}

func matchSegment(glob, segment string) bool {
	literal, glob, wild := strings.Cut(glob, "*")
	if !wild {
		return literal == segment
	}
	segment, ok := strings.CutPrefix(segment, literal)
	for ok {
		literal, glob, wild = strings.Cut(glob, "*")
		if !wild {
			return strings.HasSuffix(segment, literal)
		}
		_, segment, ok = strings.Cut(segment, literal)
	}
	return false
}
