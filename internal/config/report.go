package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/text/printable"
)

// Origin says which document something comes from.
type Origin struct {
	File string
	Line int
	// Index is the document's place in its file, from 1.
	Index int
	Kind  string
	Name  string
}

// Place returns the file and line.
func (o Origin) Place() string {
	if o.Line == 0 {
		return o.File
	}
	return fmt.Sprintf("%s:%d", o.File, o.Line)
}

// A Problem is an error in a document, or a warning about one.
type Problem struct {
	Origin
	Field   string
	Message string
	Warning bool
	// Advice marks a warning that an earlier release did not give for the same document. It fails no check.
	Advice bool
}

func (p Problem) String() string {
	document := ""
	if p.Name != "" && p.Kind != "" {
		document = fmt.Sprintf("%s %q", p.Kind, printable.Clip(p.Name, 253))
	} else if p.Index > 0 {
		document = fmt.Sprintf("document %d", p.Index)
	}
	parts := []string{p.Place(), document, p.Field, p.Message}
	return printable.Escape(strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), ": "))
}

// A Report collects problems, so that an operator sees them all at once.
type Report struct {
	problems []Problem
	faulty   map[faultKey]bool
	// maxErrors, unless zero, is how many errors the report takes.
	maxErrors, errors int
}

type faultKey struct {
	file  string
	index int
	field string
}

// Errorf reports an error, unless the field or one that holds it already has
// one: a field that could not be read is not also called missing.
func (r *Report) Errorf(at Origin, field, format string, args ...any) {
	r.Add(Problem{Origin: at, Field: field, Message: fmt.Sprintf(format, args...)})
}

// Warnf reports something that works, but probably not as the operator wants.
func (r *Report) Warnf(at Origin, field, format string, args ...any) {
	r.Add(Problem{Origin: at, Field: field, Message: fmt.Sprintf(format, args...), Warning: true})
}

// Advisef is Warnf for a document that must go on passing 'credctl validate --strict'.
func (r *Report) Advisef(at Origin, field, format string, args ...any) {
	r.Add(Problem{Origin: at, Field: field, Message: fmt.Sprintf(format, args...), Warning: true, Advice: true})
}

// Add reports problems that were found earlier.
func (r *Report) Add(problems ...Problem) {
	for _, p := range problems {
		if r.isFull() || r.covered(p) {
			continue
		}
		if !p.Warning {
			r.errors++
		}
		if !p.Warning && p.Field != "" {
			if r.faulty == nil {
				r.faulty = map[faultKey]bool{}
			}
			r.faulty[faultKey{p.File, p.Index, p.Field}] = true
		}
		r.problems = append(r.problems, p)
	}
}

func (r *Report) isFull() bool { return r.maxErrors > 0 && r.errors >= r.maxErrors }

func (r *Report) covered(p Problem) bool {
	for field := p.Field; field != ""; field = field[:max(strings.LastIndexAny(field, ".["), 0)] {
		if r.faulty[faultKey{p.File, p.Index, field}] {
			return true
		}
	}
	return false
}

// All returns the errors and warnings in the order they were found.
func (r *Report) All() []Problem { return r.problems }

// Errors returns the errors in the order of the files.
func (r *Report) Errors() []Problem { return r.sorted(false) }

// Warnings returns the warnings in the order of the files.
func (r *Report) Warnings() []Problem { return r.sorted(true) }

func (r *Report) sorted(warnings bool) []Problem {
	out := slices.DeleteFunc(slices.Clone(r.problems), func(p Problem) bool { return p.Warning != warnings })
	slices.SortStableFunc(out, func(a, b Problem) int {
		return cmp.Or(strings.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
	return out
}

// Err returns an Invalid if there is any error.
func (r *Report) Err() error {
	if errs := r.Errors(); len(errs) > 0 {
		return Invalid(errs)
	}
	return nil
}

// Invalid is the error for a configuration that cannot be used.
type Invalid []Problem

func (e Invalid) Error() string {
	var out strings.Builder
	out.WriteString("the configuration is invalid:")
	for _, p := range e {
		out.WriteString("\n  " + p.String())
	}
	return out.String()
}
