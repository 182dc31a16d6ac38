package endpoint

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxTarget is the longest URL of a relayed request, in bytes.
const maxTarget = 16 << 10

// A Target is the URL of one request. Unlike a URL, it may have a query and
// escapes. The broker checks the decoded segments, and builds the URL that it sends
// from them, so that no server reads another path than the broker did.
type Target struct {
	// Endpoint is the origin and as much of the path as a URL can hold.
	Endpoint URL
	// Segments are the decoded parts of the path. None is empty.
	Segments []string

	lastSlash bool
	query     string
}

// ParseTarget reads the URL of a request. Its errors are worded to follow "the URL".
func ParseTarget(s string) (Target, error) {
	if len(s) > maxTarget {
		return Target{}, fmt.Errorf("is longer than the limit of %d bytes", maxTarget)
	}
	if strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r > '~' || r == '#' }) {
		return Target{}, errors.New("has a fragment, a space or a character outside ASCII; escape it")
	}
	var t Target
	s, t.query, _ = strings.Cut(s, "?")
	scheme, rest, ok := strings.Cut(s, "://")
	if !ok {
		return Target{}, errors.New("has no scheme; begin it with https://")
	}
	authority, path, hasPath := strings.Cut(rest, "/")
	var err error
	t.Endpoint, err = Parse(scheme + "://" + authority)
	if err != nil {
		return Target{}, err
	}
	t.lastSlash = hasPath && path == "" || strings.HasSuffix(path, "/")
	if path == "" {
		return t, nil
	}
	plain := true // Endpoint takes the segments up to the first that a URL cannot hold.
	for raw := range strings.SplitSeq(strings.TrimSuffix(path, "/"), "/") {
		segment, err := url.PathUnescape(raw)
		if err != nil || !isSegment(segment) {
			return Target{}, errors.New("has a path that servers read in different ways: " +
				`an empty segment, one of dots, or an escaped /, \, ;, %, ?, # or control character`)
		}
		t.Segments = append(t.Segments, segment)
		plain = plain && len(t.Endpoint.text)+len(segment) < maxLength &&
			checkCharacters(segment) == nil && checkPath("/"+segment) == nil
		if plain {
			t.Endpoint.text += "/" + segment
		}
	}
	return t, nil
}

func isSegment(s string) bool {
	return strings.Trim(s, ". ") != "" && utf8.ValidString(s) &&
		!strings.ContainsAny(s, `/\;%?#`) && !strings.ContainsFunc(s, unicode.IsControl)
}

// Path returns the escaped path, without the query.
func (t Target) Path() string {
	var path strings.Builder
	for _, segment := range t.Segments {
		path.WriteString("/" + url.PathEscape(segment))
	}
	if t.lastSlash {
		path.WriteByte('/')
	}
	return path.String()
}

// Query returns the query as it was written.
func (t Target) Query() string { return t.query }

// String returns the URL to send the request to.
func (t Target) String() string {
	if t.query == "" {
		return t.Endpoint.Origin() + t.Path()
	}
	return t.Endpoint.Origin() + t.Path() + "?" + t.query
}

// Below returns the segments that follow base, if the target is at or under it.
func (t Target) Below(base URL) (segments []string, ok bool) {
	if !base.Covers(t.Endpoint) {
		return nil, false
	}
	return t.Segments[strings.Count(base.Path(), "/"):], true
}
