package placeholder

import (
	"regexp"
	"strings"
)

// forms matches a Secret, a Name or a KeyID, and captures the id. It also matches a Secret whose end is wrong
// or missing, so that a damaged placeholder is refused, and not sent to the cloud.
var forms = regexp.MustCompile(
	secretPrefix + `([a-z2-7]{16})[a-z0-9]*|` + namePrefix + `([a-z2-7]{16})\b|` + keyIDPrefix + `([A-Z2-7]{16})`)

// mayHold spares nearly every text the regular expression.
func mayHold(text string) bool {
	return strings.Contains(text, secretPrefix) || strings.Contains(text, keyIDPrefix)
}

// Find returns the id of the first Secret, Name or KeyID anywhere in a text. That proves nothing.
func Find(text string) (id string, ok bool) {
	if !mayHold(text) {
		return "", false
	}
	match := forms.FindStringSubmatch(text)
	if match == nil {
		return "", false
	}
	return strings.ToLower(strings.Join(match[1:], "")), true
}

// Redact makes a caller's text fit for a log, by removing all that Find would find.
func Redact(text string) string {
	if !mayHold(text) {
		return text
	}
	return forms.ReplaceAllLiteralString(text, "[placeholder]")
}

// secretForm matches a Secret, or enough of its start to be no ordinary word.
var secretForm = regexp.MustCompile(secretPrefix + `[a-z2-7]{32}`)

// HoldsSecret reports whether a text has a Secret in it. A Name or a KeyID opens nothing, and does not count.
func HoldsSecret(text string) bool { return mayHold(text) && secretForm.MatchString(text) }
