package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A templateText is a string value of a template: literals, with one variable between each two.
type templateText struct {
	literals  []string
	variables []variable
}

// mark stands for a variable in a text's outline. parseText refuses a text that has one of its own.
const mark = "\x00"

func parseText(s string) (templateText, error) {
	var t templateText
	if strings.Contains(s, mark) {
		return t, errors.New("has a NUL character; remove it")
	}
	for {
		literal, rest, found := strings.Cut(s, "$(")
		t.literals = append(t.literals, literal)
		if !found {
			return t, nil
		}
		name, rest, closed := strings.Cut(rest, ")")
		if !closed {
			return t, errors.New("has a $( with no ) after it; write a variable as $(name)")
		}
		if err := variable(name).check(); err != nil {
			return t, err
		}
		t.variables, s = append(t.variables, variable(name)), rest
	}
}

// fill never looks into a value, so nothing is expanded twice.
func (t templateText) fill(secret SecretMeta) string {
	parts := make([]string, 0, 2*len(t.literals))
	for i, v := range t.variables {
		parts = append(parts, t.literals[i], v.of(secret))
	}
	return strings.Join(append(parts, t.literals[len(t.variables)]), "")
}

// A segment is the part of a text between two of : and /. No value can hold either, so each segment stands alone.
type segment struct {
	outline string // with a mark for each variable
	blanks  []blank
}

// blanks works out what each variable's place demands of its value. name is that of the field that has the text.
func (t templateText) blanks(name string) ([]blank, error) {
	outline := strings.Join(t.literals, mark)
	if outline == mark && (name == "jwks" || name == "caBundle") {
		return []blank{{variable: t.variables[0], holdsKeys: true}}, nil
	}
	foldsCase := name == "iamPrefixes"
	if foldsCase { // A prefix covers whatever follows it, in capitals or not.
		outline = strings.ToLower(outline) + "*"
	}
	blanks := make([]blank, len(t.variables))
	for i, v := range t.variables {
		lead := strings.Join(t.literals[:i+1], mark)
		blanks[i] = blank{variable: v, inHost: leadsToHost(lead, name), foldsCase: foldsCase}
	}

	var segments []segment
	alone := map[variable]bool{} // Those that have a segment to themselves, which tells any two values apart.
	rest := blanks
	for _, part := range strings.FieldsFunc(outline, func(r rune) bool { return r == ':' || r == '/' }) {
		n := strings.Count(part, mark)
		segments = append(segments, segment{outline: part, blanks: rest[:n]})
		for i := range n {
			rest[i].inHost = rest[i].inHost || strings.Contains(part, ".")
		}
		if n == 1 && !strings.Contains(part, "*") {
			alone[rest[0].variable] = true
		}
		rest = rest[n:]
	}

	identifies := name == "subject" || name == "tenant" || name == "issuer"
	for _, s := range segments {
		isOpen := slices.ContainsFunc(s.blanks, func(b blank) bool { return !alone[b.variable] })
		if !isOpen || !identifies && !strings.Contains(s.outline, "*") {
			continue
		}
		if err := s.separate(); err != nil {
			return nil, err
		}
	}
	return blanks, nil
}

// leadsToHost reports whether what follows lead, in the field of that name, is part of a URL's host.
func leadsToHost(lead, name string) bool {
	_, authority, hasScheme := strings.Cut(lead, "://")
	if hasScheme {
		return !strings.Contains(authority, "/")
	}
	holdsURL := name == "endpoints" || strings.HasSuffix(name, "Endpoint") || strings.HasSuffix(name, "URL") ||
		strings.HasSuffix(name, "Host")
	return holdsURL && !strings.Contains(lead, "/")
}

// separate makes sure that no text matches the segment under two different sets of values.
//
// That holds if the values can be read back from the text. Those before the first * are read from the left, each
// up to the literal that follows it, and those after the last * from the right. So a value must not run into that
// literal. With no *, the last value is what remains.
func (s segment) separate() error {
	literals := strings.Split(s.outline, mark)
	for i := range s.blanks {
		b := &s.blanks[i]
		wildBefore := strings.Contains(strings.Join(literals[:i+1], ""), "*")
		wildAfter := strings.Contains(strings.Join(literals[i+1:], ""), "*")
		switch {
		case wildBefore && wildAfter:
			return fmt.Errorf("has a * on each side of $(%s), so one tenant's pattern would cover another's; "+
				"remove one", b.variable)
		case wildBefore:
			b.before = literals[i][strings.LastIndex(literals[i], "*")+1:]
		case wildAfter || i < len(s.blanks)-1:
			b.after, _, _ = strings.Cut(literals[i+1], "*")
		default:
			continue
		}
		if b.before+b.after == "" {
			return fmt.Errorf("has $(%s) right beside a * or another variable, so one tenant's value could stand "+
				"for another's; put text between them that no value holds, such as --", b.variable)
		}
	}
	return nil
}
