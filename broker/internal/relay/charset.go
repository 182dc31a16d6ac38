package relay

import (
	"net/http"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/ianaindex"
	"golang.org/x/text/encoding/unicode"

	"github.com/credbroker/credbroker/broker/internal/mask"
)

var charsetParameter = regexp.MustCompile(`charset\s*=[\s"']*([^\s"';,]+)`)

// charsets returns those that a message names, and whether all of them are known to extend ASCII.
// It leaves out UTF-8, which needs no care.
func charsets(header http.Header) (named []encoding.Encoding, ok bool) {
	contentType := strings.ToLower(strings.Join(header.Values("Content-Type"), ","))
	if !strings.Contains(contentType, "charset") {
		return nil, true
	}
	for _, parameter := range charsetParameter.FindAllStringSubmatch(contentType, -1) {
		switch charset := lookUpCharset(parameter[1]); {
		case charset == unicode.UTF8:
		case charset == nil || !extendsASCII(charset):
			return nil, false
		default:
			named = append(named, charset)
		}
	}
	return named, true
}

// lookUpCharset knows the names of browsers and of IANA. It returns nil for any other.
func lookUpCharset(name string) encoding.Encoding {
	switch name {
	case "utf-8", "binary":
		return unicode.UTF8
	case "latin-1": // Python's name for it.
		return charmap.ISO8859_1
	}
	if charset, err := htmlindex.Get(name); err == nil {
		return charset
	}
	charset, _ := ianaindex.IANA.Encoding(name) // It is nil if there is an error.
	return charset
}

func extendsASCII(charset encoding.Encoding) bool {
	ascii := make([]byte, utf8.RuneSelf)
	for i := range ascii {
		ascii[i] = byte(i)
	}
	decoded, err := charset.NewDecoder().Bytes(ascii)
	return err == nil && string(decoded) == string(ascii)
}

// inCharsetOf returns a Matcher for a reply's body, if the secrets can be found in its charset.
func inCharsetOf(header http.Header, m *mask.Matcher) (adapted *mask.Matcher, ok bool) {
	named, ok := charsets(header)
	if !ok || len(named) == 0 || m.IsASCII() {
		return m, ok
	}
	oneByte, ok := named[0].(*charmap.Charmap)
	return m.WithCharset(oneByte), ok && len(named) == 1
}
