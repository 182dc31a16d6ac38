// Package links changes the links in a stream of JSON, and leaves every other byte alone.
package links

import (
	"bytes"
	"encoding/json"
	"io"
	"slices"
	"sync"
	"unicode/utf8"
)

// longest is more than any link. A longer string passes through as it comes.
const longest = 16 << 10

// keys are those under which APIs link to versions, pages and resources. Other
// values may be a user's text, which must come back as it was stored.
var keys = []string{`"href"`, `"self"`, `"next"`, `"previous"`, `"prev"`, `"first"`, `"last"`}

// Rewrite returns body with change applied to each link.
func Rewrite(body io.Reader, change func(link string) string) io.Reader {
	return &rewriter{body: body, change: change}
}

type rewriter struct {
	body   io.Reader
	change func(string) string
	out    *bytes.Buffer // nil while it is empty, so that a slow reader holds none
	err    error

	inString, escaped, tooLong bool
	text                       []byte // the string so far, from its quote
	afterKey, isLink           bool
	// inMetadata counts the open braces of a "metadata" object, whose keys are a user's.
	inMetadata    int
	afterMetadata bool
}

func (r *rewriter) Read(p []byte) (int, error) {
	if r.out == nil {
		r.out = buffers.Get().(*bytes.Buffer)
	}
	defer r.dropEmptyBuffer()
	for r.out.Len() == 0 && r.err == nil && len(p) > 0 {
		var n int
		n, r.err = r.body.Read(p) // All of it has gone into out or text before p is filled again.
		r.out.Grow(n)
		for rest := p[:n]; len(rest) > 0; {
			if r.inString {
				rest = r.within(rest)
			} else {
				rest = r.between(rest)
			}
		}
		if r.err != nil {
			r.out.Write(r.text)
		}
	}
	if r.out.Len() > 0 {
		return r.out.Read(p)
	}
	return 0, r.err
}

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func (r *rewriter) dropEmptyBuffer() {
	if r.out.Len() == 0 {
		r.out.Reset()
		buffers.Put(r.out)
		r.out = nil
	}
}

// between passes on what comes before the next string.
func (r *rewriter) between(rest []byte) []byte {
	gap, rest, found := bytes.Cut(rest, []byte{'"'})
	r.out.Write(gap)
	gap = bytes.TrimSpace(gap)
	if len(gap) > 0 {
		r.isLink = r.afterKey && string(gap) == ":" && r.inMetadata == 0
		r.afterKey = false
		for _, c := range gap {
			switch {
			case c == '{' && (r.afterMetadata || r.inMetadata > 0):
				r.inMetadata++
			case c == '}' && r.inMetadata > 0:
				r.inMetadata--
			}
			r.afterMetadata = r.afterMetadata && (c == ':' || c <= ' ')
		}
	}
	r.inString = found
	if found {
		r.text = append(r.text, '"')
	}
	return rest
}

// plainStart returns how many bytes come before any quote or backslash. It looks no further than a window,
// so that a text of many escapes takes linear time.
func plainStart(text []byte) int {
	const window = 256
	text = text[:min(len(text), window)]
	for _, special := range []byte{'"', '\\'} {
		if i := bytes.IndexByte(text, special); i >= 0 {
			text = text[:i]
		}
	}
	return len(text)
}

// link returns the string that has just ended, if it is a link.
func (r *rewriter) link() (link string, ok bool) {
	if !r.isLink || r.tooLong {
		return "", false
	}
	if inner := r.text[1 : len(r.text)-1]; bytes.IndexByte(inner, '\\') < 0 && utf8.Valid(inner) {
		return string(inner), true
	}
	var decoded string
	err := json.Unmarshal(r.text, &decoded)
	return decoded, err == nil
}

// within collects a string, and passes it on at its end.
func (r *rewriter) within(rest []byte) []byte {
	end := 0
	for ; end < len(rest) && r.inString; end++ {
		if !r.escaped {
			end += plainStart(rest[end : len(rest)-1])
		}
		r.inString = r.escaped || rest[end] != '"'
		r.escaped = !r.escaped && rest[end] == '\\'
	}
	r.text = append(r.text, rest[:end]...)
	r.tooLong = r.tooLong || len(r.text) > longest
	if r.inString && !r.tooLong {
		return nil
	}
	if link, isLink := r.link(); isLink {
		if changed := r.change(link); changed != link {
			r.text, _ = json.Marshal(changed) // A string cannot fail.
		}
	}
	r.out.Write(r.text)
	r.afterKey = !r.tooLong && slices.ContainsFunc(keys, func(key string) bool { return key == string(r.text) })
	r.afterMetadata = string(r.text) == `"metadata"`
	r.text = r.text[:0]
	r.isLink = false
	r.tooLong = r.tooLong && r.inString
	return rest[end:]
}
