package mask

import (
	"bytes"
	"io"
	"math"
	"slices"
	"sync"
)

const (
	// PartSize is the most that Copy emits at once. With a message's framing it fits 32 KiB,
	// above which gRPC's next size of buffer is 1 MiB.
	PartSize = 31 << 10
	// maxHeld is the most that waits for the rest of a secret.
	maxHeld = PartSize
)

var buffers = sync.Pool{New: func() any { return new([maxHeld + PartSize]byte) }}

// Copy passes a body on with its secrets masked, in parts of which emit must keep none.
//
// It holds back the last characters that could begin some secret of this length and alphabet.
// Holding back only what begins this one would confirm a guess to a caller who can make the API echo it.
// If the body breaks off, that end is never passed on.
func (m *Matcher) Copy(body io.Reader, emit func(part []byte) error) (found bool, err error) {
	buffer := buffers.Get().(*[maxHeld + PartSize]byte)
	defer buffers.Put(buffer)
	s := stream{search: m.newSearch(), held: buffer[:0], emit: emit}
	for {
		old := len(s.held)
		n, readErr := body.Read(s.held[old:min(old+PartSize, cap(s.held))])
		s.held = s.held[:old+n]
		if readErr == io.EOF {
			err = s.release(len(s.held), len(s.held))
			return s.found, err
		}
		// Looking at one long run only when it has doubled keeps the time linear, however small the reads are.
		if run := m.alphabet.lastRun(s.held[old:]); run > 0 {
			err = s.releaseSettled(old + run)
		} else if len(s.held) >= 2*s.kept {
			err = s.releaseSettled(0)
		}
		if err != nil {
			return s.found, err
		} else if readErr != nil {
			return s.found, readErr
		}
	}
}

type stream struct {
	*search
	emit func([]byte) error
	held []byte
	// kept is how much was held after the last release, and owed how much of that is the end of a secret.
	kept, owed int
	found      bool
}

// releaseSettled passes on the bytes that nothing which follows can make part of a secret.
// The last run of the alphabet begins at run.
func (s *stream) releaseSettled(run int) error {
	cut, searched := run, run
	if len(s.held)-run > s.longest {
		cut, searched = s.lastCharacters(run), len(s.held)
	}
	if s.exhausted() || len(s.held)-cut > maxHeld {
		return ErrTooComplex
	}
	return s.release(cut, searched)
}

// A backslash that a match may pass over counts for a fraction of a character.
const backslashWeight, characterWeight = 1, maxBackslashes

// lastCharacters returns a position, at or after from, before which no unfinished secret can begin.
func (s *stream) lastCharacters(from int) int {
	s.use(s.held)
	// No escape reaches across a byte outside tokenAlphabet, and each of those is a character.
	for at, certain := len(s.text)-1, 0; at >= from; at-- {
		if !tokenAlphabet.has(s.text[at]) {
			certain++
		}
		if certain > s.longest {
			from = at + 1
		} else if len(s.text)-at == s.longest && !hasEscape(s.text[from:]) {
			return at
		}
	}
	needed := s.longest * (characterWeight + maxBackslashes*backslashWeight)
	_, all := s.skip(from, math.MaxInt)
	cut, _ := s.skip(from, all-needed)
	return cut
}

func hasEscape(text []byte) bool {
	return bytes.IndexByte(text, '\\') >= 0 || bytes.IndexByte(text, '%') >= 0 || bytes.IndexByte(text, '&') >= 0
}

// skip passes over characters of at most a total weight, and returns where it stopped and what they weighed.
// It counts no more than any way of reading the text would, and stops at an escape that is not yet whole.
func (s *stream) skip(from, most int) (at, weight int) {
	s.allow(len(s.text) - from)
	s.cutShort = false
	// The present character may reach up to end, and the next one up to nextEnd.
	end, nextEnd := from, from
	for at = from; at < len(s.text) && !s.exhausted(); at++ {
		if at >= end && weight+characterWeight > most {
			break
		}
		longest := reading{end: at + 1}
		if opensEscape[s.text[at]] {
			longest = slices.MaxFunc(s.readAt(at, 0), func(a, b reading) int { return a.end - b.end })
		}
		nextEnd = max(nextEnd, longest.end)
		switch {
		case s.cutShort:
			return at, weight
		case at < end:
		case longest.char == '\\':
			end, weight = nextEnd, weight+backslashWeight
		default:
			end, weight = nextEnd, weight+characterWeight
		}
	}
	return at, weight
}

// release emits held[:cut], with the secrets masked that lie in held[:searched]. What stays is left
// as it came, since it may also be part of a longer secret.
func (s *stream) release(cut, searched int) error {
	owed := s.owed
	err := s.find(s.held[:searched], func(start, end int) {
		if start < cut {
			s.found = true
			overwrite(s.held[start:min(end, cut)])
			s.owed = max(s.owed, end)
		}
	})
	if err != nil {
		return err
	}
	overwrite(s.held[:min(owed, cut)])
	for start := 0; start < cut; start += PartSize {
		if err := s.emit(s.held[start:min(start+PartSize, cut)]); err != nil {
			return err
		}
	}
	s.kept = copy(s.held, s.held[cut:])
	s.held, s.owed = s.held[:s.kept], max(s.owed-cut, 0)
	return nil
}
