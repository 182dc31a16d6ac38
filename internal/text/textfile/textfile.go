// Package textfile reads text files the way editors and shells save them: with
// or without a byte order mark, in UTF-8 or UTF-16, with any line ending.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	utf16 "golang.org/x/text/encoding/unicode"

	"github.com/credbroker/credbroker/internal/secret"
)

// KeyLimit is the most that a file of keys, certificates or a token may hold.
const KeyLimit = 1 << 20

// ErrEmpty is the error for a key that is only space.
var ErrEmpty = errors.New("is empty")

// Read returns a file's text as UTF-8 with LF line endings. It refuses a file
// of more than limit bytes. Its errors name the file and never quote it.
func Read(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path) //nolint:gosec // Paths come from the operator.
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return ReadAll(path, f, limit)
}

// ReadAll is Read for what is open already. Its errors call that path.
func ReadAll(path string, r io.Reader, limit int64) ([]byte, error) {
	var raw bytes.Buffer
	tooLarge := func() error {
		return fmt.Errorf("%s is larger than the limit of %d MiB", path, limit>>20)
	}
	if f, ok := r.(*os.File); ok {
		if info, err := f.Stat(); err == nil && info.Size() > limit {
			return nil, tooLarge()
		} else if err == nil {
			raw.Grow(int(info.Size()) + bytes.MinRead)
		}
	}
	if _, err := raw.ReadFrom(io.LimitReader(r, limit+1)); err != nil {
		return nil, err
	}
	if int64(raw.Len()) > limit {
		return nil, tooLarge()
	}
	text, err := decode(raw.Bytes())
	if err != nil {
		return nil, fmt.Errorf("%s %w", path, err)
	}
	return text, nil
}

// ReadKey returns the one key or token that a file holds.
func ReadKey(path string) (secret.Value, error) {
	text, err := Read(path, KeyLimit)
	if err != nil {
		return secret.Value{}, err
	}
	key, err := Key(string(text))
	if err != nil {
		return secret.Value{}, fmt.Errorf("%s %w", path, err)
	}
	return key, nil
}

// DecodeKey is ReadKey for the bytes of a file. Its errors read on from the name of the source.
func DecodeKey(raw []byte) (secret.Value, error) {
	text, err := decode(raw)
	if err != nil {
		return secret.Value{}, err
	}
	return Key(string(text))
}

// Key drops the space around a key or token, and refuses one that is empty or
// holds an invisible character. Its errors read on from the name of the source.
func Key(text string) (secret.Value, error) {
	text = strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' })
	if text == "" {
		return secret.Value{}, ErrEmpty
	}
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return secret.Value{}, errors.New("has a line break or control character inside its value; save the value alone, on one line")
	}
	return secret.New(text), nil
}

func decode(raw []byte) ([]byte, error) {
	if order, ok := utf16Order(raw); ok {
		if len(raw)%2 != 0 {
			return nil, errors.New("is UTF-16 that breaks off in mid-character; save it as UTF-8")
		}
		var err error
		if raw, err = utf16.UTF16(order, utf16.IgnoreBOM).NewDecoder().Bytes(raw); err != nil {
			return nil, errors.New("is not valid UTF-16; save it as UTF-8")
		}
	}
	if bytes.IndexByte(raw, '\r') >= 0 {
		raw = bytes.ReplaceAll(raw, []byte("\r\n"), []byte("\n"))
		raw = bytes.ReplaceAll(raw, []byte("\r"), []byte("\n"))
	}
	// Joining files with cat leaves each one's mark at the start of a line.
	raw = bytes.TrimPrefix(raw, []byte("\ufeff"))
	if joined := []byte("\n\ufeff"); bytes.Contains(raw, joined) {
		raw = bytes.ReplaceAll(raw, joined, []byte("\n"))
	}
	number := 0
	for line := range bytes.Lines(raw) {
		number++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("is not UTF-8 or UTF-16 text (line %d); save it as UTF-8", number)
		}
	}
	return raw, nil
}

// utf16Order recognises UTF-16 by its mark, or by the zero byte that an ASCII
// first character has in it.
func utf16Order(raw []byte) (utf16.Endianness, bool) {
	switch {
	case len(raw) < 2:
		return utf16.BigEndian, false
	case raw[0] == 0xff && raw[1] == 0xfe, raw[0] != 0 && raw[1] == 0:
		return utf16.LittleEndian, true
	default:
		return utf16.BigEndian, raw[0] == 0xfe && raw[1] == 0xff || raw[0] == 0 && raw[1] != 0
	}
}
