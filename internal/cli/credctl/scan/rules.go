package scan

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// secretNames says what a key holds, by how its name ends. A bare "secret" is not
// here, since it usually names a Kubernetes Secret.
var secretNames = []struct {
	what string
	ends []string
}{
	{"password hash", []string{"passwordhash", "hashedpasswd"}},
	{"password", []string{"password", "passwd", "passphrase"}},
	{"token", []string{"token", "authorization"}},
	{"private key", []string{"privatekey", "clientkeydata"}},
	{"secret", []string{
		"clientsecret", "credentialsecret", "keysecret", "appsecret", "apisecret", "sharedsecret",
		"secretkey", "secretaccesskey", "apikey", "accountkey", "authkey", "sharedkey", "certificatekey", "encryptionkey",
	}},
}

// secretName returns what a key of this name holds, or "" if that is no secret.
func secretName(key string) string {
	if len(key) > 128 { // Only the ends of a key count, and this is called again for each item of a list.
		key = key[:64] + key[len(key)-64:]
	}
	name := strings.ToLower(alphanumeric(key))
	if name == "nopasswd" || strings.HasPrefix(name, "existing") {
		return ""
	}
	if strings.HasSuffix(key, "_SECRET") {
		return "secret"
	}
	for _, rule := range secretNames {
		if slices.ContainsFunc(rule.ends, func(end string) bool { return strings.HasSuffix(name, end) }) {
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

var (
	variable        = regexp.MustCompile(`\$\{[^{}\n]*\}|\$\([^()\n]*\)|\{\{[^{}\n]*\}\}`)
	variableDefault = regexp.MustCompile(`^\$[{(]\w+:?[=-](.*).$`)
	scheme          = regexp.MustCompile(`^(?i:bearer|basic)( +|$)`)
	// placeholder matches values that are not secrets, although their key suggests one.
	placeholder = regexp.MustCompile(`^(?:(?i:true|false|yes|no|on|off|null|none|redacted|data\+omitted)|` +
		`(?:files|compat)(?: +\w+)*|Webhook|AlwaysAllow|credbroker-placeholder|R|RANDOM|[*!~]+|` +
		`<[\w .-]+>|\$[A-Z_][A-Z0-9_]*|\$\d|ENC\[.*\]|(?:file://)?/(?:etc|var|run|home|root|opt|usr|mnt|tmp)/\S*)$`)
)

// isLiteral reports whether the value of a secret's key is the secret itself.
func isLiteral(value string) bool {
	value = scheme.ReplaceAllString(strings.TrimSpace(value), "")
	if value == "" || placeholder.MatchString(value) {
		return false
	}
	variables := variable.FindAllString(value, -1)
	for _, v := range variables {
		if match := variableDefault.FindStringSubmatch(v); match != nil && isLiteral(strings.Trim(match[1], `"'`)) {
			return true
		}
	}
	// A few letters between variables only join them.
	return variables == nil || len(alphanumeric(variable.ReplaceAllString(value, ""))) >= 8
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
			if isLiteral(match[len(match)-1]) {
				return rule.what
			}
		}
	}
	return ""
}
