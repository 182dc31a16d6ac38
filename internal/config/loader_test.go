package config

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
)

const sample = `apiVersion: credbroker.io/v1
kind: Issuer
metadata: {name: platform}
spec:
  jwt: {issuer: "https://platform.test", audience: credbroker}
---
apiVersion: credbroker.io/v1
kind: Credential
metadata: {name: acme}
spec:
  from:
    envRef: {name: MACHINE_ACME}
  callers:
    - issuer: platform
      subject: system:serviceaccount:acme:mc
  endpoints:
    - https://ec2.eu-central-1.amazonaws.com
  aws:
    roleARN: arn:aws:iam::111122223333:role/machines
    externalID: 0123
`

func load(tb testing.TB, text string) (*Set, error) {
	tb.Helper()
	dir := tb.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "c.yaml"), []byte(text), 0o600); err != nil {
		tb.Fatal(err)
	}
	var report Report
	set, _ := NewLoader(dir).Load(true, &report)
	return set, report.Err()
}

func wide(text string, order binary.AppendByteOrder) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want, err := load(t, sample)
	if err != nil || want.Credentials[0].Spec.AWS.ExternalID != "0123" || want.Credentials[0].Tenant != "acme" {
		t.Fatal(err, want)
	}
	crlf := strings.ReplaceAll(sample, "\n", "\r\n")
	for name, text := range map[string]string{
		"BOM":             "\ufeff" + sample,
		"CRLF":            crlf,
		"UTF-16LE":        wide("\ufeff"+crlf, binary.LittleEndian),
		"UTF-16BE":        wide("\ufeff"+sample, binary.BigEndian),
		"joined with cat": strings.ReplaceAll("\ufeff"+sample, "---\n", "---\n\ufeff"),
		"empty documents": "---\n# nothing\n---\n" + sample + "---\n",
		"trailing spaces": strings.ReplaceAll(sample, "\n", "  \n"),
		"no last newline": strings.TrimSpace(sample),
		"padded value":    strings.ReplaceAll(sample, "MACHINE_ACME", `" MACHINE_ACME "`),
	} {
		got, err := load(t, text)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if diff := cmp.Diff([]any{want.Issuers[0].Spec, want.Credentials[0].Spec}, []any{got.Issuers[0].Spec, got.Credentials[0].Spec}); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestErrors(t *testing.T) {
	change := func(oldNew ...string) string { return strings.NewReplacer(oldNew...).Replace(sample) }
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	for _, c := range [][]string{
		{
			change("roleARN", "roleArn", "https://ec2", "http://ec2", ", audience: credbroker", ""),
			`c.yaml:19: Credential "acme": spec.aws.roleArn: unknown field; did you mean roleARN?`,
			`Credential "acme": spec.endpoints[0]: uses plain http`, `c.yaml:1: Issuer "platform": spec.jwt.audience: is required`,
		},
		{change("issuer: platform", "issuer: other"), `no Issuer is named "other"`},
		{change("kind: Credential", "kind: Secret"), "document 2: kind: must be"},
		{change("/v1", "/v2"), "apiVersion: must be credbroker.io/v1"},
		{change("name: acme", "name: Acme"), "metadata.name: must be a name"},
		{change("---\n", ""), "put --- between two documents"},
		{change("  aws", "\taws"), "has tabs"},
		{change("    envRef", "    ambient: {}\n    envRef"), "exactly one of envRef, secretRef and ambient"},
		{change("acme:mc", "**"), "never crosses"},
		{change("acme:mc", "acme:mc\n      podBound: true"), "need a kubernetes Issuer"},
		{change("acme:mc", "acme:mc\n      nodeLabel: node-role.kubernetes.io/control-plane="), "never consults"},
		{sample + "    passRoles:\n    # - a\n", "passRoles: has no value"},
		{sample + "  ttl: 3600\n", "a duration with a unit"},
		{sample + "  caBundle: text\n", "holds no certificate"},
		{sample + "---\n" + sample, "is also the name of the Credential at"},
		{wide(sample, binary.LittleEndian), "UTF-16 without a byte order mark; save it as UTF-8"},
		{sample + "# \xe9\n", "is not UTF-8 or UTF-16 text (line 21)"},
		{strings.Repeat("[", 101) + strings.Repeat("]", 101), "limit of 100 levels"},
		{bomb, "aliases that expand"},
	} {
		_, err := load(t, c[0])
		for _, want := range c[1:] {
			if !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("want %q, got %v", want, err)
			}
		}
	}
}

func TestDanglingLink(t *testing.T) {
	dir := t.TempDir()
	if err := os.Symlink("moved", filepath.Join(dir, "tenants")); err != nil {
		t.Fatal(err)
	}
	var report Report
	if NewLoader(dir).Load(true, &report); !strings.Contains(fmt.Sprint(report.Err()), "tenants: cannot be read") {
		t.Error(report.Err())
	}
}

func TestFileOverTheLimit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "big.yaml")
	if err := os.WriteFile(path, nil, 0o600); err != nil || os.Truncate(path, maxFileSize+1) != nil {
		t.Fatal(err)
	}
	var report Report
	if NewLoader(path).Load(true, &report); !strings.Contains(fmt.Sprint(report.Err()), "limit of 64 MiB") {
		t.Error(report.Err())
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	f.Add(`{"kind": "List", "items": [{"kind": "Credential", "spec": {"aws": {"policy": "{}"}}}]}`)
	f.Add("a: &a {b: *a}")
	f.Fuzz(func(t *testing.T, text string) {
		var report Report
		set := parse(input{path: "f"}, []byte(text), &report)
		for _, c := range set.Credentials {
			if report.Err() == nil && (len(c.Endpoints) == 0 || len(c.Spec.Callers) == 0 || c.Provider() == "") {
				t.Errorf("%+v passed", c)
			}
		}
	})
}

// The schema refuses these too, but a cluster may have other definitions than ours.
func TestResourceCannotNameAFile(t *testing.T) {
	for _, spec := range []map[string]map[string]string{
		{"jwt": {"issuer": "i", "audience": "a", "jwksFile": "f"}},
		{"jwt": {"issuer": "https://i.test", "audience": "a", "tokenFile": "/f"}},
		{"jwt": {"issuer": "https://i.test", "audience": "a", "caFile": "/f"}},
		{"x509": {"caFile": "/f"}},
		{"kubernetes": {"kubeconfig": "/f"}},
	} {
		var report Report
		if ParseResource("ns", "Issuer", "x", spec, &report); !strings.Contains(fmt.Sprint(report.Err()), "names a file") {
			t.Errorf("%v: %v", spec, report.Err())
		}
	}
}
