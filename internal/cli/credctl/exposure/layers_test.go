package exposure

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"html"
	"io"
	"math/rand/v2"
	"mime/quotedprintable"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/andybalholm/brotli"
	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"
)

// awkward has a character for each kind of quoting.
const awkward = `Tr0ub"4\n'dor <&>%41+é😀/=x`

func b64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func through[W io.WriteCloser](newWriter func(io.Writer) W) func(string) string {
	return func(text string) string {
		var out bytes.Buffer
		w := newWriter(&out)
		_, _ = io.WriteString(w, text)
		_ = w.Close()
		return out.String()
	}
}

var gzipped, brotlied = through(gzip.NewWriter), through(brotli.NewWriter)

func inJSON(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

func inYAML(value any) string {
	text, _ := yaml.Marshal(value)
	return string(text)
}

func wrapped(text string, width int, separator string) string {
	return string(bytes.Join(slices.Collect(slices.Chunk([]byte(text), width)), []byte(separator)))
}

func noise(seed byte, size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return string(data)
}

func diggerFor(t *testing.T, secrets ...string) *digger {
	t.Helper()
	set := &rootSet{byText: map[string]*needle{}}
	for i, value := range secrets {
		set.addNeedles(&root{name: strconv.Itoa(i)}, value)
	}
	x, err := newIndex(set.needles)
	if err != nil {
		t.Fatal(err)
	}
	return &digger{index: x}
}

func TestEncodings(t *testing.T) {
	ini := func(s string) string {
		return "[Global]\npassword = \"" + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(s) + "\"\n"
	}
	for _, c := range []struct {
		name, encoding string
		encode         func(string) string
	}{
		{"plain", "", func(s string) string { return "a" + s + "b" }},
		{"across chunks", "", func(s string) string { return strings.Repeat(" ", chunkSize-3) + s }},
		{"cloud.conf", "escapes", ini},
		{"cloud.conf in JSON", "escapes > escapes", func(s string) string { return inJSON(ini(s)) }},
		{"JSON in ASCII", "escapes", func(s string) string {
			return strings.NewReplacer("é", `\u00e9`, "😀", `\ud83d\ude00`, "/", `\/`).Replace(inJSON(s))
		}},
		{"YAML", "escapes", func(s string) string { return inYAML(object{"a": s}) }},
		{"single quotes", "YAML quotes", func(s string) string { return strings.ReplaceAll(s, "'", "''") }},
		{"a shell", "shell quotes", func(s string) string { return strings.ReplaceAll(s, "'", `'\''`) }},
		{"a folded line", "folded lines", func(s string) string { return strings.ReplaceAll(s, " ", "\n    ") }},
		{"a query", "percent", url.QueryEscape},
		{"XML", "XML", html.EscapeString},
		{"base64 after a word", "base64", func(s string) string { return "x-" + b64("user:"+s) }},
		{"base64 for URLs", "base64", func(s string) string { return base64.RawURLEncoding.EncodeToString([]byte("???" + s)) }},
		{"base64 twice", "base64 > base64", func(s string) string { return "key: " + b64(b64(s)) }},
		{"gzip after a path", "base64 > gzip", func(s string) string { return "/ab/" + "c/" + b64(gzipped(s)) }},
		{"two gzip streams", "gzip", func(s string) string { return gzipped("first") + gzipped(s) + "\n" }},
		{"user data", "base64 > gzip > escapes", func(s string) string {
			return inJSON("content: |\n  " + wrapped(b64(gzipped(noise(1, 200)+ini(s))), 76, "\r\n  ") + "\nnext: 1")
		}},
		{"a Helm release", "base64 > gzip > base64", func(s string) string {
			return b64(gzipped(inJSON(object{"manifest": "data:\n  token: " + b64(s) + "\n"})))
		}},
		{"a ManagedResource's manifest", "base64 > brotli > base64", func(s string) string {
			return inJSON(object{"data.yaml.br": b64(brotlied(strings.Repeat("a: b\n", 50) + "token: " + b64(s)))})
		}},
		{"a data URL", "data URL > gzip", func(s string) string { return inJSON("data:," + url.PathEscape(gzipped(s+s+s))) }},
		{"MIME", "quoted-printable", func(s string) string {
			return "Content-Transfer-Encoding: quoted-printable\n\n" + through(quotedprintable.NewWriter)(strings.Repeat("x", 70)+s)
		}},
		{"UTF-16", "UTF-16", func(s string) string {
			text, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s)
			return text
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			found := diggerFor(t, awkward).examine("", c.encode(awkward))
			if len(found.hits) != 1 || found.hits[0].encoding != c.encoding || found.problem != "" {
				t.Errorf("got %+v, want one hit in %q", found, c.encoding)
			}
			if found := diggerFor(t, awkward).examine("", c.encode(awkward[:len(awkward)-1]+"y")); found.hits != nil {
				t.Errorf("another secret is taken for the root: %+v", found)
			}
		})
	}
}

func TestEncodingsInAnyOrder(t *testing.T) {
	encoders := []func(string) string{
		b64,
		func(s string) string { return b64(gzipped(s)) },
		func(s string) string { return inJSON(object{"value": s}) },
		func(s string) string { return inYAML(object{"content": "#!/bin/sh\n" + s + "\n"}) },
		func(s string) string { return "content: |\n  " + wrapped(b64(s), 64, "\n  ") + "\nnext: 1\n" },
		func(s string) string { return "data:," + url.PathEscape(s) },
	}
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // The test is seeded.
	for range 500 {
		text, order := "key = "+awkward, []int{}
		for range 1 + random.IntN(4) {
			order = append(order, random.IntN(len(encoders)))
			text = encoders[order[len(order)-1]](text)
		}
		if found := diggerFor(t, awkward).examine("", text); len(found.hits) != 1 || found.problem != "" {
			t.Fatalf("encoders %v: got %+v", order, found)
		}
	}
}

func TestEachOfManyRootsIsFound(t *testing.T) {
	var secrets []string
	for i := range 2000 {
		secrets = append(secrets, fmt.Sprintf("same-start-%04d-same-end", i))
	}
	if found := diggerFor(t, secrets...).examine("", strings.Join(secrets, "")); len(found.hits) != len(secrets) {
		t.Errorf("found %d of %d", len(found.hits), len(secrets))
	}
}

func TestWeakSecrets(t *testing.T) {
	for _, c := range []struct {
		key, text string
		want      bool
	}{
		{"password", "admin\n", true},
		{"config", "user = admin\npassword = \"admin\"\n", true},
		{"config", `{"name":"OS_PASSWORD","value":"admin"}`, true},
		{"config", "run --password admin", true},
		{"config", "https://root:admin@host", true},
		{"config", "password: " + b64("admin"), true},
		{"username", "admin", false},
		{"password", "administrator", false},
		{"config", "user = admin\npassword = admin-2\nrole: cluster-admin", false},
	} {
		if found := diggerFor(t, "admin").examine(c.key, c.text); (found.hits != nil) != c.want {
			t.Errorf("%s: %q: got %+v", c.key, c.text, found)
		}
	}
}

func TestPrivateKeyInAnotherFile(t *testing.T) {
	der := noise(2, 1200)
	d := diggerFor(t, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte(der)})))
	other := "-----BEGIN PRIVATE KEY-----\r\n" + wrapped(b64(der), 76, "\r\n") + "\r\n-----END PRIVATE KEY-----"
	if found := d.examine("", b64(inJSON(other))); len(found.hits) != 1 || found.hits[0].encoding != "base64 > PEM" {
		t.Errorf("got %+v", found)
	}
}

func TestWhatCannotBeOpenedIsAProblem(t *testing.T) {
	deep := "some text or other"
	for range maxLayers + 1 {
		deep = gzipped(deep)
	}
	for want, text := range map[string]string{
		"when decompressed": b64(strings.Repeat(gzipped(strings.Repeat(" ", 1<<20)), 2)),
		"damaged":           b64(gzipped(noise(3, 100))[:50]),
		"nested deeper":     deep,
		"quoted more":       "%" + strings.Repeat("25", maxQuotings+2),
		"holds zip":         b64("PK\x03\x04" + noise(4, 40)),
		"holds bzip2":       b64("BZh11AY&SY" + noise(4, 40)),
	} {
		d := diggerFor(t, awkward)
		d.inflated = maxInflated - 1<<20 // The object's other values have had the rest.
		if found := d.examine("", text); !strings.Contains(found.problem, want) {
			t.Errorf("got %q, want %q", found.problem, want)
		}
	}
	d := diggerFor(t, awkward)
	d.inflated = maxInflated - 100
	if found := d.examineBrotli("a.br", brotlied(strings.Repeat(" ", 1000))); !strings.Contains(found.problem, "when decompressed") {
		t.Errorf("got %q", found.problem)
	}
	d.examined = maxExamined
	if found := d.examine("", "text"); !strings.Contains(found.problem, "in all its layers") {
		t.Errorf("got %q", found.problem)
	}
}
