// Package links changes the links in a stream of JSON, and leaves every other byte alone.
package links

import (
	"bytes"
	"encoding/json"
	"io"
	"slices"
)

// longest is more than any link. A longer string passes through as it comes.
const longest = 16 << 10

// keys are those under which APIs link to versions, pages and resources. Other
// values may be a user's text, which must come back as it was stored.
var keys = []string{`"href"`, `"self"`, `"next"`, `"previous"`, `"prev"`, `"first"`, `"last"`}

// Rewrite returns body with change applied to each link.
func Rewrite(body io.Reader, change func(link string) string) io.Reader {
	return &rewriter{body: body, change: change, in: make([]byte, 8<<10)}
}

type rewriter struct {
	body   io.Reader
	change func(string) string
	in     []byte
	out    bytes.Buffer
	err    error

	inString, escaped, tooLong bool
	text                       []byte // the string so far, from its quote
	afterKey, isLink           bool
	// inMetadata counts the open braces of a "metadata" object, whose keys are a user's.
	inMetadata    int
	afterMetadata bool
}

func (r *rewriter) Read(p []byte) (int, error) {
	for r.out.Len() == 0 && r.err == nil {
		var n int
		n, r.err = r.body.Read(r.in)
		for rest := r.in[:n]; len(rest) > 0; {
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

// within collects a string, and passes it on at its end.
func (r *rewriter) within(rest []byte) []byte {
	end := 0
	for ; end < len(rest) && r.inString; end++ {
		r.inString = r.escaped || rest[end] != '"'
		r.escaped = !r.escaped && rest[end] == '\\'
	}
	r.text = append(r.text, rest[:end]...)
	r.tooLong = r.tooLong || len(r.text) > longest
	if r.inString && !r.tooLong {
		return nil
	}
	var link string
	if r.isLink && !r.tooLong && json.Unmarshal(r.text, &link) == nil {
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
