package scan

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o640); err != nil { //nolint:gosec // Fix must keep this mode.
		t.Fatal(err)
	}
}

func contents(t *testing.T, path string) string {
	t.Helper()
	raw, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(raw)
}

func fix(t *testing.T, path string) []Finding {
	t.Helper()
	findings, err := Fix(path)
	if err != nil {
		t.Fatal(err)
	}
	return findings
}

func TestFixKeepsEveryOtherByte(t *testing.T) {
	const (
		from = `contentFrom: {secret: {name: "w-kubeadmconfig", key: "azure.json"}}`
		ref  = `secretKeyRef: {namespace: "kube-system", name: "m-machine", key: "token"}`
	)
	file := header + "  # é\n  files:\n  - path: /azure.json\n    %\n\n    # stays\n    owner: root\n"
	encoded := func(encoding string) string {
		return strings.Replace(kubeadm(encoding, "%"), "content: ", "", 1)
	}
	for name, c := range map[string]struct{ frame, before, after, value string }{
		"literal":     {file, "content: | # why" + strings.TrimSuffix(block(azure, 6)[1:], "\n"), from + " # why", azure},
		"folded":      {file, "content: >-\n      password=a\n      b  ", from, "password=a b  "},
		"quoted":      {file, "content: 'password=a''\n      b' # why", from + " # why", "password=a' b"},
		"base64":      {encoded("base64"), "content: " + b64(azure), from, b64(azure)},
		"gzip":        {encoded("gzip"), "content: !!binary |\n      " + b64(gz(azure)), from, gz(azure)},
		"gzip+base64": {encoded("gzip+base64"), "content: " + b64(gz(azure)), from, b64(gz(azure))},
		"bare":        {machine("hetzner", "%"), "Token: " + marker, "Token: {" + ref + "}", marker},
		"value":       {machine("hetzner", "{é: 1, token: {%}}"), "value: " + marker, ref, marker},
		"JSON": {
			`{"kind":"KubeadmConfigList","items":[{"metadata":{"name":"w"},"spec":{"users":[{%,"name":"a"}]}}]}`,
			`"passwd":"a\"\u00e9"`, `"passwdFrom":{"secret": {"name": "w-secrets", "key": "a-passwd"}}`, `a"é`,
		},
	} {
		for _, saved := range []struct{ name, mark, newline string }{{"LF", "", "\n"}, {"Windows", "\ufeff", "\r\n"}, {"CR", "", "\r"}} {
			t.Run(name+"/"+saved.name, func(t *testing.T) {
				text := func(field string) string {
					return saved.mark + strings.ReplaceAll(strings.Replace(c.frame, "%", field, 1), "\n", saved.newline)
				}
				path := filepath.Join(t.TempDir(), "a.yaml")
				write(t, path, text(c.before))
				findings := fix(t, path)
				if len(findings) != 1 || findings[0].MovedTo == "" {
					t.Fatalf("findings = %+v", findings)
				}
				if again := fix(t, path); len(again) > 0 {
					t.Errorf("a second run finds %+v", again)
				}
				if diff := cmp.Diff(text(c.after), contents(t, path)); diff != "" {
					t.Error(diff)
				}
				if secrets := contents(t, findings[0].MovedTo); !strings.HasSuffix(secrets, ": "+b64(c.value)+"\n") {
					t.Errorf("the Secret has other bytes:\n%s", secrets)
				}
			})
		}
	}
}

func TestFixSaysWhyNot(t *testing.T) {
	for want, text := range map[string]string{
		"cannot refer":       azure,
		"anchor":             header + "  users: [&u {name: a, passwd: x}]",
		"set twice":          machine("hetzner", "{token: a, TOKEN: b}"),
		"both a value":       header + "  users: [{passwd: x, passwdFrom: {}}]",
		"in quotes":          machine("hetzner", "token: 0123"),
		"template variables": kubeadm(`""`, block("user=${USER}\npassword=x", 6)),
		"until it is":        header + "  users: [{name: ${A}, passwd: x}]",
		"no plain name":      "kind: KubeadmConfig\nmetadata: {name: '{{ x }}'}\nspec: {users: [{passwd: x}]}",
		"needs a namespace":  strings.Replace(machine("hetzner", "token: a"), ", namespace: kube-system", "", 1),
		"UTF-16":             "\xff\xfe" + strings.Join(strings.Split(machine("hetzner", "token: a"), ""), "\x00") + "\x00",
		// The parser's columns are off after a pair of surrogates.
		"would change more": `{"a":"\ud83d\ude00","kind":"KubeadmConfig","metadata":{"name":"w"},"spec":{"users":[{"passwd":"x"}]}}`,
	} {
		t.Run(want, func(t *testing.T) {
			dir := t.TempDir()
			path := filepath.Join(dir, "a.yaml")
			write(t, path, text)
			if findings := fix(t, path); len(findings) == 0 || !strings.Contains(findings[0].NotMoved, want) || findings[0].MovedTo != "" {
				t.Errorf("findings = %+v", findings)
			}
			if files, _ := os.ReadDir(dir); len(files) != 1 || contents(t, path) != text {
				t.Errorf("Fix wrote something: %v", files)
			}
		})
	}
}

func TestFixFreezesNoTemplate(t *testing.T) {
	for line, moves := range map[string]bool{
		`{{ required "x" .Values.a }}`: false, "{{- if .Values.proxy }}": false, "{{ tenant }}": false, `"$TENANT_ID"`: false,
		"{{ ds.meta_data.name }}": true, "{{ v1.region }}": true, "$6$SALT$hash": true,
	} {
		path := filepath.Join(t.TempDir(), "a.yaml")
		write(t, path, kubeadm(`""`, block("a="+line+"\npassword=x", 6)))
		if findings := fix(t, path); len(findings) != 1 || (findings[0].MovedTo != "") != moves {
			t.Errorf("%s: %+v", line, findings)
		}
	}
}

func TestALaterFixLosesNoSecret(t *testing.T) {
	dir := t.TempDir()
	path, link := filepath.Join(dir, "real"), filepath.Join(dir, "a.yaml")
	write(t, path, header+"  users:\n  - {name: a, passwd: one}\n  - {name: a, passwd: two}\n")
	if err := os.Symlink(path, link); err != nil {
		t.Fatal(err)
	}
	first := fix(t, link)[0].MovedTo
	write(t, path, contents(t, path)+"  - {name: a, passwd: three}\n")
	second := fix(t, link)[0].MovedTo

	if got := contents(t, first); !strings.Contains(got, "a-passwd: "+b64("one")+"\n  a-passwd-2: "+b64("two")) {
		t.Errorf("the first file has:\n%s", got)
	}
	if got := contents(t, second); !strings.Contains(got, "name: w-kubeadmconfig-2\n") || !strings.Contains(got, b64("three")) {
		t.Errorf("the second file has:\n%s", got)
	}
	for path, want := range map[string]os.FileMode{first: 0o600, second: 0o600, path: 0o640} {
		if info, err := os.Lstat(path); err != nil || info.Mode() != want {
			t.Errorf("%s: %v, %v; want mode %v", path, info, err, want)
		}
	}
}

func TestNoSecretsFileNoChange(t *testing.T) {
	// This name leaves no room for the longer one of the Secrets.
	path, text := filepath.Join(t.TempDir(), strings.Repeat("a", 250)+".yaml"), cases["plain"].text
	write(t, path, text)
	findings, err := Fix(path)
	if err == nil || findings[0].MovedTo != "" || contents(t, path) != text {
		t.Errorf("Fix = %+v, %v, and left:\n%s", findings, err, contents(t, path))
	}
}
