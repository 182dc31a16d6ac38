package scan

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// secretNames says what a key holds, by how its name ends. A bare "secret" is not
// here, since it usually names a Kubernetes Secret: see doubtfulNames.
var secretNames = []struct {
	what string
	ends []string
}{
	{"password hash", []string{"passwordhash", "hashedpasswd"}},
	{"password", []string{"password", "passwd", "passphrase", "passcode", "rootpw", "bindpw"}},
	{"token", []string{"token", "authorization"}},
	{"private key", []string{"privatekey", "clientkeydata"}},
	{"secret", []string{
		"clientsecret", "credentialsecret", "keysecret", "appsecret", "apisecret", "sharedsecret",
		"secretkey", "secretaccesskey", "apikey", "accountkey", "authkey", "sharedkey", "certificatekey", "encryptionkey",
		"consumersecret", "activationkey", "registrationkey", "licensekey", "masterkey", "storagekey", "secretkeybase",
	}},
}

// doubtfulNames are ends of names that hold a secret only if the value looks generated.
var doubtfulNames = []string{"secret", "pass", "pwd", "psk", "encrypt", "credential", "appkey", "app_key"}

var (
	// Kubernetes does not write names in snake case, so these hold the secret itself.
	snakeSecret   = regexp.MustCompile(`_(?:secret|SECRET)$`)
	snakePassword = regexp.MustCompile(`(?i)_(?:pass|pwd)$`)
	// namesSecret matches the exceptions, which name a Secret.
	namesSecret = regexp.MustCompile(`(?:^|_)(?:pull|tls|ssl|ca|certs?|k8s|kube|kubernetes)_secret$`)
)

// secretIn returns what kind of secret a key holds with this value, or "" if the key suggests none.
func secretIn(key, value string) string {
	if what := secretName(key); what != "" {
		return what
	}
	if isDoubtful(key) && looksGenerated(value) {
		return "secret"
	}
	return ""
}

func isDoubtful(key string) bool {
	return endsInAny(strings.ToLower(key[max(0, len(key)-16):]), doubtfulNames)
}

// NamesSecret reports whether a name says that its value may be a secret.
func NamesSecret(name string) bool { return secretName(name) != "" || isDoubtful(name) }

func endsInAny(name string, ends []string) bool {
	return slices.ContainsFunc(ends, func(end string) bool { return strings.HasSuffix(name, end) })
}

// secretName returns what a key of this name holds, or "" if that is no secret.
func secretName(key string) string {
	if len(key) > 128 { // Only the ends of a key count, and this is called again for each item of a list.
		key = key[:64] + key[len(key)-64:]
	}
	name := strings.ToLower(alphanumeric(key))
	if strings.HasSuffix(key, "NOPASSWD") || name == "nopasswd" || strings.HasPrefix(name, "existing") {
		return ""
	}
	if strings.Contains(key, "_") {
		switch {
		case snakeSecret.MatchString(key) && !namesSecret.MatchString(key):
			return "secret"
		case snakePassword.MatchString(key):
			return "password"
		}
	}
	name = strings.TrimSuffix(strings.TrimSuffix(name, "base64"), "b64")
	for _, rule := range secretNames {
		if endsInAny(name, rule.ends) {
			return rule.what
		}
	}
	return ""
}

func alphanumeric(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return r
		}
		return -1
	}, text)
}

// shapes are the forms that are secrets under any key. If a pattern has a group, the group must be a literal.
// The pattern runs only on lines that contain the hint, which is much faster.
var shapes = []struct {
	what, hint string
	pattern    *regexp.Regexp
}{
	{"bootstrap token", ".", regexp.MustCompile(`(?:^|[\s"'=])([a-z0-9]{6}\.[a-z0-9]{16})(?:$|[\s"',])`)},
	{"password hash", "$", regexp.MustCompile(`\$(?:1|2[aby]|5|6|y|apr1)\$[\w./=$]{20,}`)},
	{"password in a URL", "://", regexp.MustCompile(`://[^\s/:@]*:([^\s/@]+)@`)},
	{"registry login", "auth", regexp.MustCompile(`\bauth"? *[:=] *"([A-Za-z0-9+/]{15,}=*)"`)},
	{"password", "chpasswd", regexp.MustCompile(`\w:([^\s"'|:]+)["']? *\| *(?:sudo +)?chpasswd`)},
}

// noLogin matches what only looks like a login in a URL: the syntax in a usage text, or a port before a query.
var noLogin = regexp.MustCompile(`(?i)^://(?:` +
	`\[?(?:user|user[_-]?name|name|login):(?:pass|password|passwd|pwd)|` +
	`[^:]*\[[^:]*:[a-z<>_-]+\]+|` +
	`[^:]*:\d+[?#].*)@$`)

var privateKey = regexp.MustCompile(`\A-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----` +
	`(?:\s|\\+[nr])*(?:[A-Za-z0-9+/]{16}|Proc-Type|Version|Comment)`)

// shape returns the kind of secret that a line holds, going by its form alone, or "".
// text begins with the line, and goes on after it.
func shape(line, text string) string {
	if i := strings.Index(line, "PRIVATE KEY"); i >= 0 {
		begin := strings.LastIndex(line[:i], "-----BEGIN ")
		if begin >= 0 && privateKey.MatchString(text[begin:min(len(text), begin+512)]) {
			return "private key"
		}
	}
	for _, rule := range shapes {
		if !strings.Contains(line, rule.hint) {
			continue
		}
		for _, match := range rule.pattern.FindAllStringSubmatch(line, -1) {
			if isLiteral(match[len(match)-1]) && !noLogin.MatchString(match[0]) {
				return rule.what
			}
		}
	}
	return ""
}
