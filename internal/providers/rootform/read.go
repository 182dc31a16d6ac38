package rootform

import (
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/text/pemfile"
	"github.com/credbroker/credbroker/internal/text/printable"
)

// mostListed bounds the entries and the problems in one message.
const mostListed = 20

// ErrEntry is in the error of a Secret whose clouds or profiles need choosing from, or lack the chosen one.
var ErrEntry = errors.New("spec.rootEntry")

// A Root is the one login that a Secret holds.
type Root struct {
	// Entry is the cloud or profile that was read. It is empty if the form has none.
	Entry string

	vocabulary *vocabulary
	contents   contents
	// settings are those of the Entry, and fields has the one that gives each field its value.
	settings []*setting
	fields   map[string]*setting
	// stated has the main name of each term that is set.
	stated map[string]bool
	ca     string
}

// Read returns the root in a Secret's data. entry chooses among the clouds or profiles of a file, and may be empty
// if there is only one. Fields may be missing. Call [Root.Check] before logging in.
func Read(provider string, data Data, entry string) (*Root, error) {
	v := vocabularyOf(provider)
	r := &Root{vocabulary: v, contents: v.scan(data), fields: map[string]*setting{}, stated: map[string]bool{}}
	if keys := slices.Sorted(maps.Keys(r.contents.broken)); len(keys) > 0 {
		return nil, r.contents.broken[keys[0]]
	}
	var err error
	r.Entry, err = r.contents.choose(entry)
	if err != nil {
		return nil, err
	}
	for _, s := range r.contents.settings {
		if s.entry != "" && s.entry != r.Entry {
			continue
		}
		r.settings = append(r.settings, s)
		if s.term != nil && s.isSet() {
			r.stated[s.term.names[0]] = true
		}
	}
	if err := r.fill(); err != nil {
		return nil, err
	}
	r.ca = r.certificates()
	return r, nil
}

// certificates returns those of the settings that name a CA, in PEM. A path has none.
func (r *Root) certificates() string {
	var all []byte
	for _, s := range r.settings {
		if s.term == nil || !s.term.isCA || s.isSuperseded {
			continue
		}
		for _, der := range pemfile.DER([]byte(s.value)) {
			all = append(all, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
		}
	}
	return string(all)
}

// CA returns the certificates that the Secret trusts for its cloud, in PEM. It is empty if the document has its own.
func (r *Root) CA(doc *config.Credential) string {
	if doc.Spec.CABundle != "" {
		return ""
	}
	return r.ca
}

// entries returns the names of the clouds or profiles, and the first setting that is in one.
func (c contents) entries() (names []string, first *setting) {
	for _, s := range c.settings {
		if s.entry == "" {
			continue
		}
		if first == nil {
			first = s
		}
		names = append(names, s.entry)
	}
	slices.Sort(names)
	return slices.Compact(names), first
}

func (c contents) choose(wanted string) (string, error) {
	names, first := c.entries()
	switch {
	case len(names) == 0:
		return "", nil
	case slices.Contains(names, wanted):
		return wanted, nil
	case len(names) == 1 && wanted == "":
		return names[0], nil
	}
	for i, name := range names {
		names[i] = quoteEntry(name)
	}
	file, noun := fmt.Sprintf("the key %s (%s)", first.key, first.format.title), first.format.entryNoun
	if wanted == "" {
		return "", fmt.Errorf("%s has several %ss: %s; choose one with %w", file, noun, list(names, ", "), ErrEntry)
	}
	return "", fmt.Errorf("%s has no %s %s, only %s; correct %w", file, noun, quoteEntry(wanted), list(names, ", "), ErrEntry)
}

func quoteEntry(name string) string { return `"` + printable.Clip(name, 64) + `"` }

func list(items []string, separator string) string {
	if len(items) <= mostListed {
		return strings.Join(items, separator)
	}
	return fmt.Sprintf("%s%sand %d more", strings.Join(items[:mostListed], separator), separator, len(items)-mostListed)
}

func errorOf(problems []string) error {
	if problems == nil {
		return nil
	}
	return errors.New(list(problems, "; "))
}

// fill gives each field its value.
func (r *Root) fill() error {
	var problems []string
	take := func(s *setting) {
		switch other := r.fields[s.term.field]; {
		case s.err != nil:
			problems = append(problems, fmt.Sprintf("%s %v", s, s.err))
		case other == nil:
			r.fields[s.term.field] = s
		case other.value != s.value:
			problems = append(problems, fmt.Sprintf("%s and %s differ; keep one", other, s))
		}
	}
	var fallbacks []*setting
	for _, s := range r.settings {
		switch {
		case s.term == nil || s.term.field == "" || !s.isSet() || s.isSuperseded:
		case s.term.isFallback:
			fallbacks = append(fallbacks, s)
		default:
			take(s)
		}
	}
	fallbacks = slices.DeleteFunc(fallbacks, func(s *setting) bool { return r.has(s.term.field) })
	for _, s := range fallbacks {
		take(s)
	}
	return errorOf(problems)
}

func (r *Root) has(field string) bool { return r.fields[field] != nil }

// Get returns a field's value, by a name such as ACCESS_KEY_ID. It is empty if the root lacks the field.
func (r *Root) Get(field string) secret.Value {
	if !r.has(field) {
		return secret.Value{}
	}
	return secret.New(r.fields[field].value)
}

// Form says for a message what was read, as in `a clouds.yaml in the key clouds.yaml, cloud "prod", with username`.
func (r *Root) Form() string {
	form := r.contents.form()
	if _, first := r.contents.entries(); first != nil {
		form += ", " + first.format.entryNoun + " " + quoteEntry(r.Entry)
	}
	var names []string
	for _, s := range r.settings {
		if s.format != nil && s.term != nil && r.fields[s.term.field] == s {
			names = append(names, s.name)
		}
	}
	if names != nil {
		form += ", with " + list(names, ", ")
	}
	return form
}

func (c contents) form() string {
	var keys, parts []string
	for _, s := range c.settings {
		if s.format == nil && s.term.field != "" && s.isSet() {
			keys = append(keys, s.key)
		}
	}
	if len(keys) == 1 {
		parts = append(parts, "the key "+keys[0])
	} else if len(keys) > 1 {
		parts = append(parts, "the separate keys "+list(keys, ", "))
	}
	for _, key := range slices.Sorted(maps.Keys(c.files)) {
		parts = append(parts, c.files[key].title+" in the key "+key)
	}
	if parts == nil && c.empty != nil {
		return "nothing in the key " + c.empty[0]
	}
	if parts == nil {
		return "no known form"
	}
	return list(parts, " and ")
}

// Missing says that the root lacks a field, and where that belongs. It reads on from the name of the Secret.
func (r *Root) Missing(field string) string {
	if spelling := r.vocabulary.inFiles[field]; spelling != "" && len(r.contents.files) > 0 {
		return fmt.Sprintf("needs %s (%s), and has %s", spelling, field, r.Form())
	}
	return fmt.Sprintf("needs a key %s that is not empty (case and separators do not matter), and has %s", field, r.Form())
}

// Check fails if the Secret says anything about the login that the broker would not do for this Credential.
func (r *Root) Check(doc *config.Credential) error {
	var problems []string
	for _, s := range r.settings {
		switch {
		case !s.isSet() || s.isSuperseded:
		case s.term == nil && s.isAuth:
			problems = append(problems, fmt.Sprintf("%s is a part of a login that the broker does not know; remove it", s))
		case s.term == nil || s.term.field != "" || s.term.onlyWarns:
		case s.term.isRefused() || !s.term.accepts(claim{s, r, doc}):
			problems = append(problems, fmt.Sprintf("%s %s", s, s.term.refusal))
		}
	}
	return errorOf(problems)
}

// Warnings names the settings that have no effect for this Credential, and without which the login may still work.
func (r *Root) Warnings(doc *config.Credential) (warnings []string) {
	for _, s := range r.settings {
		isWeighed := s.term != nil && s.term.onlyWarns && s.isSet() && !s.isSuperseded
		if isWeighed && len(warnings) < mostListed && !s.term.accepts(claim{s, r, doc}) {
			warnings = append(warnings, fmt.Sprintf("%s %s", s, s.term.refusal))
		}
	}
	return warnings
}
