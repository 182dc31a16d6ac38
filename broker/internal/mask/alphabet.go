package mask

import (
	"bytes"
	"strings"
	"unicode/utf8"
)

// An alphabet is the bytes that can be in a spelling of a secret. Any other byte ends every match.
//
// A caller sees where a stream is cut, and so learns the alphabet. That is why it is one of
// three fixed sets, and not made from the secret's own bytes.
type alphabet [256]uint8

var (
	tokenAlphabet = newAlphabet(func(b byte) bool {
		return isAlphanumeric(rune(b)) ||
			strings.IndexByte(`+/=-_.~\%&#;`, b) >= 0
	})
	lineAlphabet = newAlphabet(func(b byte) bool { return b != '\n' && b != '\r' })
	fullAlphabet = newAlphabet(func(byte) bool { return true })
)

func newAlphabet(has func(byte) bool) *alphabet {
	var a alphabet
	for b := range a {
		if has(byte(b)) {
			a[b] = 1
		}
	}
	return &a
}

// alphabetOf returns the smallest alphabet in which all of the texts can be written.
func alphabetOf(texts []string) *alphabet {
	all := []byte(strings.Join(texts, ""))
	for _, a := range []*alphabet{tokenAlphabet, lineAlphabet} {
		if a.hasAll(all) {
			return a
		}
	}
	return fullAlphabet
}

// stride is how many bytes of a long run are checked at once.
const stride = 256

// hasAll is quick for a long text, since it takes few branches.
func (a *alphabet) hasAll(text []byte) bool {
	if a == lineAlphabet {
		return bytes.IndexByte(text, '\n') < 0 && bytes.IndexByte(text, '\r') < 0
	}
	for ; len(text) >= 8; text = text[8:] {
		if a[text[0]]&a[text[1]]&a[text[2]]&a[text[3]]&a[text[4]]&a[text[5]]&a[text[6]]&a[text[7]] == 0 {
			return false
		}
	}
	return a.afterLastOther(text) == 0
}

func (a *alphabet) has(b byte) bool { return a[b] != 0 }

// lastRun returns where the bytes of the alphabet begin with which text ends.
func (a *alphabet) lastRun(text []byte) int {
	if a.hasAll(text) {
		return 0
	}
	return a.afterLastOther(text)
}

func (a *alphabet) afterLastOther(text []byte) int {
	start := len(text)
	for start > 0 && a.has(text[start-1]) {
		start--
	}
	return start
}

// nextRun returns the first run of at least shortest bytes of the alphabet, at or after from.
// It looks backwards from where such a run would end, and so skips most of an ordinary text.
func (a *alphabet) nextRun(text []byte, from, shortest int) (start, end int, ok bool) {
	for start = from; start+shortest <= len(text); {
		skip := a.afterLastOther(text[start : start+shortest])
		if skip > 0 {
			start += skip
			continue
		}
		end = start + shortest
		for end+stride <= len(text) && a.hasAll(text[end:end+stride]) {
			end += stride
		}
		for end < len(text) && a.has(text[end]) {
			end++
		}
		return start, end, true
	}
	return 0, 0, false
}

// noteBeginning records the pairs of bytes with which a spelling of the pattern can begin.
func (m *Matcher) noteBeginning(p pattern) {
	const anyByte = ^uint64(0)
	second := anyByte
	if len(p.text) > 1 && p.ascii {
		second = bit(p.text[1]) | bit(bytes.ToUpper(p.text[1:2])[0]) | bit('\\') | bit('%') | bit('&')
		if p.text[1] == '+' {
			second |= bit(' ')
		}
	}
	for b := range m.first {
		m.first[b] = m.first[b] || fold(byte(b)) == p.text[0]
	}
	for b := range m.begins {
		if opensEscape[b] || b >= utf8.RuneSelf && !p.ascii {
			m.begins[b] = anyByte
		} else if fold(byte(b)) == p.text[0] {
			m.begins[b] |= second
		}
	}
}

// bit is shared by bytes that differ by 64, which only costs a closer look.
func bit(b byte) uint64 { return 1 << (b % 64) }

// nextBeginning returns the first position, at or after from, at which a spelling may begin.
func (m *Matcher) nextBeginning(text []byte, from int) int {
	for ; from < len(text)-1; from++ {
		from += m.skipPairs(text[from:])
		if !m.ascii || m.mayBegin(text[from:]) {
			break
		}
	}
	return from
}

// skipPairs returns how many bytes can begin no spelling of a secret. It looks at each byte and the next.
func (m *Matcher) skipPairs(text []byte) int {
	begins := m.begins
	i := 1
	for ; i+4 <= len(text); i += 4 {
		t := text[i-1 : i+4]
		if begins[t[0]]&bit(t[1])|begins[t[1]]&bit(t[2])|begins[t[2]]&bit(t[3])|begins[t[3]]&bit(t[4]) != 0 {
			break
		}
	}
	for ; i < len(text); i++ {
		if begins[text[i-1]]&bit(text[i]) != 0 {
			return i - 1
		}
	}
	return len(text) - 1
}

// mayBegin compares the first few bytes with each pattern, up to any escape.
func (m *Matcher) mayBegin(text []byte) bool {
	const few = 4
	for i := range m.patterns {
		want, same := m.patterns[i].text, 0
		length := min(few, len(want), len(text))
		for same < length && !opensEscape[text[same]] && fold(text[same]) == want[same] {
			same++
		}
		if same == length || opensEscape[text[same]] {
			return true
		}
	}
	return false
}
