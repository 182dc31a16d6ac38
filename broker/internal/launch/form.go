package launch

import (
	"net/url"
	"slices"
	"strings"
)

// A form is a body or a query, as it came. It is searched where it lies, so its size costs no further memory.
type form string

// A parameter has its decoded name, and its value as that is written at start.
type parameter struct {
	name, escaped string
	start         int
}

func (f form) parameters(yield func(parameter) bool) {
	end := -len("&")
	for pair := range strings.SplitSeq(string(f), "&") {
		end += len("&") + len(pair)
		escapedName, escaped, _ := strings.Cut(pair, "=")
		name, _ := url.QueryUnescape(escapedName) // The provider has refused any broken escape.
		if !yield(parameter{name: name, escaped: escaped, start: end - len(escaped)}) {
			return
		}
	}
}

// get ignores the name's case. It returns the zero parameter if there is none.
func (f form) get(name string) parameter {
	for p := range f.parameters {
		if strings.EqualFold(p.name, name) {
			return p
		}
	}
	return parameter{}
}

// under returns the values whose names have a prefix, in any case.
func (f form) under(prefix string) (values []string) {
	for p := range f.parameters {
		if len(p.name) > len(prefix) && strings.EqualFold(p.name[:len(prefix)], prefix) {
			values = append(values, p.value())
		}
	}
	return values
}

func (p parameter) value() string {
	value, _ := url.QueryUnescape(p.escaped)
	return value
}

// replaceIn returns a copy of the whole form, with another value for p.
func (p parameter) replaceIn(body []byte, value string) []byte {
	return slices.Concat(body[:p.start], []byte(url.QueryEscape(value)), body[p.start+len(p.escaped):])
}
