package links_test

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/credbroker/credbroker/internal/agent/relay/links"
)

func rewrite(t *testing.T, body io.Reader, change func(string) string) string {
	t.Helper()
	got, err := io.ReadAll(links.Rewrite(body, change))
	if err != nil {
		t.Fatal(err)
	}
	return string(got)
}

func TestRewrite(t *testing.T) {
	long := strings.Repeat("x", 40_000)
	for text, want := range map[string]string{
		`{"href":"cloud/a"}`:                                        `{"href":"agent/a"}`,
		`{"next" :` + "\n" + ` "cloud\/a"}`:                         `{"next" :` + "\n" + ` "agent/a"}`,
		`{"name":"cloud/a","self":"cloud/b"}`:                       `{"name":"cloud/a","self":"agent/b"}`,
		`{"a":"\\","href":"cloud"}`:                                 `{"a":"\\","href":"agent"}`,
		`{"a":"` + long + `\"","href":"cloud"}`:                     `{"a":"` + long + `\"","href":"agent"}`,
		`{"metadata": {"a": {}, "next": "cloud"}, "next": "cloud"}`: `{"metadata": {"a": {}, "next": "cloud"}, "next": "agent"}`,
		`["href","cloud"]`:                                          "",
		`{"rel":"next","name":"cloud"}`:                             "",
		`{"next":null,"a":"cloud"}`:                                 "",
		`{"next":["cloud"]}`:                                        "",
		`{"data":"{\"href\":\"cloud\"}"}`:                           "",
		`{"href":"cloud` + long + `"}`:                              "",
		`{"href":"other\/a"} {"href":"cloud, cut `:                  "",
	} {
		if want == "" {
			want = text
		}
		for _, body := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
			if got := rewrite(t, body, func(link string) string { return strings.Replace(link, "cloud", "agent", 1) }); got != want {
				t.Errorf("got %.100s, want %.100s", got, want)
			}
		}
	}
}

func FuzzRewrite(f *testing.F) {
	f.Add(`{"href": "a\"b", "next": ["\\"`)
	f.Fuzz(func(t *testing.T, text string) {
		if got := rewrite(t, iotest.HalfReader(strings.NewReader(text)), func(link string) string { return link }); got != text {
			t.Errorf("%q became %q", text, got)
		}
	})
}
