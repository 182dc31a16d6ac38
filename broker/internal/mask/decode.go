package mask

import (
	"html"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
)

const (
	// maxLayers is how often an escape's first character may be escaped in turn, as in %25252b.
	maxLayers = 8
	// maxDepth is how often its other characters may be, as in %2%62.
	maxDepth = 4
	// maxBackslashes is how many may stand before a character: enough for JSON that was quoted four times.
	maxBackslashes = 16
	// maxReadings bounds the ways of reading one position.
	maxReadings = 48
	// A text may take stepsPerByte steps to decode, and spareSteps more.
	stepsPerByte, spareSteps = 32, 1 << 18

	// These are the longest names of HTML's characters, and of those that need no semicolon.
	longestName, longestBareName = 31, 6
)

// bareNames are all the names of ASCII that need no semicolon.
var bareNames = map[string]rune{
	"amp": '&', "AMP": '&', "lt": '<', "LT": '<', "gt": '>', "GT": '>', "quot": '"',
	"QUOT": '"',
}

var shortEscapes = [256]byte{'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t', '"': '"', '\'': '\'', '/': '/'}

var opensEscape = [256]bool{'\\': true, '%': true, '&': true}

// A reading is a character that the text up to end may stand for. A few of HTML's names have a second one.
type reading struct {
	char, second rune
	end          int
	layers       uint8
}

// An escape has been read up to end, and needs more.
type escape struct {
	end               int
	base, value, high rune
	wants             expectation
	layers, passed    uint8
	digits            uint8 // how many are missing from an escape of fixed length
	overflowed        bool
	nameLength        uint8
	name              [longestName]byte
}

type expectation uint8

const (
	afterBackslash expectation = iota
	fixedDigits
	secondBackslash // of a surrogate pair
	secondU
	afterAmpersand
	afterHash
	anyDigits
	moreName
)

// A decoder lists the readings of a position in a text.
type decoder struct {
	text   []byte
	levels [maxDepth + 1]level
	steps  int
	// onlyASCII says that no other character is of interest.
	onlyASCII bool
	// cutShort says that an escape ran into the end of the text.
	cutShort  bool
	recent    *recentReads
	remembers bool
}

// A level holds the work at one depth, so that its memory is used again.
type level struct {
	onlyASCII bool
	readings  []reading
	escapes   []escape
}

func (d *decoder) allow(length int) { d.steps = min(d.steps, spareSteps) + stepsPerByte*length }

func (d *decoder) exhausted() bool { return d.steps < 0 }

// readAt returns the byte at a position, and what the escapes that begin there stand for.
// The result is good until the next call at that depth.
func (d *decoder) readAt(at, depth int) []reading {
	if at == len(d.text) {
		d.cutShort = true
		return nil
	}
	l, first := &d.levels[depth], reading{char: rune(d.text[at]), end: at + 1}
	if !opensEscape[d.text[at]] || depth == maxDepth {
		l.readings = append(l.readings[:0], first)
		return l.readings
	}
	l.onlyASCII, l.readings, l.escapes = d.onlyASCII || depth > 0, l.readings[:0], l.escapes[:0]
	if char, end, ok := simpleEscape(d.text, at); ok {
		l.readings = append(l.readings, first, reading{char: char, end: end, layers: 1})
		return l.readings
	}
	l.add(first)
	for len(l.escapes) > 0 && !d.exhausted() {
		e := l.takeEarliest()
		for _, next := range d.readInside(e.end, depth+1) {
			d.steps--
			if next.char < utf8.RuneSelf {
				branch := e
				l.extend(&branch, next, d.text)
			}
		}
		if len(l.readings)+len(l.escapes) > maxReadings {
			d.steps = -1
		}
	}
	return l.readings
}

// simpleEscape is a short cut for most escapes of an ordinary reply: those with nothing escaped in
// them, that open no other.
func simpleEscape(text []byte, at int) (char rune, end int, ok bool) {
	var digits []byte
	switch rest := text[at:]; {
	case len(rest) >= 2 && rest[0] == '\\' && shortEscapes[rest[1]] != 0:
		return rune(shortEscapes[rest[1]]), at + 2, true
	case len(rest) >= 6 && rest[0] == '\\' && rest[1] == 'u':
		digits, end = rest[2:6], at+6
	case len(rest) >= 3 && rest[0] == '%':
		digits, end = rest[1:3], at+3
	default:
		return 0, 0, false
	}
	for _, b := range digits {
		digit, isDigit := digitOf(rune(b), 16)
		if !isDigit {
			return 0, 0, false
		}
		char = char*16 + digit
	}
	return char, end, !utf16.IsSurrogate(char) && (char >= utf8.RuneSelf || !opensEscape[char])
}

// add records a reading, which may itself open an escape.
func (l *level) add(r reading) {
	isSame := func(other reading) bool {
		return other.char == r.char && other.end == r.end && other.layers <= r.layers
	}
	if r.char < 0 || r.char > unicode.MaxRune || slices.ContainsFunc(l.readings, isSame) {
		return
	}
	l.readings = append(l.readings, r)
	if r.layers == maxLayers {
		return
	}
	e := &escape{end: r.end, layers: r.layers + 1}
	switch r.char {
	case '\\':
		l.await(e, afterBackslash)
	case '%':
		l.awaitDigits(e, 2)
	case '&':
		l.await(e, afterAmpersand)
	}
}

func (l *level) finish(e *escape, char rune) {
	l.add(reading{char: char, end: e.end, layers: e.layers})
}

func (l *level) await(e *escape, wants expectation) {
	e.wants, e.passed = wants, 0
	l.keep(e)
}

// keep adds an escape, unless another way of reading has led to the same.
func (l *level) keep(e *escape) {
	for i, other := range l.escapes {
		other.passed, other.layers = e.passed, e.layers
		if other == *e {
			kept := &l.escapes[i]
			kept.passed, kept.layers = min(kept.passed, e.passed), min(kept.layers, e.layers)
			return
		}
	}
	l.escapes = append(l.escapes, *e)
}

// takeEarliest removes the escape that has read least, so that all the ways to it have met.
func (l *level) takeEarliest() escape {
	earliest, last := 0, len(l.escapes)-1
	for i := range l.escapes {
		if l.escapes[i].end < l.escapes[earliest].end {
			earliest = i
		}
	}
	e := l.escapes[earliest]
	l.escapes[earliest] = l.escapes[last]
	l.escapes = l.escapes[:last]
	return e
}

func (l *level) awaitDigits(e *escape, digits uint8) {
	e.value, e.digits = 0, digits
	l.await(e, fixedDigits)
}

// pass lets an escape go on after a backslash, as a match does. See [search.advanceAll].
func (l *level) pass(e *escape) {
	if e.passed < maxBackslashes {
		advanced := *e
		advanced.passed++
		l.keep(&advanced)
	}
}

// extend gives an escape its next character.
func (l *level) extend(e *escape, next reading, text []byte) {
	c := next.char
	if e.passed > 0 && next.layers == 0 && c != '\\' {
		return // The backslashes led to no escape.
	}
	e.end = next.end
	if c == '\\' && e.wants != afterBackslash {
		l.pass(e)
	}
	l.accept(e, next, text)
}

func (l *level) accept(e *escape, next reading, text []byte) {
	c := next.char
	switch e.wants {
	case afterBackslash:
		l.extendBackslash(e, c)
	case fixedDigits:
		l.extendFixed(e, c)
	case secondBackslash:
		if c == '\\' {
			l.await(e, secondU)
		}
	case secondU:
		if c == 'u' || c == 'U' {
			l.awaitDigits(e, 4)
		}
	case afterAmpersand:
		if c == '#' {
			l.await(e, afterHash)
		} else {
			l.extendName(e, c, text)
		}
	case afterHash:
		if c == 'x' || c == 'X' {
			e.base = 16
			l.await(e, anyDigits)
		} else {
			e.base = 10
			l.extendNumber(e, next, text)
		}
	case anyDigits:
		l.extendNumber(e, next, text)
	case moreName:
		l.extendName(e, c, text)
	}
}

// extendBackslash knows JSON's escapes, and those with which Go quotes a text in an error.
func (l *level) extendBackslash(e *escape, c rune) {
	switch {
	case shortEscapes[c] != 0:
		l.finish(e, rune(shortEscapes[c]))
	case c == 'u':
		l.awaitDigits(e, 4)
	case c == 'U':
		l.awaitDigits(e, 4)
		l.awaitDigits(e, 8)
	case c == 'x':
		l.awaitDigits(e, 2)
	case c == '\\':
		e.layers = maxLayers // What follows is read from the second backslash.
		l.finish(e, c)
	}
}

func (l *level) extendFixed(e *escape, c rune) {
	digit, ok := digitOf(c, 16)
	if !ok {
		return
	}
	e.value = e.value*16 + digit
	e.digits--
	switch {
	case e.digits > 0:
		l.await(e, fixedDigits)
	case e.high != 0:
		l.finish(e, utf16.DecodeRune(e.high, e.value))
	case utf16.IsSurrogate(e.value):
		e.high = e.value
		l.await(e, secondBackslash)
	default:
		l.finish(e, e.value)
	}
}

// extendNumber reads HTML's &#43; and &#x2b;, which may have any number of digits and no semicolon.
func (l *level) extendNumber(e *escape, next reading, text []byte) {
	if next.char == ';' {
		l.finishNumber(e)
		return
	}
	digit, ok := digitOf(next.char, e.base)
	if !ok {
		return
	}
	// Go's decoder lets a number wrap around. Following escaped digits that far would read a row of
	// numbers again and again.
	e.value = e.value*e.base + digit
	e.overflowed = e.overflowed || e.value > unicode.MaxRune || l.onlyASCII && e.value >= utf8.RuneSelf
	if e.overflowed && next.layers > 0 {
		return
	}
	l.await(e, anyDigits)
	if e.end < len(text) {
		following := rune(text[e.end])
		if _, isDigit := digitOf(following, e.base); isDigit || following == ';' {
			return
		}
	}
	l.finishNumber(e)
}

func (l *level) finishNumber(e *escape) {
	if e.value != 0 {
		l.finish(e, e.value)
	}
	if 0x80 <= e.value && e.value <= 0x9f { // HTML reads these as Windows does.
		l.finish(e, charmap.Windows1252.DecodeByte(byte(e.value)))
	}
}

// extendName reads HTML's &plus; and &amp.
func (l *level) extendName(e *escape, c rune, text []byte) {
	switch {
	case c == ';':
		l.finishName(e, ";")
	case c == '0':
		// No name has a zero. Otherwise each \u0041 in a name would double the ways to read it.
	case isAlphanumeric(c) && e.nameLength < longestName:
		e.name[e.nameLength] = byte(c) //nolint:gosec // It is ASCII.
		e.nameLength++
		l.await(e, moreName)
		if 1 < e.nameLength && e.nameLength <= longestBareName && (e.end == len(text) || text[e.end] != ';') {
			l.finishName(e, "")
		}
	}
}

func (l *level) finishName(e *escape, semicolon string) {
	if char, ok := bareNames[string(e.name[:e.nameLength])]; ok {
		l.finish(e, char)
		return
	} else if semicolon == "" && l.onlyASCII {
		return
	}
	written := "&" + string(e.name[:e.nameLength]) + semicolon
	for _, reference := range slices.Compact([]string{written, strings.ToLower(written)}) {
		decoded := html.UnescapeString(reference)
		char, size := utf8.DecodeRuneInString(decoded)
		switch second, secondSize := utf8.DecodeRuneInString(decoded[size:]); {
		case secondSize == 0:
			l.finish(e, char)
		case semicolon != "" && size+secondSize == len(decoded) && second != ';':
			l.add(reading{char: char, second: second, end: e.end, layers: e.layers})
		}
	}
}

func digitOf(c, base rune) (digit rune, ok bool) {
	switch lower := c | 0x20; {
	case '0' <= c && c <= '9':
		return c - '0', true
	case base == 16 && 'a' <= lower && lower <= 'f':
		return lower - 'a' + 10, true
	}
	return 0, false
}

func isAlphanumeric(c rune) bool {
	return '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
}
