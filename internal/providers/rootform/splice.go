package rootform

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"unicode/utf8"
)

// mostEdits bounds the work for one file. A login has a dozen settings.
const mostEdits = 100

var lineEnd = regexp.MustCompile(`\r\n|\r|\n|$`)

// A span is a range of bytes in a file's text.
type span struct{ start, end int }

// A place is where a setting stands in its file, and how a name and a value are written there.
type place struct {
	name, value  span
	spell, quote func(string) string
}

func asItIs(text string) string { return text }

type edit struct {
	span
	text string
}

// rewriteFile makes the changes that belong to one file, and checks that no other setting has changed.
func (r *Root) rewriteFile(key string, raw []byte, changes map[*setting]change) ([]byte, error) {
	f := r.contents.files[key]
	failed := func(why string) error {
		return fmt.Errorf("the key %s (%s) cannot take a placeholder: %s", key, f.title, why)
	}
	var edits []edit
	var meant []change
	for _, s := range r.contents.settings {
		if s.key != key {
			continue
		}
		next, isChanged := changes[s]
		if !isChanged {
			meant = append(meant, change{s.name, s.value})
			continue
		}
		more, found := s.editsFor(next)
		if !found {
			return nil, fmt.Errorf("%s cannot be replaced as it is written; put its value on one line, in quotes", s)
		}
		edits, meant = append(edits, more...), append(meant, next)
		if len(edits) > mostEdits {
			return nil, failed("it repeats its settings too often")
		}
	}
	if edits == nil {
		return raw, nil
	}
	if !utf8.Valid(raw) {
		return nil, failed("it is UTF-16; save it as UTF-8")
	}
	result := splice(raw, edits)
	after, err := r.vocabulary.fileSettings(key, f, result)
	isAsMeant := func(s *setting, c change) bool { return c == change{s.name, s.value} }
	if err != nil || !slices.EqualFunc(after, meant, isAsMeant) {
		return nil, failed("other settings would change too; give the login values of its own, each on one line")
	}
	return result, nil
}

func (s *setting) editsFor(next change) (_ []edit, found bool) {
	if s.locate == nil {
		return nil, false
	}
	at, found := s.locate()
	edits := []edit{{at.value, at.quote(next.value)}}
	if next.name != s.name {
		edits = append(edits, edit{at.name, at.spell(next.name)})
	}
	return edits, found
}

// splice makes edits in a file's own bytes. Their spans are in its text, which has no BOM and no CR.
func splice(raw []byte, edits []edit) []byte {
	text, _ := textOf(raw) // The edits came from it.
	ends := lineEnd.FindAllIndex(raw, -1)
	ends = append(ends, []int{len(raw)}) // The pattern skips an empty last line.
	// A BOM can only begin a line, so the distance to a line's end is the same in both.
	inRaw := func(offset int) int {
		line := bytes.Count(text[:offset], []byte("\n"))
		rest, _, _ := bytes.Cut(text[offset:], []byte("\n"))
		return ends[line][0] - len(rest)
	}
	slices.SortStableFunc(edits, func(a, b edit) int { return cmp.Compare(a.start, b.start) })
	var result []byte
	done := 0
	for _, e := range slices.Compact(edits) { // A YAML alias has the span of its anchor.
		start := inRaw(e.start)
		if start < done { // Reading back shows what this leaves undone.
			continue
		}
		result = append(append(result, raw[done:start]...), e.text...)
		done = inRaw(e.end)
	}
	return append(result, raw[done:]...)
}
