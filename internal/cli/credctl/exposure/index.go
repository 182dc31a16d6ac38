package exposure

import (
	"bytes"
	"iter"
	"strings"

	"github.com/coregx/ahocorasick"
)

const (
	anchorLength = 8
	// symbols is the size of the automaton's alphabet. Its memory grows with that, for each byte of each anchor.
	symbols = 15
	// chunkSize bounds the matches that are held at once.
	chunkSize = 32 << 10
)

// A needle is one text to look for.
type needle struct {
	text string
	// root and last are the first and the last root that have the text. others counts all but the first.
	root, last *root
	others     int
	// isWeak says that the text could be anywhere by chance.
	isWeak bool
	// isEncoded says that the text is the base64 of a secret.
	isEncoded bool
	// anchorAt is where the anchor begins in the text.
	anchorAt int
}

// An index finds any number of needles in one pass. Its automaton knows only an anchor of each: a few bytes, folded
// to a small alphabet. Whole needles would take about 30 KiB for a token, and over 1 MiB for a private key.
type index struct {
	automaton *ahocorasick.Automaton
	byAnchor  [][]*needle
	// hasSpaces says that some needle has a space, at which YAML may have folded a line.
	hasSpaces bool
	folded    []byte
}

// fold gives each byte a symbol, which is the same for both cases of a letter.
func fold(into []byte, text string) []byte {
	into = append(into[:0], text...)
	for i, b := range into {
		into[i] = (b | 0x20) % symbols
	}
	return into
}

// newIndex needs at least one needle, and no empty one.
func newIndex(needles []*needle) (*index, error) {
	x := &index{}
	var anchors [][]byte
	numbers := map[string]int{}
	for _, n := range needles {
		x.hasSpaces = x.hasSpaces || strings.Contains(n.text, " ")
		x.folded = fold(x.folded, n.text)
		length := min(anchorLength, len(n.text))
		// Keys often begin alike. An anchor that few share leaves few needles to compare.
		fewest := len(needles)
		for at := 0; at+length <= len(n.text) && fewest > 0; at++ {
			sharers := 0
			if number, isTaken := numbers[string(x.folded[at:at+length])]; isTaken {
				sharers = len(x.byAnchor[number])
			}
			if sharers < fewest {
				n.anchorAt, fewest = at, sharers
			}
		}
		anchor := x.folded[n.anchorAt : n.anchorAt+length]
		if fewest == 0 {
			numbers[string(anchor)] = len(anchors)
			anchors = append(anchors, bytes.Clone(anchor))
			x.byAnchor = append(x.byAnchor, nil)
		}
		number := numbers[string(anchor)]
		x.byAnchor[number] = append(x.byAnchor[number], n)
	}
	var err error
	x.automaton, err = ahocorasick.NewBuilder().AddPatterns(anchors).Build()
	return x, err
}

// candidates yields each needle that may be in a text, in either case, with where it would begin. The caller compares
// them, and must not use the index meanwhile.
func (x *index) candidates(text string) iter.Seq2[*needle, int] {
	return func(yield func(*needle, int) bool) {
		for from := 0; from < len(text); from += chunkSize {
			x.folded = fold(x.folded, text[from:min(from+chunkSize+anchorLength-1, len(text))])
			for _, match := range x.automaton.FindAllOverlapping(x.folded) {
				for _, n := range x.byAnchor[match.PatternID] {
					start := from + match.Start - n.anchorAt
					if start >= 0 && start+len(n.text) <= len(text) && !yield(n, start) {
						return
					}
				}
			}
		}
	}
}
