// Package unpack undoes the encodings in which manifests and boot data hold other text, one layer at a time.
package unpack

import (
	"compress/gzip"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"io"
	"regexp"
	"strings"

	"github.com/credbroker/credbroker/internal/text/printable"
)

// GzipMagic begins every gzip stream.
const GzipMagic = "\x1f\x8b\x08"

// ErrTooLarge is the error for a stream that holds more than its limit.
var ErrTooLarge = errors.New("it is past the limit")

var dataURL = regexp.MustCompile(`\A(?i:data):([\w/+.;=-]*),`)

// ReadAll reads a decompressor. With an error, it returns what it has read so far.
func ReadAll(r io.Reader, limit int) (string, error) {
	var plain strings.Builder
	_, err := io.Copy(&plain, io.LimitReader(r, int64(limit)+1))
	if plain.Len() > limit {
		err = ErrTooLarge
	}
	return plain.String(), err
}

// Gzip is ReadAll for gzip. Like gunzip, it reads streams that follow one another, and passes over other bytes
// after the last.
func Gzip(data string, limit int) (string, error) {
	return ReadAll(&gzipStreams{data: data, rest: strings.NewReader(data)}, limit)
}

type gzipStreams struct {
	data   string
	rest   *strings.Reader
	stream gzip.Reader
	isOpen bool
}

func (g *gzipStreams) Read(p []byte) (int, error) {
	if !g.isOpen {
		if !strings.HasPrefix(g.data[len(g.data)-g.rest.Len():], GzipMagic) {
			return 0, io.EOF
		}
		if err := g.stream.Reset(g.rest); err != nil {
			return 0, err
		}
		g.stream.Multistream(false)
		g.isOpen = true
	}
	n, err := g.stream.Read(p)
	if errors.Is(err, io.EOF) {
		g.isOpen, err = false, nil
	}
	return n, err
}

// IsDataURL reports whether a text begins as a data URL does.
func IsDataURL(text string) bool { return dataURL.MatchString(text) }

// DataURL returns the content of a text that IsDataURL accepts, and whether that is declared as base64.
func DataURL(text string) (content string, isBase64 bool) {
	header := dataURL.FindStringSubmatch(text)
	return HexEscapes(text[len(header[0]):], "%"), strings.HasSuffix(strings.ToLower(header[1]), ";base64")
}

// HexEscapes decodes each mark that two hexadecimal digits follow, as in %2B. Any other mark stays.
func HexEscapes(text, mark string) string {
	if !strings.Contains(text, mark) {
		return text
	}
	var plain strings.Builder
	plain.Grow(len(text))
	for {
		before, after, found := strings.Cut(text, mark)
		plain.WriteString(before)
		if !found {
			return plain.String()
		}
		if char, _ := hex.DecodeString(after[:min(2, len(after))]); len(char) == 1 {
			plain.Write(char)
			text = after[2:]
		} else {
			plain.WriteString(mark)
			text = after
		}
	}
}

// Base64 takes either alphabet, with or without padding and line breaks.
// If the text is not all base64, it returns what came before the fault.
func Base64(text string) (string, bool) {
	standard := strings.Map(func(r rune) rune {
		switch r {
		case ' ', '\t', '\n', '\r':
			return -1
		case '-':
			return '+'
		case '_':
			return '/'
		}
		return r
	}, text)
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(standard, "="))
	return string(data), err == nil
}

// IsPayload reports whether decoded bytes are something that a person encoded,
// and not the noise from a word that happens to be valid base64.
func IsPayload(data string) bool {
	const shortest = 12
	if len(data) < shortest {
		return false
	}
	if strings.HasPrefix(data, GzipMagic) || strings.HasPrefix(data, "\ufeff") {
		return true
	}
	hasUTF16Mark := strings.HasPrefix(data, "\xff\xfe") || strings.HasPrefix(data, "\xfe\xff")
	if hasUTF16Mark && (data[2] == 0 || data[3] == 0) {
		return true
	}
	// Look at the first 64 bytes. Up to three may be lost, if the cut falls inside a character.
	head := strings.ToValidUTF8(data[:min(len(data), 64)], "")
	return len(head) >= min(len(data), 61) && printable.Is(strings.Join(strings.Fields(head), ""))
}
