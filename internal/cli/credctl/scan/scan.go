// Package scan finds raw secrets in manifests and boot data, and moves them into
// Secrets. No finding and no error holds a secret's value.
package scan

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/credbroker/credbroker/internal/cli/credctl/manifest"
	"github.com/credbroker/credbroker/internal/cli/credctl/unpack"
	"github.com/credbroker/credbroker/internal/text/printable"
	"github.com/credbroker/credbroker/internal/text/textfile"
)

// A Finding is where a secret is.
type Finding struct {
	File string `json:"file"`
	Line int    `json:"line"`
	// Field has " > " wherever it goes on inside a value.
	Field string `json:"field"`
	What  string `json:"what"`
	// Fix sets one of these: the file that now holds the secret, or why it stays.
	MovedTo  string `json:"movedTo,omitempty"`
	NotMoved string `json:"notMoved,omitempty"`

	slot *slot
}

// An InputError says that a file, or a part of it, could not be examined.
type InputError struct{ error }

func (e InputError) Unwrap() error { return e.error }

// Read returns the secrets in a file. With an InputError, it returns those that it could find.
func Read(name string, r io.Reader) ([]Finding, error) {
	s, err := read(name, r)
	return s.findings, err
}

// A scanner holds what is known of one file.
type scanner struct {
	name      string
	raw       []byte
	text      string       // raw as UTF-8, with LF line endings
	documents []*yaml.Node // nil unless the file is YAML or JSON as it stands
	findings  []Finding
	err       error // the first error

	path        []string             // the steps to the field that is being examined
	budget      int                  // how many more bytes may be examined
	credentials map[*yaml.Node]bool  // the values that a provider's table calls secret
	slots       map[*yaml.Node]*slot // by the node of the field's value
}

// A place is where a text begins in the file.
type place struct {
	line   int
	exact  bool // The text's lines are the file's lines.
	layers int  // how many values and encodings it is inside
	slot   *slot
}

// down returns the place some lines further on. Where the lines are not the file's, the place stays the same.
func (p place) down(lines int) place {
	if p.exact {
		p.line += lines
	}
	return p
}

func read(name string, r io.Reader) (*scanner, error) {
	s := &scanner{name: name, credentials: map[*yaml.Node]bool{}, slots: map[*yaml.Node]*slot{}}
	var err error
	s.raw, err = io.ReadAll(io.LimitReader(r, manifest.MaxSize+1))
	if err != nil {
		return s, InputError{err}
	}
	s.budget = allowance + growth*len(s.raw)
	if len(s.raw) <= manifest.MaxSize && bytes.HasPrefix(s.raw, []byte(unpack.GzipMagic)) {
		s.value(string(s.raw), place{line: 1})
		return s, s.err
	}
	text, err := textfile.ReadAll(name, bytes.NewReader(s.raw), manifest.MaxSize)
	if err != nil {
		return s, InputError{err}
	}
	s.text = string(text)
	if strings.TrimSpace(s.text) == "" {
		// A command that failed before a pipe must not pass for a clean manifest.
		return s, InputError{errors.New(name + " is empty; check the command that wrote it")}
	}
	s.content(s.text, place{line: 1, exact: true})
	slices.SortStableFunc(s.findings, func(a, b Finding) int { return cmp.Compare(a.Line, b.Line) })
	return s, s.err
}

var (
	cloudConfig   = regexp.MustCompile(`\A\s*(## *template: *jinja\s*)?#cloud-config`)
	manifestStart = regexp.MustCompile(`\A(\s*(#.*|---)\n)*\s*(\{|apiVersion:|kind:)`)
	manifestLine  = regexp.MustCompile(`(?m)^[ -]*(apiVersion|kind):`)
)

// mustParse reports whether a text claims to be YAML or JSON.
func (s *scanner) mustParse(text string, at place) bool {
	if at.layers > 0 || strings.HasPrefix(text, "#!") {
		return cloudConfig.MatchString(text)
	}
	extension := strings.ToLower(filepath.Ext(s.name))
	return slices.Contains([]string{".yaml", ".yml", ".json", ".ign", ".bu"}, extension) ||
		cloudConfig.MatchString(text) || manifestStart.MatchString(text) || extension == "" && manifestLine.MatchString(text)
}

// enter adds a step to the field's name. Call leave to remove it again.
func (s *scanner) enter(step string) (leave func()) {
	s.path = append(s.path, step)
	return func() { s.path = s.path[:len(s.path)-1] }
}

// inside marks where a field's name goes on inside a value.
const inside = " > "

func (s *scanner) field() string {
	name := strings.ReplaceAll(strings.Join(s.path, ""), inside+inside, inside)
	return printable.Clip(strings.Trim(strings.ReplaceAll(name, inside+".", inside), " >."), 400)
}

func (s *scanner) report(at place, what string) {
	s.spend(findingSize, at)
	s.findings = append(s.findings, Finding{File: s.name, Line: at.line, Field: s.field(), What: what, slot: at.slot})
}

// fail records what could not be examined, unless there is an error already.
// problem is worded to follow the name of a file or a field.
func (s *scanner) fail(at place, problem string) {
	if s.err != nil {
		return
	}
	if field := s.field(); field != "" {
		s.err = InputError{fmt.Errorf("%s:%d: %s %s", s.name, at.line, field, problem)}
	} else {
		s.err = InputError{errors.New(s.name + " " + problem)}
	}
}
