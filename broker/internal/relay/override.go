package relay

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/credbroker/credbroker/internal/fault"
)

var (
	// PHP reads a dot or a space in a name as an underscore, and ends it at a NUL. Other servers drop brackets.
	methodParameter = regexp.MustCompile(`(?i)^[ \[\]]*[_. ]method($|[\[\]\x00])`)

	errOverride = fault.New(fault.InvalidRequest,
		"the body has the field _method, which some servers put in the place of the request's method; leave it out")
	errOpaqueBody = fault.New(fault.InvalidRequest,
		"a form or JSON body that is compressed, or in a charset such as UTF-16, cannot be checked for _method; "+
			"send it plain, in UTF-8")
)

// A fieldScanner reads a body in fixed memory, and fails at the byte that makes _method the name of a field.
type fieldScanner interface {
	scan(part []byte) *fault.Error
}

// scannersFor returns one for each way in which a server might read the body.
func scannersFor(method string, header http.Header) ([]fieldScanner, *fault.Error) {
	contentType := strings.Join(header.Values("Content-Type"), ",")
	kind := strings.ToLower(contentType)
	var scanners []fieldScanner
	if strings.Contains(kind, "multipart/") {
		scanner, err := newMultipartScanner(contentType)
		if err != nil {
			return nil, err
		}
		scanners = append(scanners, scanner)
	}
	if strings.Contains(kind, "urlencoded") {
		scanners = append(scanners, &formScanner{})
	}
	if strings.Contains(kind, "/json") || strings.Contains(kind, "+json") {
		scanners = append(scanners, &jsonScanner{})
	}
	if len(scanners) > 0 && !isPlain(header) {
		return nil, errOpaqueBody
	}
	// Rack takes a POST with no type for a form.
	if method == http.MethodPost && strings.Trim(kind, " \t,") == "" {
		scanners = append(scanners, &formScanner{})
	}
	return scanners, nil
}

func isPlain(header http.Header) bool {
	coding := contentEncoding(header)
	_, ok := charsets(header)
	return ok && (coding == "" || coding == "identity")
}

// A guardedBody breaks off before the value of a _method, so that no server gets that or a whole request.
type guardedBody struct {
	body     io.Reader
	scanners []fieldScanner
	err      error
	refusal  atomic.Pointer[fault.Error]
}

func (g *guardedBody) Read(p []byte) (n int, err error) {
	if g.err != nil {
		return 0, g.err
	}
	n, g.err = g.body.Read(p)
	for _, scanner := range g.scanners {
		if refusal := scanner.scan(p[:n]); refusal != nil {
			g.refusal.Store(refusal)
			g.err = refusal
			return 0, refusal
		}
	}
	return n, g.err
}

// open returns the body to send. It checks the start before anything is sent, and for most bodies that is all.
func (g *guardedBody) open(method string, header http.Header, length int64) (io.Reader, *fault.Error) {
	scanners, refusal := scannersFor(method, header)
	if len(scanners) == 0 {
		return g.body, refusal
	}
	g.scanners = scanners
	size := int64(2 << 10)
	if length > 0 {
		size = min(size, length)
	}
	ahead := bufio.NewReaderSize(g, int(size))
	_, _ = ahead.Peek(1) // An error comes again with the next read.
	return ahead, g.refusal.Load()
}

// A formScanner reads a=1&b=2.
type formScanner struct {
	name    []byte // the start of it, decoded
	inValue bool
}

func (s *formScanner) scan(part []byte) *fault.Error {
	for _, b := range part {
		switch {
		case b == '&', b == ';':
			s.name, s.inValue = s.name[:0], false
		case s.inValue:
		case b == '=' && len(s.name) >= len("_method") && methodParameter.Match(s.name):
			return errOverride
		case b == '=':
			s.inValue = true
		case len(s.name) < 16:
			s.add(b)
		}
	}
	return nil
}

func (s *formScanner) add(b byte) {
	if b == '+' {
		b = ' '
	}
	s.name = append(s.name, b)
	if start := len(s.name) - len("%5f"); start >= 0 && s.name[start] == '%' {
		if decoded, err := url.QueryUnescape(string(s.name[start:])); err == nil {
			s.name = append(s.name[:start], decoded...)
		}
	}
	// Any amount of padding may come first, and only its last byte matters.
	if len(s.name) == 2 && strings.Trim(string(s.name), " []") == "" {
		s.name = append(s.name[:0], s.name[1])
	}
}

// A jsonScanner reads the keys of the outermost object.
type jsonScanner struct {
	depth             int
	inString, escaped bool
	last              []byte // the start of the last string at depth 1, as it was written
}

func (s *jsonScanner) scan(part []byte) *fault.Error {
	const longestKey = len("_method") * len(`\u0000`)
	for _, b := range part {
		switch {
		case s.inString && b == '"' && !s.escaped:
			s.inString = false
		case s.inString:
			s.escaped = b == '\\' && !s.escaped
			if s.depth == 1 && len(s.last) <= longestKey {
				s.last = append(s.last, b)
			}
		case b == '"':
			s.inString, s.last = true, s.last[:0]
		case b == '{', b == '[':
			s.depth++
		case b == '}', b == ']':
			s.depth--
		case b == ':' && s.depth == 1 && isMethodKey(string(s.last)):
			return errOverride
		}
	}
	return nil
}

func isMethodKey(written string) bool {
	if !strings.Contains(written, `\`) {
		return strings.EqualFold(written, "_method")
	}
	var key string
	err := json.Unmarshal([]byte(`"`+written+`"`), &key)
	return err == nil && strings.EqualFold(key, "_method")
}
