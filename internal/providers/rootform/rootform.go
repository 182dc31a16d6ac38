// Package rootform knows the forms in which platforms keep a root in a Secret: as separate keys, or as a whole
// file under one key. It reads them, tells them apart, and writes a placeholder into them.
//
// Every form is read as a list of settings, each a name and a value. A provider's vocabulary says what a name
// means, wherever it stands. Providers are named as in package providers. No error holds a value.
package rootform

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/text/printable"
	"github.com/credbroker/credbroker/internal/text/textfile"
)

// Whole files are parsed at every read of their Secret, so one has a limit, and so have all of them together.
const (
	fileLimit  = 64 << 10
	filesLimit = 2 * fileLimit
)

var errManyFiles = fmt.Errorf(
	"takes the Secret's files past their limit of %d KiB in all; remove those that are not used", filesLimit>>10)

// Data is a Secret's data, decoded.
type Data = map[string][]byte

// A setting is a key of a Secret, or a name and a value in a file under such a key.
type setting struct {
	key    string
	format *format // nil if the key itself is the setting
	entry  string  // the cloud or profile that it belongs to, or "" for all
	name   string
	value  string
	line   int
	term   *term // nil if the vocabulary lacks the name
	// err says why the value is no use. It reads on from the setting's name.
	err error
	// isAuth says that the setting bears on the login even if its name is unknown.
	isAuth bool
	// isSuperseded says that the file's own reader takes a later line instead.
	isSuperseded bool
	// locate finds the setting in its file's text. It is nil, or fails, if the value cannot be replaced there.
	locate func() (place, bool)
}

// String names the setting for a message.
func (s *setting) String() string {
	if s.format == nil {
		return "the key " + s.key
	}
	name := s.name
	if s.term == nil && !plainName.MatchString(name) { // A slip can make a value part of a name.
		name = "a setting"
	}
	return fmt.Sprintf("%s in line %d of the key %s (%s)", name, s.line, s.key, s.format.title)
}

func (s *setting) isSet() bool { return s.value != "" || s.err != nil }

// A format is a kind of file.
type format struct {
	title string
	// entryNoun is the format's word for one of several logins in a file.
	entryNoun string
	// parse gets UTF-8 with LF line endings. Its errors read on from the file's name.
	parse func(text []byte) ([]*setting, error)
}

// contents are what a Secret's data holds for one provider.
type contents struct {
	settings []*setting
	// files has the format of each key that was read as a file, and broken has why any of those could not be.
	files  map[string]*format
	broken map[string]error
	// empty has the keys of files with nothing in them.
	empty []string
}

// Wants reports whether a key can bear on a provider's root. Other keys need not be read.
func Wants(provider, key string) bool {
	v := vocabularyOf(provider)
	return !strings.HasPrefix(key, ".") && (v.fileUnder(key) != nil || v.termOf(key, false) != nil)
}

// Conditions lists the names that [Root.Check] judges, such as AUTH_URL, for a source that cannot list its keys.
// It leaves out those of secrets, which could belong to another root.
func Conditions(provider string) []string {
	var names []string
	for _, t := range vocabularyOf(provider).terms {
		if t.field == "" && !t.isSecret && !t.onlyInFiles {
			names = append(names, t.names[0])
		}
	}
	return names
}

// scan lists all settings, in the order of their keys and lines.
func (v *vocabulary) scan(data Data) contents {
	c := contents{files: map[string]*format{}, broken: map[string]error{}}
	var doubtful []string
	parsed := 0
	for _, key := range slices.Sorted(maps.Keys(data)) {
		if !Wants(v.provider, key) {
			continue
		}
		file := v.fileUnder(key)
		if file == nil {
			c.settings = append(c.settings, v.keySetting(key, data[key]))
			continue
		}
		if len(data[key]) <= fileLimit { // A larger one is refused unread.
			parsed += len(data[key])
		}
		settings, err := []*setting(nil), errManyFiles
		if parsed <= filesLimit {
			settings, err = v.fileSettings(key, file.format, data[key])
		}
		isKnown := slices.ContainsFunc(settings, func(s *setting) bool { return s.term != nil })
		if errors.Is(err, textfile.ErrEmpty) {
			c.empty = append(c.empty, key)
			continue
		}
		if file.isGeneric && err == nil && !isKnown {
			continue
		}
		c.files[key] = file.format
		c.settings = append(c.settings, settings...)
		if err != nil {
			c.broken[key] = fmt.Errorf("the key %s, read as %s, %w", key, file.format.title, err)
		}
		if err != nil && file.isGeneric {
			doubtful = append(doubtful, key)
		}
	}
	// Beside another login, a key such as config that is not in the format is something else.
	isLogin := func(s *setting) bool { return v.holdsSecret(s) || s.term != nil && s.term.isRefused() && s.isSet() }
	if slices.ContainsFunc(c.settings, isLogin) {
		for _, key := range doubtful {
			delete(c.files, key)
			delete(c.broken, key)
		}
	}
	return c
}

func (v *vocabulary) keySetting(key string, raw []byte) *setting {
	s := &setting{key: key, name: key, term: v.termOf(key, false)}
	value, err := parseValue(raw, s.term.isDocument)
	s.value = value.Reveal()
	if !errors.Is(err, textfile.ErrEmpty) {
		s.err = err
	}
	return s
}

func (v *vocabulary) fileSettings(key string, f *format, raw []byte) ([]*setting, error) {
	text, err := textOf(raw)
	if err != nil {
		return nil, err
	}
	settings, err := f.parse(text)
	if err != nil {
		return nil, err
	}
	for _, s := range settings {
		s.key, s.format, s.term = key, f, v.termOf(s.name, true)
		isDocument := s.term != nil && s.term.isDocument
		if strings.TrimSpace(s.value) == "" {
			s.value = ""
		} else if !isDocument && !printable.Is(s.value) {
			s.err = errors.New("has a line break or an invisible character in its value; write the value alone, on one line")
		}
	}
	return settings, nil
}

// textOf returns a file as UTF-8 with LF line endings. Its errors read on from the file's name.
func textOf(raw []byte) ([]byte, error) {
	if len(raw) > fileLimit {
		return nil, fmt.Errorf("is larger than the limit of %d KiB", fileLimit>>10)
	}
	text, err := textfile.Decode(raw)
	if err == nil && len(bytes.TrimSpace(text)) == 0 {
		return nil, textfile.ErrEmpty
	}
	return text, err
}

// ParseValue returns one field's value in the bytes of a key or a variable. Its errors read on from the name of that.
// A certificate or a key file may have many lines. If it is binary, it is returned in base64.
func ParseValue(provider, field string, raw []byte) (secret.Value, error) {
	t := vocabularyOf(provider).termOf(field, false)
	return parseValue(raw, t != nil && t.isDocument)
}

func parseValue(raw []byte, isDocument bool) (secret.Value, error) {
	if !isDocument {
		return textfile.DecodeKey(raw)
	}
	text, err := textfile.Decode(raw)
	if err != nil {
		return secret.New(base64.StdEncoding.EncodeToString(raw)), nil //nolint:nilerr // It is binary, such as PKCS#12.
	}
	text = bytes.TrimSpace(text)
	if len(text) == 0 {
		return secret.Value{}, textfile.ErrEmpty
	}
	return secret.New(string(text)), nil
}

// Decoded returns the bytes of a certificate or a key file, whether or not the value has them in base64.
func Decoded(value secret.Value) []byte {
	if raw, err := base64.StdEncoding.DecodeString(value.Reveal()); err == nil {
		return bytes.TrimPrefix(raw, []byte("\ufeff"))
	}
	return []byte(value.Reveal())
}
