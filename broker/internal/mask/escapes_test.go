package mask

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html"
	"net/url"
	"strings"
	"testing"
	"unicode/utf16"

	"pgregory.net/rapid"
)

// A codec escapes random characters in random ways that its stock decoder undoes.
type codec struct {
	name   string
	escape func(*rapid.T, string) string
	decode func(string) string
}

var codecs = []codec{
	{"JSON", escapeJSON, func(text string) string {
		_ = json.Unmarshal([]byte(`"`+text+`"`), &text) // What is not JSON stays as it is.
		return text
	}},
	{"HTML", escapeHTML, html.UnescapeString},
	{"URL", escapeURL, func(text string) string {
		if decoded, err := url.QueryUnescape(text); err == nil {
			return decoded
		}
		return text
	}},
}

// escapeSome escapes the characters that need it, and a random share of the others.
func escapeSome(t *rapid.T, text, needed string, ways func(c rune, rest string) []string) string {
	var out strings.Builder
	oneIn := rapid.SampledFrom([]int{1, 3, 12, 1000}).Draw(t, "one in")
	for i, c := range text {
		if strings.ContainsRune(needed, c) || rapid.IntRange(1, oneIn).Draw(t, "escape") == oneIn {
			out.WriteString(rapid.SampledFrom(ways(c, text[i+len(string(c)):])).Draw(t, "way"))
		} else {
			out.WriteRune(c)
		}
	}
	return out.String()
}

func escapeJSON(t *rapid.T, text string) string {
	return escapeSome(t, text, "\"\\\t", func(c rune, _ string) []string {
		var lower, upper string
		for _, unit := range utf16.Encode([]rune{c}) {
			lower, upper = lower+fmt.Sprintf(`\u%04x`, unit), upper+fmt.Sprintf(`\u%04X`, unit)
		}
		if short, ok := map[rune]string{'"': `\"`, '\\': `\\`, '/': `\/`, '\t': `\t`}[c]; ok {
			return []string{short, lower, upper}
		}
		return []string{lower, upper}
	})
}

var names = map[rune]string{'&': "&amp;", '+': "&plus;", '/': "&sol;", '=': "&equals;", '%': "&percnt;", '\\': "&bsol;", '#': "&num;", ';': "&semi;", 'é': "&eacute;"}

func escapeHTML(t *rapid.T, text string) string {
	return escapeSome(t, text, "&", func(c rune, rest string) []string {
		ways := []string{fmt.Sprintf("&#%d;", c), fmt.Sprintf("&#x%x;", c), fmt.Sprintf("&#X%06X;", c), fmt.Sprintf("&#%08d;", c)}
		if name, ok := names[c]; ok {
			ways = append(ways, name)
		}
		if rest != "" && !strings.ContainsAny(rest[:1], "0123456789abcdefABCDEF;") {
			ways = append(ways, fmt.Sprintf("&#%03d", c), fmt.Sprintf("&#x%02x", c))
		}
		return ways
	})
}

func escapeURL(t *rapid.T, text string) string {
	return escapeSome(t, text, "%+", func(c rune, _ string) []string {
		var lower, upper string
		for _, b := range []byte(string(c)) {
			lower, upper = lower+fmt.Sprintf("%%%02x", b), upper+fmt.Sprintf("%%%02X", b)
		}
		return []string{lower, upper, url.QueryEscape(string(c))}
	})
}

// recovers reports whether stock decoders, in any order, get a value out of a text.
func recovers(text, value string, layers int) bool {
	if strings.Contains(text, value) {
		return true
	}
	for _, c := range codecs {
		if layers > 0 && recovers(c.decode(text), value, layers-1) {
			return true
		}
	}
	return false
}

func TestNoStockDecoderGetsTheSecretBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		key := rapid.OneOf(
			rapid.StringMatching(`[a-zA-Z0-9+/=_-]{8,40}`),
			rapid.StringMatching(`[ -~]{8,24}`),
			rapid.StringMatching(`[a-c0-4%&#;\\u "\té€😀+]{8,24}`),
		).Filter(func(key string) bool { return strings.Trim(key, "*") != "" }).Draw(t, "secret")
		echo := key
		if rapid.IntRange(0, 4).Draw(t, "in base64") == 4 {
			echo = base64.StdEncoding.EncodeToString([]byte(key[:len(key)/3*3]))
		}
		filler := rapid.StringMatching(`[a-c0-9%&#;\\u ]{0,6}\.{0,70}[%&#\\]{0,2}`)
		text := filler.Draw(t, "before") + echo + filler.Draw(t, "after")
		for range rapid.IntRange(0, 3).Draw(t, "layers") {
			text = codecs[rapid.IntRange(0, 2).Draw(t, "codec")].escape(t, text)
		}
		if !recovers(text, echo, 3) {
			t.Fatalf("the test's own escapes cannot be undone: %q", text)
		}
		got, err := masked(key, splitAtRandom(t, text))
		if err != nil || len(got) != len(text) || recovers(got, echo, 3) {
			t.Fatalf("%v: %q became %q", err, text, got)
		}
	})
}
