package relay

import (
	"bytes"
	"net/url"
	"regexp"
	"strings"

	"github.com/credbroker/credbroker/internal/fault"
)

const maxPartHeader = 4 << 10

var (
	// boundaryParameter allows what RFC 2046 does, less the characters at which some servers would end it.
	boundaryParameter = regexp.MustCompile(`(?i)boundary=(?:"([\w'()+./:=? -]{1,200})"|([\w'()+./:=?-]{1,200}))\s*(?:;|$)`)
	// partName is as lenient as servers are. Rack names a part by its Content-ID if it has no other name.
	partName = regexp.MustCompile(`(?i)(?:\bname(\*\d*)?\*?\s*=|content-id:)\s*("(?:\\.|[^"])*|[^;\r\n]*)`)
	unfolded = strings.NewReplacer("\r", "", "\n", "")

	errBoundary = fault.New(fault.InvalidRequest,
		"a multipart body cannot be checked for _method unless its Content-Type names one plain boundary")
	errPartHeader = fault.New(fault.InvalidRequest,
		"a part's header is over %d KiB, mixes kinds of line break or splits its name, so it cannot be "+
			"checked for _method", maxPartHeader>>10)
)

// A multipartScanner reads the headers of parts. mime/multipart would not do: it cannot say
// which bytes it has checked, and is stricter than the servers are.
type multipartScanner struct {
	delimiter []byte
	recent    []byte // the header so far, or else the last bytes of content
	inHeader  bool
}

func newMultipartScanner(contentType string) (*multipartScanner, *fault.Error) {
	found := boundaryParameter.FindStringSubmatchIndex(contentType)
	// Servers take the first "boundary" that they see, or the last.
	if found == nil || strings.Contains(strings.ToLower(contentType[:found[0]]+contentType[found[1]:]), "boundary") {
		return nil, errBoundary
	}
	return &multipartScanner{delimiter: boundaryParameter.ExpandString(nil, "--$1$2", contentType, found)}, nil
}

func (s *multipartScanner) scan(part []byte) *fault.Error {
	for _, b := range part {
		s.recent = append(s.recent, b)
		switch {
		case !s.inHeader:
			s.seekDelimiter()
		case string(s.recent) == "--": // The last delimiter has no header.
			s.inHeader = false
		case len(s.recent) > maxPartHeader:
			return errPartHeader
		case bytes.HasSuffix(s.recent, []byte("\n\n")), bytes.HasSuffix(s.recent, []byte("\n\r\n")):
			if refusal := checkPartHeader(string(s.recent)); refusal != nil {
				return refusal
			}
			s.recent, s.inHeader = s.recent[:0], false
		}
	}
	return nil
}

func (s *multipartScanner) seekDelimiter() {
	if bytes.HasSuffix(s.recent, s.delimiter) {
		s.recent, s.inHeader = s.recent[:0], true
	} else if len(s.recent) >= maxPartHeader {
		s.recent = append(s.recent[:0], s.recent[len(s.recent)-len(s.delimiter):]...)
	}
}

func checkPartHeader(header string) *fault.Error {
	// Servers would not agree on where such a header ends.
	if full := strings.Count(header, "\r\n"); full > 0 && full != strings.Count(header, "\n") {
		return errPartHeader
	}
	// PHP joins a line to the one before it, even in the middle of a word.
	for _, found := range partName.FindAllStringSubmatch(header+";"+unfolded.Replace(header), -1) {
		if len(found[1]) > len("*") {
			return errPartHeader
		}
		name := strings.ReplaceAll(strings.Trim(found[2], "\"' \t"), `\`, "")
		if found[1] == "*" { // The name comes after a charset and a language.
			name = name[strings.LastIndexByte(name, '\'')+1:]
		}
		if decoded, err := url.PathUnescape(name); err == nil {
			name = decoded
		}
		firstWord, _, _ := strings.Cut(name, " ")
		if methodParameter.MatchString(name) || methodParameter.MatchString(firstWord) {
			return errOverride
		}
	}
	return nil
}
