// Package endpoint parses and compares the URLs of the allowlist.
//
// It accepts a small part of URL syntax on purpose. The broker compares a URL
// and some other program dials it, so any form that two parsers could read
// differently is refused.
package endpoint

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// maxLength is the longest endpoint, in bytes.
const maxLength = 2048

// A URL is a normalised endpoint. URLs can be compared with ==.
type URL struct {
	text   string // scheme://host[:port][/path], with no last slash
	origin int    // the length of scheme://host[:port]
	host   string
}

// Parse normalises an endpoint. Its errors are worded to follow "the endpoint", and do
// not quote s, which may hold a password.
func Parse(s string) (URL, error) {
	if len(s) > maxLength {
		return URL{}, fmt.Errorf("is longer than the limit of %d bytes", maxLength)
	}
	s = strings.Trim(s, " \t\r\n")
	if s == "" {
		return URL{}, errors.New("is empty; give a URL such as https://ec2.eu-central-1.amazonaws.com")
	}
	if err := checkCharacters(s); err != nil {
		return URL{}, err
	}
	scheme, rest, ok := strings.Cut(s, "://")
	if !ok {
		scheme, rest = "https", s
	}
	scheme = strings.ToLower(scheme)
	if scheme != "https" && scheme != "http" {
		return URL{}, errors.New("has a scheme other than https")
	}
	authority, path := rest, ""
	if i := strings.IndexByte(rest, '/'); i >= 0 {
		authority, path = rest[:i], strings.TrimSuffix(rest[i:], "/")
	}
	host, port, err := parseAuthority(strings.ToLower(authority))
	if err != nil {
		return URL{}, err
	}
	if scheme == "http" && !IsLoopback(host) {
		return URL{}, errors.New("uses plain http to a host that is not loopback; use https")
	}
	if scheme == "https" && port == ":443" || scheme == "http" && port == ":80" {
		port = ""
	}
	if err := checkPath(path); err != nil {
		return URL{}, err
	}
	text := scheme + "://" + host + port + path
	return URL{text: text, origin: len(text) - len(path), host: host}, nil
}

func (u URL) String() string { return u.text }

// Host returns the host in lower case, with brackets around an IPv6 address.
func (u URL) Host() string { return u.host }

// Origin returns the URL without its path.
func (u URL) Origin() string { return u.text[:u.origin] }

// Path returns the path. It is empty, or begins with a slash and does not end in one.
func (u URL) Path() string { return u.text[u.origin:] }

// Covers reports whether other has u's origin, and a path at or under u's.
func (u URL) Covers(other URL) bool {
	below, ok := strings.CutPrefix(other.text, u.text)
	return ok && u.text != "" && (below == "" || below[0] == '/')
}

// IsLoopback reports whether host is "localhost" or a loopback address.
func IsLoopback(host string) bool {
	addr, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return host == "localhost" || err == nil && addr.IsLoopback()
}

// Redact drops the parts of a refused endpoint where secrets travel, so that
// the rest can be recorded. It also cuts that short.
func Redact(s string) string {
	const maxKept = 100
	s = withoutUserAndQuery(s)
	if len(s) > maxKept {
		return s[:maxKept] + "..."
	}
	return s
}

func withoutUserAndQuery(s string) string {
	query := strings.IndexAny(s, "?#")
	if query < 0 {
		query = len(s) - 1
	}
	at := strings.LastIndexByte(s, '@')
	if at < 0 {
		return s[:query+1]
	}
	if at > query {
		return "...@..."
	}
	return "..." + s[at:query+1]
}

func checkCharacters(s string) error {
	for i := range len(s) {
		switch c := s[i]; {
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', '0' <= c && c <= '9':
		case strings.IndexByte("-._~:/[],=+", c) >= 0:
		case c == '*':
			return errors.New("has a wildcard; list each host in full")
		case c == '@':
			return errors.New("has an @; leave out any user name and password")
		case c == '?' || c == '#':
			return errors.New("has a query or fragment; leave out the ? or # and what follows")
		case c > '~':
			return errors.New("has a character outside ASCII; write the host in its xn-- form")
		default:
			return fmt.Errorf("has the character %q, which is not allowed", c)
		}
	}
	return nil
}

// parseAuthority splits host[:port], and checks both. The port keeps its colon.
func parseAuthority(s string) (host, port string, err error) {
	host = s
	if i := strings.LastIndexByte(s, ':'); i > strings.LastIndexByte(s, ']') {
		host, port = s[:i], s[i:]
		if _, err := strconv.ParseUint(port[1:], 10, 16); err != nil || port[1] == '0' {
			return "", "", errors.New("has a port that is not a plain number from 1 to 65535")
		}
	}
	if inner, ok := strings.CutPrefix(host, "["); ok {
		inner, closed := strings.CutSuffix(inner, "]")
		addr, err := netip.ParseAddr(inner)
		if !closed || err != nil || !addr.Is6() || addr.Is4In6() {
			return "", "", errors.New("has brackets that hold no plain IPv6 address")
		}
		return "[" + addr.String() + "]", port, nil
	}
	name := strings.TrimSuffix(host, ".")
	if !isHostName(name) {
		return "", "", errors.New("has no valid host name")
	}
	// Resolvers read 2130706433, 0x7f.1 and 0177.0.0.1 as addresses.
	last := name[strings.LastIndexByte(name, '.')+1:]
	if strings.Trim(last, "0123456789") == "" || strings.HasPrefix(last, "0x") {
		if _, err := netip.ParseAddr(host); err != nil {
			return "", "", errors.New("has a numeric host that is not four plain decimal numbers")
		}
	}
	return name, port, nil
}

func isHostName(name string) bool {
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > 63 || label[0] == '-' || label[len(label)-1] == '-' ||
			strings.ContainsAny(label, "_~:[],=+") {
			return false
		}
	}
	return len(name) <= 253
}

func checkPath(path string) error {
	if path == "" {
		return nil
	}
	for segment := range strings.SplitSeq(path[1:], "/") {
		if strings.Trim(segment, ".") == "" || strings.ContainsAny(segment, "[]") {
			return errors.New("has a path with an empty segment, a segment of dots, or brackets")
		}
	}
	return nil
}
