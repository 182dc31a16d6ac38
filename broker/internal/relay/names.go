package relay

import (
	"slices"
	"strings"
)

// names is a set of headers' names, in their canonical case.
type names struct {
	whole              map[string]bool
	prefixes, suffixes []string
}

// newNames takes names with spaces between them. A * at the start or the end of one stands for any text.
func newNames(list string) names {
	n := names{whole: map[string]bool{}}
	for _, name := range strings.Fields(list) {
		if prefix, isPrefix := strings.CutSuffix(name, "*"); isPrefix {
			n.prefixes = append(n.prefixes, prefix)
		} else if suffix, isSuffix := strings.CutPrefix(name, "*"); isSuffix {
			n.suffixes = append(n.suffixes, suffix)
		} else {
			n.whole[name] = true
		}
	}
	return n
}

func (n names) has(name string) bool {
	return n.whole[name] ||
		slices.ContainsFunc(n.prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) ||
		slices.ContainsFunc(n.suffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
}
