package endpoint_test

import (
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/endpoint"
)

var targets = map[string]string{
	"https://API.example:443":                "https://api.example",
	"https://api.example/":                   "https://api.example/",
	"https://api.example/v1/a/?b=c/../d;e":   "https://api.example/v1/a/?b=c/../d;e",
	"https://api.example/v1/%73ervers/a%20b": "https://api.example/v1/servers/a%20b",
	"https://api.example/keys/3b:16@x":       "https://api.example/keys/3b:16@x",
	"https://api.example/v1/../admin":        "",
	"https://api.example/v1/%2e%2E/admin":    "",
	"https://api.example/v1/..%20/admin":     "",
	"https://api.example/v1/a%2Fb":           "",
	"https://api.example/v1/a%252Fb":         "",
	"https://api.example/v1/a%5cb":           "",
	"https://api.example/v1/a;x=1":           "",
	"https://api.example/v1/%c0%ae%c0%ae":    "",
	"https://api.example/v1/a%00":            "",
	"https://api.example/v1/a%":              "",
	"https://api.example//v1":                "",
	"https://api.example//":                  "",
	"https://api.example/v1#a":               "",
	"https://api.example/v1?a b":             "",
	"https://user@api.example/v1":            "",
	"https://api.example\\@other.example/v1": "",
	"http://api.example/v1":                  "",
	"api.example/v1":                         "",
}

func TestParseTarget(t *testing.T) {
	for text, want := range targets {
		if got, err := endpoint.ParseTarget(text); (err != nil) != (want == "") || got.String() != want {
			t.Errorf("%s: got %q (%v), want %q", text, got, err, want)
		}
	}
}

// What is sent reads back as what was checked, also to another parser.
func FuzzParseTarget(f *testing.F) {
	for text := range targets {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		target, err := endpoint.ParseTarget(text)
		if err != nil {
			return
		}
		sent, err := url.Parse(target.String())
		if err != nil || sent.Scheme+"://"+sent.Host != target.Endpoint.Origin() ||
			!slices.Equal(strings.FieldsFunc(path.Clean("/"+sent.Path), func(r rune) bool { return r == '/' }), target.Segments) ||
			!strings.HasPrefix(sent.Path+"/", target.Endpoint.Path()+"/") {
			t.Errorf("%q is sent as %v (%v), and checked as %s %q", text, sent, err, target.Endpoint, target.Segments)
		}
	})
}
