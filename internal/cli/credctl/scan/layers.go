package scan

import (
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"mime/quotedprintable"
	"regexp"
	"strings"

	"github.com/credbroker/credbroker/internal/cli/credctl/manifest"
	"github.com/credbroker/credbroker/internal/cli/credctl/unpack"
	"github.com/credbroker/credbroker/internal/text/mimehead"
	"github.com/credbroker/credbroker/internal/text/printable"
	"github.com/credbroker/credbroker/internal/text/textfile"
)

const (
	maxLayers   = 16
	maxInflated = 8 << 20
	// All of a file's layers together may hold allowance bytes, plus growth bytes for each byte of the file.
	allowance = 16 << 20
	growth    = 16
	// Nodes and findings count too, since each YAML text inside a value can multiply them with aliases.
	nodeSize, findingSize = 8, 128
)

var mimeStart = regexp.MustCompile(`\A(?i:content-type|mime-version):`)

// value examines bytes that may be anything, one layer further in.
func (s *scanner) value(data string, at place) {
	at.layers++
	if !s.spend(len(data), at) {
		return
	}
	switch {
	case at.layers > maxLayers:
		s.fail(at, fmt.Sprintf("is nested deeper than the limit of %d values and encodings; unpack it, and scan that",
			maxLayers))
	case strings.HasPrefix(data, unpack.GzipMagic):
		s.inflate(data, at)
	case printable.Is(data):
		s.content(data, at)
	default:
		if text, err := textfile.ReadAll("", strings.NewReader(data), manifest.MaxSize); err == nil {
			s.content(string(text), at)
		} else {
			s.lines(data, at) // Text in a legacy encoding still has ASCII keys.
		}
	}
}

// spend takes size from the file's budget, and reports whether the budget covered it.
func (s *scanner) spend(size int, at place) bool {
	s.budget -= size
	if s.budget < 0 && s.err == nil {
		s.fail(at, fmt.Sprintf("takes the file past the limit of %d MiB and %d times its size, unpacked; "+
			"split the file", allowance>>20, growth))
	}
	return s.budget >= 0
}

// decoded examines what an encoding held.
func (s *scanner) decoded(encoding, data string, at place) {
	defer s.enter(inside + encoding)()
	at.exact = false
	s.value(data, at)
}

// content examines a text by what it looks like, whatever it was declared to be.
func (s *scanner) content(text string, at place) {
	trimmed := strings.TrimSpace(text)
	if data, ok := unpack.Base64(trimmed); ok && unpack.IsPayload(data) {
		s.decoded("base64", data, at)
		return
	}
	if unpack.IsDataURL(trimmed) {
		s.dataURL(trimmed, at)
		return
	}
	if at.layers > 0 {
		defer s.enter(inside)()
	}
	if s.multipart(text, at) {
		return
	}
	if s.structured(text, at) {
		return
	}
	s.lines(text, at)
}

func (s *scanner) inflate(data string, at place) {
	plain, err := unpack.Gzip(data, maxInflated)
	if errors.Is(err, unpack.ErrTooLarge) {
		s.budget -= len(plain)
		s.fail(at, fmt.Sprintf("grows past the limit of %d MiB when decompressed; unpack it, and scan that", maxInflated>>20))
		return
	}
	if err != nil {
		s.fail(at, "is gzip that is damaged or cut short; compress it again")
	}
	s.decoded("gzip", plain, at)
}

func (s *scanner) dataURL(text string, at place) {
	if data, isBase64 := unpack.DataURL(text); isBase64 {
		s.declaredBase64("data URL", data, at)
	} else {
		s.decoded("data URL", data, at)
	}
}

func (s *scanner) declaredBase64(encoding, text string, at place) {
	if data, ok := unpack.Base64(text); ok {
		s.decoded(encoding, data, at)
		return
	}
	if !templateMarker.MatchString(text) && !isBlank(strings.TrimSpace(text)) {
		s.fail(at, "is declared as base64, but is not; encode it again, or correct its encoding")
	}
	s.value(text, at)
}

// multipart examines a MIME message, and reports whether the text was one.
func (s *scanner) multipart(text string, at place) bool {
	if !mimeStart.MatchString(text) {
		return false
	}
	message, err := mimehead.ReadMessage(strings.NewReader(text))
	if errors.Is(err, mimehead.ErrTooLarge) {
		s.fail(at, err.Error())
	}
	if err != nil {
		return false
	}
	kind, parameters, _ := mime.ParseMediaType(message.Header.Get("Content-Type"))
	if !strings.HasPrefix(kind, "multipart/") {
		return false
	}
	parts := multipart.NewReader(message.Body, parameters["boundary"])
	rest := text
	for i := 0; ; i++ {
		var body []byte
		part, err := parts.NextRawPart()
		if err == io.EOF { //nolint:errorlint // A wrapped EOF means that a boundary is missing.
			return true
		}
		if err == nil {
			body, err = io.ReadAll(part)
		}
		if err != nil {
			s.fail(at, "is MIME multipart that is damaged or cut short; check its boundaries")
			s.lines(rest, at)
			return true
		}
		before, after, _ := strings.Cut(rest, string(body))
		at = at.down(strings.Count(before, "\n"))
		s.part(i, part, string(body), at)
		at = at.down(strings.Count(string(body), "\n"))
		rest = after
	}
}

func (s *scanner) part(i int, part *multipart.Part, body string, at place) {
	defer s.enter(fmt.Sprintf(".part[%d]", i))()
	switch encoding := strings.ToLower(part.Header.Get("Content-Transfer-Encoding")); encoding {
	case "base64":
		s.declaredBase64(encoding, body, at)
	case "quoted-printable":
		plain, err := io.ReadAll(quotedprintable.NewReader(strings.NewReader(body)))
		if err != nil {
			s.fail(at, "is declared as quoted-printable, but is not; encode it again")
		}
		s.decoded(encoding, string(plain), at)
	default:
		s.value(body, at)
	}
}
