package mask

import "unicode/utf8"

// A pattern is one text to find, with the table of the Knuth-Morris-Pratt search.
type pattern struct {
	text  []byte
	ascii bool
	// fallback says how many bytes are still matched when the next one differs, or -1 if that one begins no match.
	fallback []int16
}

func newPattern(text string) pattern {
	p := pattern{text: []byte(text), ascii: true, fallback: make([]int16, len(text)+1)}
	for i, b := range p.text {
		p.text[i] = fold(b)
		p.ascii = p.ascii && b < utf8.RuneSelf
	}
	border := int16(-1)
	p.fallback[0] = border
	for i, b := range p.text {
		for border >= 0 && p.text[border] != b {
			border = p.fallback[border]
		}
		border++
		p.fallback[i+1] = border
		if i+1 < len(p.text) && p.text[i+1] == p.text[border] {
			p.fallback[i+1] = p.fallback[border]
		}
	}
	return p
}

// step returns how many bytes are matched after one more.
func (p *pattern) step(matched int, b byte) int {
	for matched >= 0 && (matched == len(p.text) || p.text[matched] != b) {
		matched = int(p.fallback[matched])
	}
	return matched + 1
}

// fold gives one byte for both cases of a letter, and one for a space and the plus that a URL has for it.
func fold(b byte) byte {
	switch {
	case 'A' <= b && b <= 'Z':
		return b + 'a' - 'A'
	case b == ' ':
		return '+'
	}
	return b
}
