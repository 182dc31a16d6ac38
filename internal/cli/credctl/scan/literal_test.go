package scan

import (
	"strconv"
	"strings"
	"testing"
)

func countFindings(t *testing.T, text string) int {
	t.Helper()
	findings, err := Read("input", strings.NewReader(text))
	if err != nil {
		t.Errorf("%q: %v", text, err)
	}
	return len(findings)
}

// asPassword returns files of several kinds, each of which has the value as its one password.
func asPassword(value string) []string {
	quoted := strconv.Quote(value)
	return []string{
		"[Global]\npassword=" + value + "\nregion=one\n",
		"[Global]\r\npassword = " + value + " \r\n",
		"[Global]\npassword = " + quoted + "\n",
		"#cloud-config\npassword: " + quoted + "\n",
		`{"aadClientSecret": ` + quoted + "}",
		kubeadm(`""`, block("[Global]\npassword="+value, 6)),
		kubeadm("base64", b64("[Global]\npassword="+value)),
		machine("hetzner", "token: "+quoted),
	}
}

func TestPasswordsThatLookLikeSyntaxAreFound(t *testing.T) {
	for _, password := range []string{
		"[7k}2w-zt5Q", "{Xk29}wzt5Q", "{Xk29wzt5Q}", "[Xk29wzt5Q]", "[hunter]", "{{Xk29wzt5Q", "[[7k2w", "]7k2w", "(7k2w)zt",
		"<Xk29wzt5Q>", "<7k2w", "<<7k2w", "=7k2w-zt5Q", "--7k2w-zt5Q", `\7k2w`, "|7k2w", ">7k2w", "%7k2w%", "@Xk29wzt5Q@",
		"__7k2w__", "changeme", "password", "SUMMER", "yourself1",
	} {
		for _, text := range asPassword(password) {
			if n := countFindings(t, text); n != 1 {
				t.Errorf("%d findings in %q", n, text)
			}
		}
	}
}

func TestBlanksAreNotFound(t *testing.T) {
	for _, blank := range []string{
		"<< FILL-IN: token (read/write) >>",
		"<< FILL_IN_TOKEN >>", "<<TOKEN>>", "<< KUBECONFIG_BASE64 >>", "<< your token >>", "<your-token>", "<your token>",
		"<base64EncodedKey>", "${X}", "${DB_PASSWORD:-${FALLBACK}}", "{{ .X }}", "{{.X}}", "${{ secrets.X }}", "<%= @x %>",
		"[[ .X ]]", "((db-password))", "{password}", "[PASSWORD]", "[REDACTED]", "#{Password}#", "%{token}", "%(password)s",
		"__TOKEN__", "@TOKEN@", "%TOKEN%", "YOUR_API_TOKEN", "your-token-here", "REPLACE_ME", "CHANGEME", "xxxxxxxx", "...",
		"OS_PASSWORD", "%s",
	} {
		for _, text := range asPassword(blank) {
			if n := countFindings(t, text); n != 0 {
				t.Errorf("%d findings in %q", n, text)
			}
		}
	}
}

func TestNamesAndUsageTexts(t *testing.T) {
	const script, config = "#!/bin/sh\n", "#cloud-config\n"
	for want, texts := range [][]string{
		0: {
			"help: http://[name[:pass]@]server", "help: https://user[:password]@host", "help: ftp://[user:password@]host",
			"help: http://username:password@proxy", "help: http://<user>:<password>@proxy", "url: https://h:8443?to=a@b.test",
			script + "echo usage: join [--token TOKEN] [--password=<password>]",
			script + "cat <<E\n  --token string   the token\n  --password       The password to use\nE",
			script + "echo --token is required", script + `printf 'password=%s\n' "$p"`,
			script + "[ $password == x ] || login --password --debug", script + "password=\\\n",
			script + `echo '{"password": {"a": 1}, "token": [], "apiKey": [{"a": 1}]}'`,
			script + `password="{{ index .Values "a" }}"`,
			"{secret: db-login, tlsSecret: web-7f9c2b, image_pull_secret: registry, bypass: lan, credential: myK8sLogin}",
			"permissions: {id-token: write}", `line: "{{ user }} ALL=(ALL) NOPASSWD: ALL"`,
			script + "play --private-key ~/.ssh/id", script + `curl -d '{"token": "'$token'"}'`,
			"password: [a]\ntoken: {name: null}",
			kubeadm("base64", "<< AZURE_JSON >>"), kubeadm("base64", "<your-file>"),
		},
		1: {
			config + "datasource: {MAAS: {consumer_key: a, consumer_secret: b}}", config + "reporting: {a: {token_secret: b}}",
			config + "rh_subscription: {activation-key: a}", config + "landscape: {client: {registration_key: a}}",
			"consumerSecret: a", "passwordBase64: YQ==", script + "DB_PASS=a", "[ldap]\nbindpw = a", "[a]\nwebhook_secret = a",
			"secret: Xk29wzt5Q", "jwtSecret: " + strings.Repeat("0f", 16), "[a]\npsk=Xk29wzt5Q", script + "run secret=password=a",
			"password: [Xk29wzt5Q]", "password: {Xk29wzt5Q}", script + "export OS_PASSWORD={Xk29}wzt5Q",
			"url: http://admin:password@db", "url: http://user:[7k}2w@db", "url: http://user:7k2w]@db",
		},
	} {
		for _, text := range texts {
			if n := countFindings(t, text); n != want {
				t.Errorf("%d findings in %q, want %d", n, text, want)
			}
		}
	}
}
