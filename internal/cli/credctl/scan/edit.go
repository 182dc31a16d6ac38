package scan

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/credbroker/credbroker/internal/text/textfile"
	"github.com/credbroker/credbroker/internal/text/yamltree"
)

// A move puts a reference, given as JSON, in the place of a slot's value.
type move struct {
	*slot
	json string
}

// An edit replaces a range of a scanner's text.
type edit struct {
	start, end int
	text       string
}

var (
	tag          = regexp.MustCompile(`\A!\S*\s+`)
	quotedScalar = regexp.MustCompile(`\A(?s:"(?:[^"\\]|\\.)*"|'(?:[^']|'')*')`)
	blockHeader  = regexp.MustCompile(`\A([|>][-+0-9]*).*`)
	jsonKey      = regexp.MustCompile(`"(\w+)":`)
)

// rewrite returns the file with its moves made, or false if it would then say anything else.
// It changes the scanner's documents.
func rewrite(s *scanner, moves []move) ([]byte, bool) {
	slices.SortFunc(moves, func(a, b move) int {
		return cmp.Or(cmp.Compare(a.Key.Line, b.Key.Line), cmp.Compare(a.Key.Column, b.Key.Column))
	})
	var edits []edit
	c := cursor{text: s.text, line: 1, column: 1}
	for _, m := range moves {
		edits = append(edits, m.edits(&c)...)
		reference, err := parse(m.json, 0)
		if err != nil {
			return nil, false
		}
		*m.Value = *reference[0]
		if !m.within {
			m.Key.Value = m.reference
		}
	}
	raw := apply(s.raw, s.text, edits)
	text, err := textfile.ReadAll("", bytes.NewReader(raw), int64(len(raw)))
	if err != nil {
		return nil, false
	}
	documents, err := parse(string(text), 0)
	return raw, err == nil && slices.EqualFunc(documents, s.documents, func(a, b *yaml.Node) bool {
		return bytes.Equal(yamltree.JSON(a), yamltree.JSON(b))
	})
}

// edits returns the edits that make a move. They touch only the key and the value, so comments stay.
func (m move) edits(c *cursor) (edits []edit) {
	key, reference := m.reference, m.json
	if m.Key.Style&yaml.DoubleQuotedStyle != 0 {
		key = `"` + key + `"`
	} else {
		reference = jsonKey.ReplaceAllString(reference, "$1:")
	}
	keyStart := c.seek(m.Key)
	if !m.within {
		edits = append(edits, edit{keyStart, scalarEnd(c.text, keyStart, m.Key), key})
	}
	start := c.seek(m.Value)
	body := start + len(tag.FindString(c.text[start:]))
	header := blockHeader.FindStringSubmatch(c.text[body:])
	if header == nil {
		return append(edits, edit{start, scalarEnd(c.text, body, m.Value), reference})
	}
	lineEnd := body + len(header[0])
	replaceHeader := edit{start, body + len(header[1]), reference}
	removeBlock := edit{lineEnd, scalarEnd(c.text, lineEnd, m.Value), ""}
	return append(edits, replaceHeader, removeBlock)
}

// scalarEnd returns where a scalar ends. Without quotes, its text and its value differ only in space.
func scalarEnd(text string, start int, n *yaml.Node) int {
	if n.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0 {
		return start + len(quotedScalar.FindString(text[start:]))
	}
	isSpace := func(b byte) bool { return b == ' ' || b == '\t' || b == '\n' }
	end := start
	for i := range len(n.Value) {
		if !isSpace(n.Value[i]) {
			for end < len(text) && isSpace(text[end]) {
				end++
			}
			end = min(end+1, len(text))
		}
	}
	for n.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 && end < len(text) && isSpace(text[end]) && text[end] != '\n' {
		end++
	}
	return end
}

// A cursor turns the parser's positions into offsets, in one pass.
type cursor struct {
	text                 string
	offset, line, column int
}

func (c *cursor) seek(n *yaml.Node) int {
	for c.offset < len(c.text) && (c.line < n.Line || c.line == n.Line && c.column < n.Column) {
		r, size := utf8.DecodeRuneInString(c.text[c.offset:])
		c.offset += size
		c.column++
		if strings.ContainsRune("\n\u0085\u2028\u2029", r) {
			c.line++
			c.column = 1
		}
	}
	return c.offset
}

// apply makes the edits in raw. Their offsets are in text, which is raw without its byte order marks
// and with LF line endings, so apply walks through both together.
func apply(raw []byte, text string, edits []edit) (out []byte) {
	const mark = "\ufeff"
	inRaw, inText := 0, 0
	// advance moves on to an offset in text, and returns the bytes of raw that it passed.
	advance := func(to int) []byte {
		from := inRaw
		for inText < to && inRaw < len(raw) {
			if bytes.HasPrefix(raw[inRaw:], []byte(mark)) && !strings.HasPrefix(text[inText:], mark) {
				inRaw += len(mark)
			}
			if bytes.HasPrefix(raw[inRaw:], []byte("\r\n")) {
				inRaw++
			}
			inRaw++
			inText++
		}
		inRaw = min(inRaw, len(raw))
		return raw[from:inRaw]
	}
	for _, e := range edits {
		out = append(out, advance(e.start)...)
		out = append(out, e.text...)
		advance(e.end)
	}
	return append(out, raw[inRaw:]...)
}
