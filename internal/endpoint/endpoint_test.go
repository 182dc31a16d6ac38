package endpoint

import (
	"net/url"
	"os"
	"path"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/credbroker/credbroker/internal/testing/seeded"
)

func cases(tb testing.TB) (rows [][]string) {
	tb.Helper()
	text, err := os.ReadFile("testdata/endpoints.tsv")
	if err != nil {
		tb.Fatal(err)
	}
	for _, line := range strings.Split(strings.TrimSpace(string(text)), "\n")[1:] {
		rows = append(rows, strings.Split(line, "\t"))
	}
	return rows
}

func TestCases(t *testing.T) {
	const entry = "https://a.example/v3"
	rows := append(cases(t), []string{entry, " a.example/v3\r\n", "allow"}, []string{entry, "https://a.example/V3", "deny"},
		[]string{"http://localhost", "https://localhost", "deny"})
	for _, bad := range []string{
		"a.example../v3", "a.example:/v3", "a.example:0443/v3", "a.example:65536", "a.example/v3//x", "a.example/v3;x", "a.example/v3/.",
		"*.example", "\u0430.example", "a.example\t.x", "ftp://a.example", "//a.example", "https:///v3", "https:a.example", "http://0x7f.1",
		"http://127.1", "http://0177.0.0.1", "http://localhost.tenant.example", "https://[::ffff:1.2.3.4]", "https://[fe80::1%25eth0]",
		entry + "/" + strings.Repeat("a", maxLength-len(entry)),
	} {
		rows = append(rows, []string{entry, bad, "invalid"})
	}
	for _, row := range rows {
		paired, err := Parse(row[0])
		if err != nil {
			t.Fatal(err)
		}
		got := "deny"
		if requested, err := Parse(row[1]); err != nil {
			got = "invalid"
		} else if paired.Covers(requested) {
			got = "allow"
		}
		if got != row[2] {
			t.Errorf("%q: got %s", row, got)
		}
	}
}

// checkAccepted holds what Parse accepts against net/url's reading of the same text.
func checkAccepted(t rapid.TB, text string) {
	ours, err := Parse(text)
	if err != nil {
		return
	}
	if again, err := Parse(ours.String()); len(ours.String()) <= maxLength && (err != nil || again != ours) {
		t.Fatalf("%q became %q, and then %q (%v)", text, ours, again, err)
	}
	if text = strings.TrimSpace(text); !strings.Contains(text, "://") {
		text = "https://" + text
	}
	theirs, err := url.Parse(text)
	if err != nil {
		t.Fatalf("net/url refuses %q: %v", text, err)
	}
	host, rest := strings.TrimSuffix(strings.ToLower(theirs.Hostname()), "."), strings.TrimPrefix(ours.String(), ours.Origin())
	switch {
	case theirs.User != nil || theirs.RawQuery != "" || theirs.Fragment != "" || theirs.Opaque != "":
		t.Fatalf("%q has more than an origin and a path", text)
	case !strings.Contains(host, ":") && host != ours.Host():
		t.Fatalf("%q: our host is %q, and theirs %q", text, ours.Host(), host)
	case path.Clean("/"+theirs.Path) != "/"+strings.TrimPrefix(rest, "/"):
		t.Fatalf("%q: our path is %q, and theirs %q", text, rest, theirs.Path)
	case theirs.Scheme != "https" && !IsLoopback(host):
		t.Fatalf("%q is not encrypted", text)
	}
}

func TestAgreesWithNetURL(t *testing.T) {
	pieces := rapid.SampledFrom(strings.Split(`a.example|A|localhost|127.0.0.1|[::1]|.|..|/|/|/v3|:|:443|:5000|@|#|?|\|%2e| |-|0x1`, "|"))
	rapid.Check(t, func(t *rapid.T) {
		scheme := rapid.SampledFrom([]string{"", "https://", "HTTP://"}).Draw(t, "scheme")
		checkAccepted(t, scheme+strings.Join(rapid.SliceOfN(pieces, 1, 5).Draw(t, "pieces"), ""))
	})
}

func TestSpellingDoesNotMatterAndSuffixesDo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		host := rapid.StringMatching(`[a-z]{1,5}(\.[a-z]{1,5}){1,3}`).Draw(t, "host")
		under := rapid.StringMatching(`(/[a-z0-9]{1,4}){0,3}`).Draw(t, "path")
		entry, _ := Parse("https://" + host + under)
		for text, want := range map[string]bool{
			" " + strings.ToUpper(host) + ".:443" + under + "/": true, host + under + "/x": true,
			host + under + "x": false, "x." + host + under: false, host + ".x" + under: false, host + ":444" + under: false,
		} {
			if got, err := Parse(text); err != nil || entry.Covers(got) != want {
				t.Fatalf("%s covers %q: want %v (%v)", entry, text, want, err)
			}
		}
	})
}

func FuzzParse(f *testing.F) {
	for _, row := range cases(f) {
		f.Add(row[1])
	}
	f.Fuzz(func(t *testing.T, text string) { checkAccepted(t, text) })
}
