package scan

import (
	"regexp"
	"strings"
)

// This file tells a secret from what only stands in its place.

// maxGenerated is the length of the longest value that is taken for a secret by its looks.
const maxGenerated = 256

var (
	variable        = regexp.MustCompile(`\$\{[^{}\n]*\}|\$\([^()\n]*\)|\{\{[^{}\n]*\}\}`)
	variableDefault = regexp.MustCompile(`^\$[{(]\w+:?[=-](.*).$`)
	// templateMarker matches a variable, or its like in another template language.
	templateMarker = regexp.MustCompile(variable.String() +
		`|<< *[\w.][\w .,:/()-]*>>|<%=? [^<>\n]*%>|\{%-? [^{}\n]*%\}|\[\[ [^\[\]\n]* \]\]|\(\( ?[a-z][a-z_./-]* ?\)\)`)
	scheme = regexp.MustCompile(`^(?i:bearer|basic)( +|$)`)
	// placeholder matches values that are not secrets, although their key suggests one.
	placeholder = regexp.MustCompile(`^(?:(?i:true|false|yes|no|on|off|null|none|redacted|data\+omitted)|` +
		`(?:files|compat)(?: +\w+)*|Webhook|AlwaysAllow|credbroker-placeholder|R|RANDOM|[*!~]+|` +
		`\$[A-Z_][A-Z0-9_]*|\$\d|\$env:\w+|%[sqv](?:\\n)?|\{\{[ .-][^}]*|` +
		`'\$\w+'|ENC\[.*\]|(?:~|\$HOME)/\.\w+/\S*|(?:file://)?/(?:etc|var|run|home|root|opt|usr|mnt|tmp)/\S*)$`)

	// instruction matches words that ask the reader for a value. In lower case, changeme is a common password.
	instruction = regexp.MustCompile(`^(?:CHANGE_?ME|TODO|FIXME|\.{3}|…|(?i:x{4,}[x.-]*|replace[_-]?me|` +
		`(?:your|insert|enter|paste|fill[_ -]in|replace[_ -]with)[_ -][a-z_ -]+|[a-z_ -]+[_ -]here))$`)
	angled = regexp.MustCompile(`^<([\w .,:/'()-]+)>$`)
	// enclosed matches a name between the marks that people and installers put round it.
	enclosed = regexp.MustCompile(
		`^(?:\[+([\w .-]+)\]+|[%#]?\{([\w .-]+)\}#?|__(\w+)__|@+(\w+)@+|%+(\w+)%+|%\((\w+)\)s)$`)
	capitals = regexp.MustCompile(`^[A-Z_]+$`)

	// numberedWord matches the words with digits that are usual in names.
	numberedWord = regexp.MustCompile(`(?i)base64|b64|sha\d+|k[38]s|s3|ec2|oauth2|x509|ed25519`)
	innerDigit   = regexp.MustCompile(`\d[a-zA-Z]`)
	longHex      = regexp.MustCompile(`^[0-9a-f]{32,}$`)
)

// isLiteral reports whether the value of a secret's key is the secret itself.
func isLiteral(value string) bool {
	value = scheme.ReplaceAllString(strings.TrimSpace(value), "")
	if value == "" || placeholder.MatchString(value) || isBlank(value) {
		return false
	}
	markers := templateMarker.FindAllString(value, -1)
	if markers == nil {
		return true
	}
	for _, m := range markers {
		if match := variableDefault.FindStringSubmatch(m); match != nil && isLiteral(strings.Trim(match[1], `"'`)) {
			return true
		}
	}
	// The second pass is for a variable whose default was a variable. A few letters between markers only join them.
	rest := variable.ReplaceAllString(templateMarker.ReplaceAllString(value, ""), "")
	return len(alphanumeric(rest)) >= 8
}

// isBlank reports whether a value is a blank for someone to fill in, such as <your-token>, [password] or API_TOKEN.
func isBlank(value string) bool {
	if match := angled.FindStringSubmatch(value); match != nil {
		return !looksGenerated(match[1])
	}
	if match := enclosed.FindStringSubmatch(value); match != nil {
		name := strings.Join(match[1:], "")
		isSecretsName := NamesSecret(name) && !looksGenerated(name)
		return isSecretsName || capitals.MatchString(name) ||
			instruction.MatchString(name) || placeholder.MatchString(name)
	}
	return instruction.MatchString(value) || capitals.MatchString(value) && NamesSecret(value)
}

// looksGenerated reports whether a value is one word that no person would choose as a name.
func looksGenerated(value string) bool {
	if len(value) < 8 || len(value) > maxGenerated ||
		strings.ContainsAny(value, " \n") || strings.Contains(value, "://") {
		return false
	}
	word := numberedWord.ReplaceAllString(value, "")
	hasBothCases := word != strings.ToLower(word) && word != strings.ToUpper(word)
	return hasBothCases && innerDigit.MatchString(word) || longHex.MatchString(value)
}
