package authz

import (
	"iter"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/config"
)

// A pattern is one issuer and subject as documents write them, with all the
// documents that do.
type pattern struct {
	config.Caller
	selection                      // the Credentials that list it: this is the allowlist
	otherTenant *config.Credential // one whose tenant differs from the first's
	bootstraps  []*config.Bootstrap
	operators   []*config.Operator
}

// A patternIndex finds the patterns that match a subject without trying each.
//
// A subject with wildcards is filed under its text before the first * and after
// the last. Those ends come in few lengths, however many tenants there are, so a
// lookup cuts the subject at each pair of lengths and tries what is filed there.
type patternIndex struct {
	all     map[config.Caller]*pattern
	exact   map[[2]string][]*pattern // by issuer and subject; they differ in their conditions
	byEnds  map[ends][]*pattern
	lengths [][2]int
}

type ends struct{ issuer, prefix, suffix string }

func (x *patternIndex) add(c config.Caller) *pattern {
	if pat := x.all[c]; pat != nil {
		return pat
	}
	if x.all == nil {
		x.all, x.exact, x.byEnds = map[config.Caller]*pattern{}, map[[2]string][]*pattern{}, map[ends][]*pattern{}
	}
	pat := &pattern{Caller: c}
	x.all[c] = pat
	if prefix, _, wild := strings.Cut(c.Subject, "*"); !wild {
		key := [2]string{c.Issuer, c.Subject}
		x.exact[key] = append(x.exact[key], pat)
	} else {
		key := ends{c.Issuer, prefix, c.Subject[strings.LastIndexByte(c.Subject, '*')+1:]}
		x.byEnds[key] = append(x.byEnds[key], pat)
		if n := [2]int{len(key.prefix), len(key.suffix)}; !slices.Contains(x.lengths, n) {
			x.lengths = append(x.lengths, n)
		}
	}
	return pat
}

func (x *patternIndex) matching(issuer, subject string) iter.Seq[*pattern] {
	return func(yield func(*pattern) bool) {
		for _, pat := range x.exact[[2]string{issuer, subject}] {
			if !yield(pat) {
				return
			}
		}
		for _, n := range x.lengths {
			if n[0]+n[1] > len(subject) {
				continue
			}
			for _, pat := range x.byEnds[ends{issuer, subject[:n[0]], subject[len(subject)-n[1]:]}] {
				if matchSubject(pat.Subject, subject) && !yield(pat) {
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
