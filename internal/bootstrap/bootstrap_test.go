package bootstrap

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coreos/ignition/v2/config/v3_0"
	"github.com/coreos/ignition/v2/config/v3_1"
	"github.com/coreos/ignition/v2/config/v3_2"
	"github.com/coreos/ignition/v2/config/v3_3"
	"github.com/coreos/ignition/v2/config/v3_4"
	"github.com/coreos/ignition/v2/config/v3_5"
	"github.com/coreos/ignition/v2/config/v3_6"
	"github.com/coreos/vcontext/report"
	"go.yaml.in/yaml/v3"

	"github.com/credbroker/credbroker/internal/secret"
)

// awkward would break out of YAML, a template or a script, if it could.
const awkward = `/etc/a b/'"$(touch x)` + "`touch x`" + `{{ 1 }}: #\é`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func files(owner string) []File {
	f := must(NewFile(awkward, owner, "640"))
	f.Content = secret.New("\x00\xff\r\n")
	return []File{f}
}

func packed(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	must(w.Write([]byte(text)))
	must(0, w.Close())
	return out.String()
}

func verdictOf[C any](parse func([]byte) (C, report.Report, error)) func([]byte) string {
	return func(text []byte) string {
		if _, r, err := parse(text); err != nil || len(r.Entries) > 0 { // An unknown key is only a warning.
			return fmt.Sprint(err, r)
		}
		return ""
	}
}

func TestIgnitionAcceptsEveryStub(t *testing.T) {
	parsers := map[string]func([]byte) string{
		"3.0.0": verdictOf(v3_0.Parse), "3.1.0": verdictOf(v3_1.Parse), "3.2.0": verdictOf(v3_2.Parse),
		"3.3.0": verdictOf(v3_3.Parse), "3.4.0": verdictOf(v3_4.Parse), "3.5.0": verdictOf(v3_5.Parse),
		"3.6.0": verdictOf(v3_6.Parse),
	}
	for _, version := range ignitionVersions {
		d := must(Parse(fmt.Appendf(nil, `{"ignition": {"version": %q}, "Storage": {"Files": [{"filesystem": "root", "path": "/a"}]}}`, version)))
		content := must(d.With(files("core:500")))
		stub := d.Stub(Source{URL: "https://boot.test/boot", Ticket: secret.New("TICKET"), CA: []byte("CA")}, content)
		if inURL := version == "2.3.0" || version == "3.0.0"; bytes.Contains(stub, []byte("boot/TICKET")) != inURL || bytes.Contains(stub, []byte("Bearer TICKET")) == inURL {
			t.Errorf("%s", stub)
		}
		if parse := parsers[version]; parse != nil {
			if problem := parse(stub) + parse(bytes.Replace(content, []byte(`"filesystem":"root",`), nil, 1)); problem != "" {
				t.Errorf("%s: %s", version, problem)
			}
		}
		var got struct {
			Storage struct{ Files []struct{ Path string } }
		}
		if err := json.Unmarshal(content, &got); err != nil || fmt.Sprint(got.Storage.Files) != "[{/a} {"+awkward+"}]" {
			t.Errorf("%s", content)
		}
	}
}

func TestFilesJoinACloudConfig(t *testing.T) {
	for _, text := range []string{
		"#cloud-config\nwrite_files:\n- {path: /a, permissions: '0644'}\nruncmd: [a]\n",
		"\ufeff#cloud-config\r\n# A note.\r\nfiles: &f [{path: /a}]\r\nwrite_files: *f\r\nruncmd: [a]",
		packed("\n#cloud-config\n---\n<<: {write_files: [{path: /a}]}\nruncmd: [a]\n---\n"),
	} {
		content := must(must(Parse([]byte(text))).With(files("")))
		var got struct {
			Files  []struct{ Path, Permissions, Content string } `yaml:"write_files"`
			Runcmd []string
		}
		err := yaml.Unmarshal(content, &got)
		if err != nil || !bytes.HasPrefix(content, []byte("#cloud-config\n")) || len(got.Files) != 2 || len(got.Runcmd) != 1 ||
			fmt.Sprint(got.Files[1]) != "{"+awkward+" 0640 AP8NCg==}" {
			t.Errorf("%q gave %v:\n%s", text, err, content)
		}
	}
}

func TestAddingFilesChangesNothingElse(t *testing.T) {
	for _, text := range []string{"#cloud-config\nruncmd:\n- >-\n  curl a \\\n    -o b\n", "#cloud-config\na: {sudo: }\nb: [12:30]\n"} {
		if parts := must(partsOf(must(must(Parse([]byte(text))).With(files(""))))); len(parts) != 2 || string(parts[0].body) != text {
			t.Errorf("%q became %q", text, parts)
		}
	}
	for text, want := range map[string]string{
		"## template: jinja\n#cloud-config\nwrite_files:\n- path: '/a'\n":                                  "already has a file",
		`{"ignition": {"version": "2.3.0"}, "storage": {"files": [{"filesystem": "root", "path": "/a"}]}}`: "already has a file",
		`{"ignition": {"version": "3.0.0", "config": {"replace": {"source": "https://a.test"}}}}`:          "replaces itself",
		"#cloud-config\n": "only by name",
	} {
		if _, err := must(Parse([]byte(text))).With([]File{must(NewFile("/a", "1000:0", ""))}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestOnlyAWrittenFileClashes(t *testing.T) {
	const pod = "write_files:\n- content: |\n    hostPath:\n\n      path: /a\n  path: /pod.yaml\n"
	for _, start := range []string{"#cloud-config\n", "## template: jinja\n#cloud-config\n{% if x %}\n"} {
		for path, clashes := range map[string]bool{"/a": false, "/pod.yaml": true} {
			if _, err := must(Parse([]byte(start + pod))).With([]File{must(NewFile(path, "", ""))}); (err != nil) != clashes {
				t.Errorf("%s after %q: %v", path, start, err)
			}
		}
	}
}

func TestScriptKeepsItsCarriageReturns(t *testing.T) {
	for text, want := range map[string]string{"#!/bin/sh\ntr -d '\r'\n": "#!/bin/sh\ntr -d '\r'\n", "#!/bin/sh\r\ntrue\r\n": "#!/bin/sh\ntrue\n"} {
		if got := must(must(Parse([]byte(text))).With(nil)); string(got) != want {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestInstallerWritesAwkwardPaths(t *testing.T) {
	installer := must(must(Parse([]byte("#!/bin/sh\necho hello\n"))).Installer(files("")))
	dir := t.TempDir()
	sh := exec.CommandContext(t.Context(), "sh", "-eu")
	sh.Dir, sh.Env = dir, []string{"root=" + dir, "PATH=" + os.Getenv("PATH")}
	sh.Stdin = must(gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(installer))))
	if out, err := sh.CombinedOutput(); err != nil {
		t.Fatal(err, string(out))
	}
	path := filepath.Join(dir, awkward)
	if string(must(os.ReadFile(path))) != "\x00\xff\r\n" || must(os.Stat(path)).Mode() != 0o640 || len(must(os.ReadDir(dir))) != 2 {
		t.Error(must(os.ReadDir(dir)))
	}
}

var badData = map[string]string{
	"":                                   "neither Ignition",
	"variant: fcos\n":                    "neither Ignition",
	"#cloud-config\na: [":                "not valid YAML",
	"#cloud-config\n- a":                 "one YAML document",
	"#cloud-config\n\xff":                "not UTF-8",
	"\x1f\x8bcut":                        "damaged",
	`{"ignition": {"version": "2.2.0"}}`: "unsupported config version",

	`{"ignition": {"version": "3.7.0"}}`:              "3.5.0, 3.6.0",
	`{"ignition": {"version": "3.6.0-experimental"}}`: "stops reading an experimental version",
	`{"ignition": {"version": "3.7.0-experimental"}}`: "stops reading an experimental version",

	`{"ignition": {"version": "3.6.0"}, "storage": {"files": [{"path": "a"}]}}`: "path not absolute",

	"{\n\"ignition\": ,}": "line 2",
	`{"ignition": {"version": "3.2.0"}, "storage": {"files": [{"path": "a"}]}}`:   "$.storage.files.0.path, line 1 col 67: path not absolute",
	`{"ignition": {"version": "2.3.0"}, "storage": {"files": [{"path": "/a"}]}}`:  "no filesystem",
	`{"ignition": {"version": "2.3.0"}, "storage": {"files": {}}}`:                "wrong type",
	"Content-Type: multipart/mixed; boundary=b\n\n--b\n\n#cloud-config\nruncmd: ": "not a whole message",
}

func TestBadData(t *testing.T) {
	check := func(text, want string) {
		if _, err := Parse([]byte(text)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.80q: got %v, want %s", text, err, want)
		}
	}
	for text, want := range badData {
		check(text, want)
	}
	check(packed("#!"+strings.Repeat(" ", MaxData-2)), "<nil>")
	check(packed("#!"+strings.Repeat(" ", 8*MaxData)), "limit of 1 MiB")
	for n, want := range map[int]string{maxPaths - 1: "<nil>", maxPaths: "limit of 2000"} {
		var links string
		for i := range n {
			links += fmt.Sprintf(`, {"path": "/l%d", "target": "/"}`, i)
		}
		check(`{"ignition": {"version": "3.4.0"}, "storage": {"files": [{"path": "/a"}], "links": [`+links[1:]+`]}}`, want)
	}
	for _, f := range [][3]string{{"a"}, {"/a/../b"}, {"/a\nb"}, {"/a/"}, {"/a", "root;id"}, {"/a", "-R"}, {"/a", "", "4755"}, {"/a", "", "rw"}} {
		if _, err := NewFile(f[0], f[1], f[2]); err == nil {
			t.Errorf("%q is accepted", f)
		}
	}
}

// What has been accepted is still accepted with files in it.
func FuzzParse(f *testing.F) {
	for text := range badData {
		f.Add(text)
	}
	f.Add("## template: jinja\n#cloud-config\na: {{ b }}\n")
	f.Add("#cloud-config\nwrite_files: &a [{path: /a}]\nb: *a\n")
	f.Add(`{"ignition": {"version": "3.4.0"}, "storage": {"files": [{"path": "/a", "contents": {"source": "data:,a"}}]}}`)
	f.Fuzz(func(t *testing.T, text string) {
		d, err := Parse([]byte(text))
		if err != nil {
			return
		}
		_, _ = d.Installer(nil) // It may refuse, but not panic.
		if content, err := d.With(files("core")); err == nil && !mimeStart.Match(d.text) {
			if _, err := Parse(content); err != nil {
				t.Errorf("%q became %q: %v", text, content, err)
			}
		}
	})
}
