package mask

import (
	"math"
	"unicode/utf8"
)

// A recentRead remembers the readings of a position inside an escape. Where escapes are made of
// escapes, many ask for the same position, and would multiply the work at each depth.
type recentRead struct {
	at       int
	count    uint8 // 0 if nothing is remembered
	cutShort bool
	readings [5]struct {
		char, layers uint8
		length       uint16
	}
}

// recentReads has a few for each depth at which escapes are read within others.
type recentReads [maxDepth - 1][37]recentRead

// use begins on another text.
func (d *decoder) use(text []byte) {
	d.text = text
	if d.remembers {
		*d.recent, d.remembers = recentReads{}, false
	}
}

// readInside is like readAt, for a character of an escape. Only its readings in ASCII count.
func (d *decoder) readInside(at, depth int) []reading {
	if depth == maxDepth || at == len(d.text) || !opensEscape[d.text[at]] {
		return d.readAt(at, depth)
	}
	if d.recent == nil {
		d.recent = new(recentReads)
	}
	l, known := &d.levels[depth], &d.recent[depth-1][at%len(d.recent[0])]
	if known.count > 0 && known.at == at {
		l.readings = l.readings[:0]
		for _, r := range known.readings[:known.count] {
			l.readings = append(l.readings, reading{char: rune(r.char), end: at + int(r.length), layers: r.layers})
		}
		d.cutShort = d.cutShort || known.cutShort
		return l.readings
	}
	wasCutShort := d.cutShort
	d.cutShort = false
	readings := d.readAt(at, depth)
	known.remember(at, readings, d.cutShort)
	d.remembers, d.cutShort = true, d.cutShort || wasCutShort
	return readings
}

// remember keeps the readings if they fit, and otherwise nothing.
func (known *recentRead) remember(at int, readings []reading, cutShort bool) {
	*known = recentRead{at: at, cutShort: cutShort}
	for _, r := range readings {
		if r.char >= utf8.RuneSelf {
			continue
		} else if int(known.count) == len(known.readings) || r.end-at > math.MaxUint16 {
			known.count = 0
			return
		}
		kept := &known.readings[known.count]
		kept.char, kept.layers, kept.length = uint8(r.char), r.layers, uint16(r.end-at) //nolint:gosec // Both fit.
		known.count++
	}
}
