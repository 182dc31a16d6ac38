package mask

import (
	"slices"
	"unicode/utf8"
)

// maxMatches bounds the matches under way. Only a secret that repeats itself can have more than a few.
const maxMatches = 64

// A search follows every way of reading a text at once. It cannot choose one, since "%41"
// may be an escape or three bytes of the secret.
type search struct {
	*Matcher
	decoder
	matches, arrived []match
}

// A match has read the first bytes of a pattern in text[start:end].
type match struct{ pattern, matched, start, end int }

func (m *Matcher) newSearch() *search {
	return &search{Matcher: m, decoder: decoder{steps: spareSteps, onlyASCII: m.ascii}}
}

// find reports where the secrets are. The function found may overwrite the bytes that it is told of.
func (s *search) find(text []byte, found func(start, end int)) error {
	s.allow(len(text))
	for from := 0; len(s.patterns) > 0; {
		start, end, ok := s.alphabet.nextRun(text, from, s.shortest)
		if !ok {
			break
		}
		if err := s.findInRun(text[:end], start, found); err != nil {
			return err
		}
		from = end
	}
	return nil
}

func (s *search) findInRun(text []byte, from int, found func(start, end int)) error {
	s.use(text)
	for at := from; at <= len(text); at++ {
		if len(s.matches) == 0 {
			at = s.nextBeginning(text, at)
		}
		s.arrive(at, found)
		if at == len(text) {
			break
		}
		for _, r := range s.readAt(at, 0) {
			s.advanceAll(at, r)
		}
		if s.charset != nil && text[at] >= utf8.RuneSelf {
			s.advanceAll(at, reading{char: s.charset.DecodeByte(text[at]), end: at + 1})
		}
		if s.exhausted() || len(s.matches) > maxMatches+len(s.patterns) {
			return ErrTooComplex
		}
	}
	return nil
}

// arrive takes out the matches that have read up to a position, and reports those that are whole.
func (s *search) arrive(at int, found func(start, end int)) {
	waiting := s.matches[:0]
	s.arrived = s.arrived[:0]
	for _, m := range s.matches {
		if m.end != at {
			waiting = append(waiting, m)
			continue
		}
		s.arrived = append(s.arrived, m)
		if m.matched == len(s.patterns[m.pattern].text) {
			found(s.rowStart(m.start), m.end)
		}
	}
	s.matches = waiting
}

// rowStart returns where a row of backslashes begins. Masking only a part of one would leave broken JSON.
func (s *search) rowStart(at int) int {
	for first := max(at-maxBackslashes, 0); at > first && s.text[at] == '\\' && s.text[at-1] == '\\'; {
		at--
	}
	return at
}

// advanceAll gives one reading to each match that has arrived, and begins new ones.
func (s *search) advanceAll(at int, r reading) {
	if len(s.arrived) == 0 && r.char < utf8.RuneSelf && !s.first[r.char] {
		return
	}
	// Each quoting doubles a backslash. To let a match pass over any of them costs less than to count.
	if r.char == '\\' {
		for _, m := range s.arrived {
			if m.matched < len(s.patterns[m.pattern].text) {
				m.end = r.end
				s.keep(m)
			}
		}
	}
	var buffer [2 * utf8.UTFMax]byte
	if r.char <= 0xff && r.second == 0 {
		// This is ASCII, one byte of a longer character, or a character that was one byte in Latin-1.
		s.advanceBy(append(buffer[:0], fold(byte(r.char))), at, r.end) //nolint:gosec // It fits.
		if r.char < utf8.RuneSelf {
			return
		}
	}
	encoded := utf8.AppendRune(buffer[:0], r.char)
	if r.second != 0 {
		encoded = utf8.AppendRune(encoded, r.second)
	}
	s.advanceBy(encoded, at, r.end)
}

func (s *search) advanceBy(decoded []byte, at, end int) {
	for _, m := range s.arrived {
		s.advance(m, decoded, at, end)
	}
	for i := range s.patterns {
		if s.patterns[i].text[0] != decoded[0] && len(decoded) == 1 {
			continue
		}
		// A match that is under way falls back to a new beginning by itself.
		if !slices.ContainsFunc(s.arrived, func(m match) bool { return m.pattern == i }) {
			s.advance(match{pattern: i, start: at}, decoded, at, end)
		}
	}
}

func (s *search) advance(m match, decoded []byte, at, end int) {
	p := &s.patterns[m.pattern]
	before := m.matched
	for i, b := range decoded {
		if i > 0 && m.matched == len(p.text) {
			break // The secret ends within this reading.
		}
		m.matched = p.step(m.matched, b)
	}
	switch {
	case m.matched == 0:
		return
	case m.matched == 1:
		m.start = at
	case p.ascii:
		// Each character that was given up had at least one byte. If it had more, a little too much is masked.
		m.start += max(before+1-m.matched, 0)
	}
	m.end = end
	s.keep(m)
}

// keep adds a match, unless another way of reading has come as far.
func (s *search) keep(m match) {
	for i, other := range s.matches {
		if other.pattern == m.pattern && other.matched == m.matched && other.end == m.end {
			s.matches[i].start = min(other.start, m.start)
			return
		}
	}
	s.matches = append(s.matches, m)
}
