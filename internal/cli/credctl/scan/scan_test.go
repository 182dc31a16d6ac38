package scan

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const (
	marker = "m4rker~Value"
	azure  = "{\n  \"tenantId\": \"t\",\n  \"aadClientId\": \"c\",\n  \"aadClientSecret\": \"" + marker + "\"\n}\n"
	pemKey = "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXktdjEAAAAABG5vbmU\n-----END OPENSSH PRIVATE KEY-----\n"
	header = "kind: KubeadmConfig\nmetadata: {name: w, namespace: acme}\nspec:\n"
)

func b64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func gz(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

func block(text string, indent int) string {
	return strings.ReplaceAll("|\n"+strings.TrimSuffix(text, "\n"), "\n", "\n"+strings.Repeat(" ", indent)) + "\n"
}

func kubeadm(encoding, content string) string {
	return header + "  files:\n  - path: /etc/kubernetes/azure.json\n    encoding: " + encoding + "\n    content: " + strings.TrimSuffix(content, "\n") + "\n"
}

func machine(provider, spec string) string {
	return "kind: Machine\nmetadata: {name: m, namespace: kube-system}\nspec:\n  providerSpec:\n    value:\n      cloudProvider: " +
		provider + "\n      cloudProviderSpec:\n        " + spec + "\n"
}

func ignition(source string) string {
	return `{"ignition": {"version": "3.4.0"}, "storage": {"files": [{"contents": {"source": "` + source + `"}}]}}`
}

func multipartOf(encoding, body string) string {
	return "Content-Type: multipart/mixed; boundary=\"B\"\nMIME-Version: 1.0\n\n--B\nContent-Transfer-Encoding: " + encoding + "\n\n" + body + "\n--B--\n"
}

// Each case wants its findings as "line field", with commas between.
var cases = map[string]struct{ text, want string }{
	"plain":          {kubeadm(`""`, block(azure, 6)), "11 spec.files[0].content > aadClientSecret"},
	"base64":         {kubeadm("base64", b64(azure)), "7 spec.files[0].content > base64 > aadClientSecret"},
	"gzip":           {kubeadm("gzip", "!!binary "+b64(gz(azure))), "7 spec.files[0].content > gzip > aadClientSecret"},
	"gzip+base64":    {kubeadm("gzip+base64", b64(gz(azure))), "7 spec.files[0].content > base64 > gzip > aadClientSecret"},
	"undeclared":     {kubeadm(`""`, b64(b64(azure))), "7 spec.files[0].content > base64 > base64 > aadClientSecret"},
	"broken JSON":    {kubeadm(`""`, block(azure+"}", 6)), "11 spec.files[0].content > aadClientSecret"},
	"inner Secret":   {kubeadm(`""`, block("kind: Secret\ndata: {a: Yg==}", 6)), "9 spec.files[0].content > data"},
	"flag in a list": {"runcmd: [[k3s, --token, " + marker + ", --token-file, a, --password, --debug]]", "1 runcmd[0][2]"},
	"registry":       {`{"auths": {"r.test": {"auth": "` + b64("me:"+marker) + `"}}, "auth": "bearer"}`, "1 auths.r.test.auth"},
	"nsswitch":       {"passwd:  files systemd\nauthorization: Webhook\n", ""},
	"token file":     {"write_files: [{path: /etc/k3s/token, content: " + marker + "}]", "1 write_files[0].content"},
	"passwd":         {header + "  users: [{name: a, passwd: " + marker + ", lockPassword: false}]", "4 spec.users[0].passwd"},
	"join": {
		header + "  joinConfiguration: {discovery: {bootstrapToken: {token: abcdef.0123456789abcdef}}}\n  preKubeadmCommands: [kubeadm join x abcdef.0123456789abcdef]",
		"4 spec.joinConfiguration.discovery.bootstrapToken.token, 5 spec.preKubeadmCommands[0]",
	},
	"additionalConfig": {
		header + "  additionalConfig: " + block("passwd:\n  users:\n  - password_hash: "+marker, 4), "7 spec.additionalConfig > passwd.users[0].password_hash",
	},
	"provider": {machine("openstack", "{username: u, TOKENID: {Value: "+marker+"}}"), "8 spec.providerSpec.value.cloudProviderSpec.TOKENID.Value"},
	"cloud-config": {
		"## template: jinja\n#cloud-config\n{% if x %}\nhostname: {{ ds.name }}-a\n{% endif %}\nchpasswd:\n  list: |\n    a:RANDOM\n    b:" + marker +
			"\nssh_keys:\n  rsa_private: " + block(pemKey, 4),
		"9 chpasswd.list, 12 ssh_keys.rsa_private",
	},
	"multipart":        {multipartOf("7bit", "#cloud-config\npassword: "+marker), "8 part[0] > password"},
	"multipart base64": {multipartOf("base64", b64(azure)), "7 part[0] > base64 > aadClientSecret"},
	"gzipped file":     {gz(azure), "1 gzip > aadClientSecret"},
	"data URL":         {ignition("data:," + url.PathEscape(azure)), "1 storage.files[0].contents.source > data URL > aadClientSecret"},
	"data URL gzip":    {ignition("data:;base64," + b64(gz(azure))), "1 storage.files[0].contents.source > data URL > gzip > aadClientSecret"},
	"INI":              {"[Global]\nusername = u\npassword = \"" + marker + "\"\napplication-credential-secret=" + marker, "3 password, 4 application-credential-secret"},
	"script": {
		"#!/bin/sh\nexport A_TOKEN=" + marker + "\nlogin --password " + marker + "\necho " + b64(azure) + " | base64 -d\ncurl https://u:" + marker + "@h",
		"2 A_TOKEN, 3 password, 4 base64 > aadClientSecret, 5 ",
	},
	"no shell's":       {"#!/bin/sh\nA_SECRET='$ecr3t'\ncurl -H \"X-Auth-Token:" + marker + "\"\ndocker pull \"token:v1\"", "2 A_SECRET, 3 X-Auth-Token"},
	"bare metal":       {machine("baremetal", "driverSpec: {auth: {kubeconfig: "+marker+"}}"), "8 spec.providerSpec.value.cloudProviderSpec.driverSpec.auth.kubeconfig"},
	"variable in flow": {"a: {name: ${NAME}, password: " + marker + `, token: ${T:=""}}`, "1 a.password"},
	"default":          {"password: ${P:=" + marker + "}", "1 password"},
	"env":              {"env: [{name: DB_PASSWORD, value: " + marker + "}]", "1 env[0].value"},
	"List":             {"kind: List\nitems:\n- {kind: Secret, stringData: {password: x}}\n- {kind: Other, password: " + marker + "}", "4 items[1].password"},

	"no: variables":  {"a: {password: '${P}', token: '$(T)', apiKey: {{ x }}, passwd: '', clientSecret: null, secretKey: $KEY}\npassword: ${P:=\"\"}", ""},
	"no: references": {machine("aws", "{accessKeyId: AKIA, secretAccessKey: {secretKeyRef: {namespace: a, name: b, key: password}}}"), ""},
	"no: key's name": {"{secretName: db, secretKey: url, password: credbroker-placeholder}", ""},
	"no: encoded":    {kubeadm("base64", "${AZURE_JSON_B64}"), ""},
	"no: public":     {"sudo: ALL=(ALL) NOPASSWD:ALL\nlock_passwd: true\nssh: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGb\nca: " + b64(strings.ReplaceAll(pemKey, "OPENSSH PRIVATE KEY", "CERTIFICATE")), ""},
	"no: script":     {"#!/bin/sh\nTOKEN=$(curl -H \"a: $(b)\")\nPASSWORD=\"$p\"\ncurl -H \"Authorization: Bearer $TOKEN\"\necho bad token: try again\n", ""},
}

func TestRead(t *testing.T) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			findings, err := Read("input", strings.NewReader(c.text))
			if err != nil {
				t.Fatal(err)
			}
			var got []string
			for _, f := range findings {
				got = append(got, fmt.Sprint(f.Line, " ", f.Field))
			}
			if diff := cmp.Diff(c.want, strings.Join(got, ", ")); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestUnreadableIsNeverClean(t *testing.T) {
	deep := azure
	for range maxLayers {
		deep = gz(deep)
	}
	for want, text := range map[string]string{
		"not valid YAML":     header + "\tfiles: []",
		"unknown anchor":     header + "  password: *m4rker",
		"what it renders":    header + "  a: {{ if x }}\n b: {{ end }}",
		"again on line":      header + "kind: Secret\n",
		"is empty":           "\n",
		"not UTF-8":          "a: \xe9",
		"declared as base64": kubeadm("base64", marker),
		"gzip that is":       kubeadm("gzip+base64", b64(gz(azure)[:30])),
		"multipart that is":  strings.TrimSuffix(multipartOf("7bit", "x"), "--B--\n"),
		"limit of 8 MiB":     gz(strings.Repeat(" ", maxInflated+1)),
		"limit of 16 values": deep,
	} {
		t.Run(want, func(t *testing.T) {
			_, err := Read("input", strings.NewReader(text))
			if _, ok := errors.AsType[InputError](err); !ok || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "m4rker") {
				t.Errorf("error = %v", err)
			}
		})
	}
}

func TestManyBombsShareOneBudget(t *testing.T) {
	text := strings.Repeat("- "+b64(gz(strings.Repeat(" ", maxInflated+1)))+"\n", 20)
	if s, _ := read("input", strings.NewReader(text)); s.budget < -maxInflated-len(text) || s.budget >= 0 {
		t.Errorf("budget = %d, want decompressing to stop once it is spent", s.budget)
	}
}

func TestAliasesInValuesShareOneBudget(t *testing.T) {
	bomb := "a: &a {token: x}\nb: &b [" + strings.Repeat("*a,", 14) + "]\nc: &c [" + strings.Repeat("*b,", 14) + "]\nd: [" + strings.Repeat("*c,", 14) + "]\n"
	text := strings.Repeat(fmt.Sprintf("- %q\n", bomb), 400)
	if findings, err := Read("input", strings.NewReader(text)); !strings.Contains(fmt.Sprint(err), "limit of 16 MiB") || len(findings) > 150_000 {
		t.Errorf("%d findings, and %v", len(findings), err)
	}
}

// FuzzRewrite checks that nothing panics, and that what Fix would write needs no second run.
func FuzzRewrite(f *testing.F) {
	for _, c := range cases {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s, err := read("input", strings.NewReader(text))
		if err != nil {
			return
		}
		p := newPlan(s)
		if len(p.moves) == 0 {
			return
		}
		fixed, ok := rewrite(s, p.moves)
		if !ok {
			return
		}
		again, err := read("input", bytes.NewReader(fixed))
		if err != nil || len(newPlan(again).moves) > 0 {
			t.Fatalf("a second run has work to do (%v):\n%s", err, fixed)
		}
		secrets, _ := p.secretsFile()
		if findings, err := Read("input", bytes.NewReader(secrets)); err != nil || len(findings) > 0 {
			t.Fatalf("the Secrets give %v, %v", findings, err)
		}
	})
}
