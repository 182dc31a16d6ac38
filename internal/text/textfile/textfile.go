// Package textfile reads text files the way editors and shells save them: in UTF-8 with or without
// a byte order mark, or in UTF-16 with one, and with any line ending.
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

	xunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/credbroker/credbroker/internal/secret"
)

// KeyLimit is the most that a file of keys, certificates or a token may hold.
const KeyLimit = 1 << 20

// ErrEmpty is the error for a key that is empty or only white space.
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

// ReadAll is Read for a reader. Its errors use path as the name of what was read.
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
	text, err := Decode(raw.Bytes())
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

// DecodeKey is ReadKey for the bytes of a file. Put the name of the source before its errors.
func DecodeKey(raw []byte) (secret.Value, error) {
	text, err := Decode(raw)
	if err != nil {
		return secret.Value{}, err
	}
	return Key(string(text))
}

// Key drops the space around a key or token, and refuses one that is empty or
// holds an invisible character. Put the name of the source before its errors.
func Key(text string) (secret.Value, error) {
	text = strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' })
	if text == "" {
		return secret.Value{}, ErrEmpty
	}
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return secret.Value{}, errors.New("has a line break or control character inside its value; " +
			"save the value alone, on one line")
	}
	return secret.New(text), nil
}

// Decode returns a file's bytes as UTF-8 with LF line endings. Only a byte order mark selects UTF-16.
// Put the name of the source before its errors.
func Decode(raw []byte) ([]byte, error) {
	// Nop passes UTF-8 through as it is. A UTF-8 decoder would replace invalid bytes in silence.
	text, _, err := transform.Bytes(xunicode.BOMOverride(transform.Nop), raw)
	if err != nil {
		return nil, errors.New("is not valid UTF-16; save it as UTF-8")
	}
	text = normalize(text)
	if err := checkText(text); err != nil {
		return nil, err
	}
	// The text is valid by now, so bytes that are not UTF-8 were UTF-16. Its decoder replaces half a character.
	if len(raw)%2 != 0 && !utf8.Valid(raw) {
		return nil, errors.New("is UTF-16 that breaks off in mid-character; save it as UTF-8")
	}
	return text, nil
}

// normalize ends every line with LF, and drops the byte order marks at the starts of lines.
// Joining files with cat leaves them there.
func normalize(text []byte) []byte {
	if bytes.IndexByte(text, '\r') >= 0 {
		text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	if joined := []byte("\n\ufeff"); bytes.Contains(text, joined) {
		text = bytes.ReplaceAll(text, joined, []byte("\n"))
	}
	return text
}

// checkText refuses zero bytes and invalid UTF-8, and names the first line that has either.
func checkText(text []byte) error {
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if bytes.IndexByte(line, 0) >= 0 {
			return fmt.Errorf("has a zero byte (line %d), so it is binary, or UTF-16 without a byte order mark; "+
				"save it as UTF-8", number)
		}
		if !utf8.Valid(line) {
			return fmt.Errorf("is not UTF-8 or UTF-16 text (line %d); save it as UTF-8", number)
		}
	}
	return nil
}
