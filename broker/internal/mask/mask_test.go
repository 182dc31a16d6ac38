package mask

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"html"
	"io"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/credbroker/credbroker/internal/secret"
	_ "github.com/credbroker/credbroker/internal/testing/seeded"
)

const token = "tok/en+with<odd>&chars=0123456789"

// parts returns what Copy emits.
func parts(key string, body io.Reader) (emitted []string, err error) {
	_, err = New(secret.New(key)).Copy(body, func(part []byte) error {
		emitted = append(emitted, string(part))
		return nil
	})
	return emitted, err
}

func masked(key string, body io.Reader) (string, error) {
	emitted, err := parts(key, body)
	return strings.Join(emitted, ""), err
}

func splitAtRandom(t *rapid.T, text string) io.Reader {
	var reads []io.Reader
	for longest := rapid.SampledFrom([]int{1, 7, 100, 5000}).Draw(t, "longest read"); text != ""; {
		n := rapid.IntRange(1, min(longest, len(text))).Draw(t, "read")
		reads, text = append(reads, strings.NewReader(text[:n])), text[n:]
	}
	return io.MultiReader(reads...)
}

// Wherever the reads fall, each form of the secret is masked, and nothing else changes.
func TestMaskAcrossReads(t *testing.T) {
	quoted, _ := json.Marshal(token)
	forms := []string{
		token, string(quoted[1 : len(quoted)-1]), strings.ReplaceAll(token, "/", `\/`), url.QueryEscape(token),
		url.PathEscape(token), strings.ReplaceAll(url.QueryEscape(token), "%2F", "/"), html.EscapeString(token),
	}
	rapid.Check(t, func(t *rapid.T) {
		var text, want strings.Builder
		for range rapid.IntRange(0, 6).Draw(t, "echoes") {
			filler := " " + rapid.StringMatching(`[a-z *]{0,200}`).Draw(t, "filler") + " "
			form := rapid.SampledFrom(forms).Draw(t, "form")
			text.WriteString(form + filler)
			want.WriteString(strings.Repeat("*", len(form)) + filler)
		}
		if got, err := masked(token, splitAtRandom(t, text.String())); err != nil || got != want.String() {
			t.Fatalf("got %q (%v), want %q", got, err, want.String())
		}
	})
}

func TestMaskInsideBase64(t *testing.T) {
	for _, prefix := range []string{"", "x", "xy", "Bearer "} {
		got, _ := masked(token, strings.NewReader(base64.StdEncoding.EncodeToString([]byte(prefix+token+"\n"))))
		if left := len(strings.ReplaceAll(got, "*", "")); left > (len(prefix)+7)*4/3 {
			t.Errorf("after %q: %s", prefix, got)
		}
	}
}

func TestBrokenReplyKeepsHalfASecretBack(t *testing.T) {
	cut := errors.New("cut")
	got, err := masked(token, io.MultiReader(strings.NewReader(strings.Repeat(".", 300)+token[:len(token)-1]), iotest.ErrReader(cut)))
	if !errors.Is(err, cut) || got == "" || strings.Trim(got, ".") != "" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestSpellings(t *testing.T) {
	for key, spellings := range map[string][]string{
		"key+9/z=": {
			`key\u002B9\/z\U003d`, "KEY&#43;9&sol;Z&EQUALS;", "key&#X2B;9&#0000047z&#61", "key%252b9%25252Fz%3d",
			`key\u0026#43;9\\\/z&amp;#x3d;`, "key%26%2343%3B9%5Cu002fz=", "key%2%629/z=", "key&#4294967339;9/z=",
			"key&#" + strings.Repeat("0", 20000) + "43;9/z=", `\x6bey+9/z=`,
		},
		"pass word&":  {"pass+word%26", "pass%20word&amp", "pass&#43;word&AMP;"},
		"100%41\\n+;": {"100%41\\n+;", `100%41\\n\u002b;`, `100%2541\n&#43%3B`},
		"fjord-key":   {"&fjlig;ord-key"},
		"é€😀-key":     {`\u00e9\u20AC\ud83d\uDE00-key`, "&eacute&#128;&#x1f600;-key", "%C3%A9%e2%82%ac%F0%9F%98%80-key", "\xe9&euro;😀-key"},
		"clé-clé":     {"clÃ©-clÃ©", `cl\u00c3\u00a9-cl%E9`},
		"abababc":     {"abababc", "a%62ab&#97;bc"},
	} {
		for _, spelling := range spellings {
			got, err := masked(key, iotest.OneByteReader(strings.NewReader("<"+spelling+">")))
			if want := "<" + strings.Repeat("*", len(spelling)) + ">"; err != nil || got != want {
				t.Errorf("%.60q became %.60q, %v", spelling, got, err)
			}
		}
	}
}

func TestSecretThatRepeatsItself(t *testing.T) {
	for _, key := range []string{strings.Repeat("a", 300) + "b", strings.Repeat("0123456789", 2000) + "b"} {
		got, err := masked(key, strings.NewReader("<"+key[:20]+key+">"))
		if err != nil || !strings.HasSuffix(got, strings.Repeat("*", len(key))+">") || got[0] != '<' {
			t.Errorf("%.60q, %v", got, err)
		}
	}
}

func TestSecretInsideAnother(t *testing.T) {
	long := "before-inner-key-" + strings.Repeat("after", 9)
	for padding := range 200 {
		var got bytes.Buffer
		text := strings.Repeat(".", padding) + long
		_, err := New(secret.New("inner-key"), secret.New(long)).Copy(iotest.OneByteReader(strings.NewReader(text)), func(part []byte) error {
			got.Write(part)
			return nil
		})
		if err != nil || got.String() != text[:padding]+strings.Repeat("*", len(long)) {
			t.Fatalf("%q, %v", got.String(), err)
		}
	}
}

// A caller who can make the API echo a guess must learn nothing from where the parts are cut.
func TestCutsDoNotDependOnTheSecret(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		keys := rapid.SliceOfN(rapid.StringMatching(`[a-zA-Z0-9+/]{24}`), 2, 2).Draw(t, "keys")
		guess := keys[0][:rapid.IntRange(1, 12).Draw(t, "guessed")]
		reads := rapid.SliceOf(rapid.SampledFrom([]string{guess, escapeURL(t, guess), "\n", "%", "&#", strings.Repeat(".", 50)})).Draw(t, "reads")
		var lengths [2][]int
		for i, key := range keys {
			var body []io.Reader
			for _, read := range reads {
				body = append(body, strings.NewReader(read))
			}
			emitted, _ := parts(key, io.MultiReader(body...))
			for _, part := range emitted {
				lengths[i] = append(lengths[i], len(part))
			}
		}
		if !slices.Equal(lengths[0], lengths[1]) {
			t.Fatalf("parts of %v for a right guess, and of %v for a wrong one", lengths[0], lengths[1])
		}
	})
}

var hostile = []string{`\`, "%", "&", "&#", "%25", "&amp;", "%5C", `\u005c`, "&a", "&#x61", "&#48;", "tok/en+with", "t"}

func TestHostileRepliesPassInBoundedParts(t *testing.T) {
	for _, unit := range hostile {
		text := strings.Repeat(unit, 70000/len(unit))
		emitted, err := parts(token, strings.NewReader(text))
		if err != nil || strings.Join(emitted, "") != text || slices.ContainsFunc(emitted, func(part string) bool { return len(part) > PartSize }) {
			t.Errorf("%q: %d parts, %v", unit, len(emitted), err)
		}
	}
}

func TestWhatCannotBeSearchedIsRefused(t *testing.T) {
	for _, padding := range []string{strings.Repeat("0", 1<<20), strings.Repeat("%30", 40000)} {
		text := strings.Replace(token, "+", "&#"+padding+"43;", 1)
		if got, err := masked(token, strings.NewReader(text)); !errors.Is(err, ErrTooComplex) || got != "" {
			t.Errorf("%.20q: %.20q, %v", padding, got, err)
		}
		if got, found := New(secret.New(token)).Mask(text); !found || strings.Trim(got, "*") != "" {
			t.Errorf("%.20q: %.20q", padding, got)
		}
	}
}
