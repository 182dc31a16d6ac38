package profiles

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// maxPattern is the longest pattern, in bytes.
const maxPattern = 256

// A form is one of the ways in which operations are named.
type form int

const (
	malformed form = iota
	action
	managerOperation
	request
	serviceRequest
)

const (
	methodSyntax  = `(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS)`
	requestSyntax = methodSyntax + `(,` + methodSyntax + `)* (/|(/[\w.~:@=+%*-]+)+/?)`
)

// syntax has what a pattern of each form must match. It leaves out all that path.Match gives a meaning to, but the *.
var syntax = map[form]*regexp.Regexp{
	action:           regexp.MustCompile(`^[A-Za-z0-9-]+:[\w*]+$`),
	managerOperation: regexp.MustCompile(`^[A-Za-z0-9]+(\.[A-Za-z0-9]+)+(/[\w*-]+)+$`),
	request:          regexp.MustCompile(`^` + requestSyntax + `$`),
	serviceRequest:   regexp.MustCompile(`^[a-z][a-z0-9-]* ` + requestSyntax + `$`),
}

// A pattern is a pattern or a name, taken apart.
type pattern struct {
	text             string
	form             form
	service, methods string
	segments         []string
}

func parse(text string) pattern {
	p := pattern{text: text}
	if text == "" || strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return p
	}
	words := strings.Split(text, " ")
	last := words[len(words)-1]
	switch {
	case len(words) == 1 && strings.Contains(last, "/"):
		p.form, last = managerOperation, strings.ToLower(last)
	case len(words) == 1:
		p.form, last = action, strings.ToLower(last)
	case !strings.HasPrefix(last, "/"):
	case len(words) == 2:
		p.form, p.methods = request, words[0]
	case len(words) == 3:
		p.form, p.service, p.methods = serviceRequest, words[0], words[1]
	}
	p.segments = strings.FieldsFunc(last, func(r rune) bool { return r == '/' })
	return p
}

func (p pattern) covers(name pattern) bool {
	if p.form == malformed || p.form != name.form || p.service != name.service || !p.hasMethod(name.methods) {
		return false
	}
	fixed := p.segments
	if len(fixed) > 0 && fixed[len(fixed)-1] == "**" {
		fixed = fixed[:len(fixed)-1]
	} else if len(name.segments) != len(fixed) {
		return false
	}
	if len(name.segments) < len(fixed) {
		return false
	}
	for i, segment := range name.segments {
		want := "*"
		if i < len(fixed) {
			want = fixed[i]
		}
		if !fits(want, segment) {
			return false
		}
	}
	return true
}

func (p pattern) hasMethod(method string) bool {
	for listed := range strings.SplitSeq(p.methods, ",") {
		if listed == method {
			return true
		}
	}
	return false
}

// fits reports whether a segment fits a glob. If both have as many colons, no * has taken one.
func fits(glob, segment string) bool {
	if !strings.Contains(glob, "*") {
		return glob == segment
	}
	matched, _ := path.Match(glob, segment) // A malformed glob matches nothing.
	return matched && strings.Count(glob, ":") == strings.Count(segment, ":")
}

// Check says what is wrong with a pattern for a cloud that has profiles. Its error is worded to follow a field's name.
func Check(cloud, text string) error {
	if len(text) > maxPattern {
		return fmt.Errorf("is longer than the limit of %d bytes", maxPattern)
	}
	p, shipped := parse(text), catalogs()[cloud][MachineController]
	hasForm := func(other pattern) bool { return other.form == p.form }
	switch {
	case len(shipped) == 0:
		return errors.New("is for an API that has no profiles")
	case p.form == malformed || !slices.ContainsFunc(shipped, hasForm) || !syntax[p.form].MatchString(text):
		return fmt.Errorf("must be written as 'credctl profiles %s' prints operations, such as %q", cloud, shipped[0].text)
	case strings.Contains(strings.TrimSuffix(text, "/**"), "**"):
		return errors.New("has a ** that is not the whole last segment; a * stands for any text within one segment")
	}
	return nil
}
