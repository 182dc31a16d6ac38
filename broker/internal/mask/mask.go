// Package mask finds secrets in text, however JSON, HTML and URLs have escaped them,
// in any letter case, and in base64. Time is linear in the text, and memory is bounded.
package mask

import (
	"encoding/base64"
	"errors"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"

	"github.com/credbroker/credbroker/internal/secret"
)

const (
	// shortestEncoded keeps the base64 of a very short secret from matching by chance.
	shortestEncoded = 8
	// longestPattern bounds what a stream holds back. A longer secret is found piece by piece.
	longestPattern = 4 << 10
	// shortestQuoted is the length from which Reveals takes a match to be no accident.
	shortestQuoted = 12
)

// ErrTooComplex is for text that would take more than linear time, or more than the fixed memory, to search.
var ErrTooComplex = errors.New("the text has escapes that are too long or too tangled to be searched for a credential")

// A Matcher finds a fixed set of secrets. It is safe for concurrent use.
type Matcher struct {
	patterns          []pattern
	shortest, longest int
	alphabet          *alphabet
	ascii             bool
	// begins has a bit for each pair of bytes with which a spelling may begin. See nextBeginning.
	begins *[256]uint64
	// first has the characters with which a pattern begins.
	first [utf8.RuneSelf]bool
	// charset gives bytes from 0x80 a meaning besides those of UTF-8 and Latin-1. It may be nil.
	charset *charmap.Charmap
}

// New returns a Matcher for those of the secrets that are not empty.
func New(secrets ...secret.Value) *Matcher {
	m := &Matcher{shortest: longestPattern, ascii: true, begins: new([256]uint64)}
	var texts []string
	for _, s := range secrets {
		for _, text := range encodings(s.Reveal()) {
			texts = append(texts, pieces(text)...)
		}
	}
	slices.Sort(texts)
	for _, text := range slices.Compact(texts) {
		p := newPattern(text)
		m.patterns = append(m.patterns, p)
		m.shortest = min(m.shortest, utf8.RuneCountInString(text))
		m.longest = max(m.longest, len(text))
		m.ascii = m.ascii && p.ascii
		m.noteBeginning(p)
	}
	m.alphabet = alphabetOf(texts)
	return m
}

// encodings returns what a secret may have become before it was escaped.
func encodings(s string) []string {
	// Some servers take the bytes of a header for Latin-1, and write them back in UTF-8.
	misread, _ := charmap.ISO8859_1.NewDecoder().String(s) // Every byte has a meaning.
	all := []string{s, misread}
	// Inside a longer text, a value begins at one of three offsets, and its neighbours change its ends.
	for offset := range min(3, len(s)) {
		whole := []byte(s[offset : offset+(len(s)-offset)/3*3])
		if base64.StdEncoding.EncodedLen(len(whole)) >= shortestEncoded {
			all = append(all, base64.StdEncoding.EncodeToString(whole), base64.URLEncoding.EncodeToString(whole))
		}
	}
	return all
}

// pieces halves a text until every piece fits longestPattern.
func pieces(text string) []string {
	if text == "" {
		return nil
	} else if len(text) <= longestPattern {
		return []string{text}
	}
	middle := len(text) / 2
	for middle < len(text)/2+utf8.UTFMax && !utf8.RuneStart(text[middle]) {
		middle++
	}
	return append(pieces(text[:middle]), pieces(text[middle:])...)
}

// IsASCII reports whether the secrets have the same bytes in every charset that extends ASCII.
func (m *Matcher) IsASCII() bool { return m.ascii }

// WithCharset returns a Matcher for text in a charset of one byte to a character.
func (m *Matcher) WithCharset(charset *charmap.Charmap) *Matcher {
	with := *m
	with.charset = charset
	return &with
}

// hasRoomIn reports whether a text has a run of the alphabet that is as long as the shortest secret.
// Few headers have, so they need no search.
func (m *Matcher) hasRoomIn(text string) bool {
	run := 0
	for i := 0; i < len(text) && run < m.shortest; i++ {
		run++
		if !m.alphabet.has(text[i]) {
			run = 0
		}
	}
	return run >= m.shortest
}

// In reports whether text holds a secret, or is too complex to tell.
func (m *Matcher) In(text string) bool {
	if !m.hasRoomIn(text) {
		return false
	}
	found := false
	err := m.newSearch().find([]byte(text), func(int, int) { found = true })
	return found || err != nil
}

// Mask overwrites each secret with as many asterisks as it has bytes, so that lengths hold.
// It overwrites all of a text that is too complex to search.
func (m *Matcher) Mask(text string) (masked string, found bool) {
	if !m.hasRoomIn(text) {
		return text, false
	}
	buffer := []byte(text)
	err := m.newSearch().find(buffer, func(start, end int) {
		found = true
		overwrite(buffer[start:end])
	})
	if err != nil {
		return strings.Repeat("*", len(text)), true
	} else if !found {
		return text, false
	}
	return string(buffer), true
}

// Reveals reports whether the parts of a reply give a secret away: a part is the
// secret, or they hold one that is too long to be there by chance.
func Reveals(parts []string, secrets ...secret.Value) bool {
	var long []secret.Value
	for _, s := range secrets {
		if !s.Empty() && slices.Contains(parts, s.Reveal()) {
			return true
		}
		if len(s.Reveal()) >= shortestQuoted {
			long = append(long, s)
		}
	}
	return New(long...).In(strings.Join(parts, ""))
}

func overwrite(text []byte) {
	for i := range text {
		text[i] = '*'
	}
}
