package relay

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"html"
	"io"
	"net/url"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/secret"
)

// shortestEncoded keeps the base64 of a very short secret from matching by chance.
const shortestEncoded = 8

// A mask overwrites secrets with as many asterisks, so that lengths hold.
type mask struct {
	forms   [][]byte
	longest int
}

func newMask(secrets []secret.Value) *mask {
	var forms []string
	for _, s := range secrets {
		forms = append(forms, formsOf(s.Reveal())...)
	}
	// The longest go first: overwriting a part of one would hide it from its own search.
	slices.SortFunc(forms, func(a, b string) int { return len(b) - len(a) })
	m := &mask{}
	for i, form := range forms {
		if form != "" && !slices.Contains(forms[:i], form) {
			m.forms, m.longest = append(m.forms, []byte(form)), max(m.longest, len(form))
		}
	}
	return m
}

// formsOf returns the ways in which servers commonly write a value back.
func formsOf(s string) []string {
	quoted, _ := json.Marshal(s) // A string cannot fail.
	plain := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(s)
	forms := []string{
		s, string(quoted[1 : len(quoted)-1]), plain, strings.ReplaceAll(plain, "/", `\/`),
		url.QueryEscape(s), url.PathEscape(s), strings.ReplaceAll(url.QueryEscape(s), "%2F", "/"), html.EscapeString(s),
	}
	// Inside a longer text, a value begins at one of three offsets, and its neighbours change its ends.
	for offset := range min(3, len(s)) {
		whole := []byte(s[offset : offset+(len(s)-offset)/3*3])
		if text := base64.StdEncoding.EncodeToString(whole); len(text) >= shortestEncoded {
			forms = append(forms, text, base64.URLEncoding.EncodeToString(whole))
		}
	}
	return forms
}

// apply changes text in place, and reports whether it did.
func (m *mask) apply(text []byte) (found bool) {
	for _, form := range m.forms {
		for rest := text; ; {
			at := bytes.Index(rest, form)
			if at < 0 {
				break
			}
			for i := range form {
				rest[at+i] = '*'
			}
			found, rest = true, rest[at+len(form):]
		}
	}
	return found
}

// inName is for the names of headers, whose case net/http has changed.
func (m *mask) inName(name string) bool {
	return slices.ContainsFunc(m.forms, func(form []byte) bool {
		return len(name) >= len(form) && strings.Contains(strings.ToLower(name), strings.ToLower(string(form)))
	})
}

// copy passes a body on in parts, of which emit must keep none. It always holds
// back as much as could begin a secret: holding back only what does would confirm
// a guess. If the body breaks off, that end is never passed on.
func (m *mask) copy(buffer []byte, body io.Reader, emit func(part []byte) error) (found bool, err error) {
	keep, held := max(m.longest-1, 0), 0
	if len(buffer) < 2*keep {
		buffer = make([]byte, 2*keep)
	}
	for {
		n, readErr := body.Read(buffer[held:])
		held += n
		found = m.apply(buffer[:held]) || found
		switch {
		case readErr == io.EOF && held == 0:
			return found, nil
		case readErr == io.EOF:
			return found, emit(buffer[:held])
		case readErr != nil:
			return found, readErr
		case held > keep:
			if err := emit(buffer[:held-keep]); err != nil {
				return found, err
			}
			held = copy(buffer, buffer[held-keep:held])
		}
	}
}
