package bootstrap

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/textproto"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/text/mimehead"
)

const (
	maxNesting = 4
	maxParts   = 500
)

var (
	errBadMIME = invalid("the boot data begins as MIME, but is not a whole message, or is nested over %d deep",
		maxNesting)
	errTooManyParts = invalid("the boot data is over the limit of %d MIME parts; join some of them", maxParts)
	errLongHeaders  = invalid("the boot data %v", mimehead.ErrTooLarge)
)

// A part is one piece of cloud-init's user data.
type part struct {
	header textproto.MIMEHeader
	body   []byte
}

// partsOf returns the parts of a MIME message. Any other text is one part.
func partsOf(text []byte) ([]part, error) {
	if !mimeStart.Match(text) {
		return []part{{body: text}}, nil
	}
	message, err := mimehead.ReadMessage(bytes.NewReader(withoutFromLine(text)))
	if errors.Is(err, mimehead.ErrTooLarge) {
		return nil, errLongHeaders
	}
	if err != nil {
		return nil, errBadMIME
	}
	var f flattener
	if err := f.add(textproto.MIMEHeader(message.Header), message.Body, 0); err != nil {
		return nil, err
	}
	return f.parts, nil
}

func withoutFromLine(text []byte) []byte {
	if bytes.HasPrefix(text, []byte("From ")) {
		_, text, _ = bytes.Cut(text, []byte("\n"))
	}
	return text
}

// A flattener lists the parts of a message, however they are nested.
type flattener struct {
	parts       []part
	headerBytes int
}

func (f *flattener) add(header textproto.MIMEHeader, body io.Reader, depth int) error {
	for name, values := range header {
		for _, value := range values {
			f.headerBytes += len(name) + len(": \n") + len(value)
		}
	}
	if f.headerBytes > mimehead.MaxSize {
		return errLongHeaders
	}
	if len(f.parts) == maxParts {
		return errTooManyParts
	}
	// A missing type is no error, since cloud-init then goes by the body.
	kind, parameters, _ := mime.ParseMediaType(header.Get("Content-Type"))
	if strings.HasPrefix(kind, "multipart/") {
		return f.addAll(multipart.NewReader(body, parameters["boundary"]), depth)
	}
	if strings.EqualFold(header.Get("Content-Transfer-Encoding"), "base64") {
		body = base64.NewDecoder(base64.StdEncoding, body)
	}
	text, err := io.ReadAll(body)
	if err != nil {
		return errBadMIME
	}
	f.parts = append(f.parts, part{header, text})
	return nil
}

func (f *flattener) addAll(reader *multipart.Reader, depth int) error {
	if depth >= maxNesting {
		return errBadMIME
	}
	before := len(f.parts)
	for {
		next, err := reader.NextPart()
		switch {
		case err == io.EOF && len(f.parts) > before: // A wrapped EOF is a message that breaks off.
			return nil
		case errors.Is(err, multipart.ErrMessageTooLarge):
			return errLongHeaders
		case err != nil:
			return errBadMIME
		}
		if err := f.add(next.Header, next, depth+1); err != nil {
			return err
		}
	}
}

// multipartOf joins parts that have their headers already.
func multipartOf(parts [][]byte) []byte {
	boundary := rand.Text()
	pieces := [][]byte{[]byte(`Content-Type: multipart/mixed; boundary="` + boundary + "\"\nMIME-Version: 1.0\n")}
	for _, p := range parts {
		pieces = append(pieces, []byte("--"+boundary), p)
	}
	return bytes.Join(append(pieces, []byte("--"+boundary+"--\n")), []byte("\n"))
}

func encodedPart(header string, body []byte) []byte {
	out := []byte(header + "Content-Transfer-Encoding: base64\n\n")
	for line := range slices.Chunk(body, 57) { // 57 bytes make MIME's line of 76 characters.
		out = base64.StdEncoding.AppendEncode(out, line)
		out = append(out, '\n')
	}
	return out
}
