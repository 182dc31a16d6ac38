package placeholder

import (
	"regexp"
	"strings"
)

// forms matches a Secret, a Name, a KeyID or a UUID, and captures the id. It also matches a Secret or a UUID whose
// end is wrong or missing, so that a damaged placeholder is refused, and not sent to the cloud.
var forms = regexp.MustCompile(secretPrefix + `([a-z2-7]{16})[a-z0-9]*|` + namePrefix + `([a-z2-7]{16})\b|` +
	keyIDPrefix + `([A-Z2-7]{16})|(` + uuidForm + `)[0-9a-f]*`)

// fromPrefix returns a text from where a form could begin, or else "". That spares the regular expression most work.
func fromPrefix(text string) string {
	start := len(text)
	for _, prefix := range [...]string{secretPrefix, keyIDPrefix, uuidPrefix} {
		if i := strings.Index(text, prefix); i >= 0 {
			start = min(start, i)
		}
	}
	return text[start:]
}

func mayHold(text string) bool { return fromPrefix(text) != "" }

// Find returns the id of the first Secret, Name, KeyID or UUID anywhere in a text. That proves nothing.
func Find(text string) (id string, ok bool) {
	match := forms.FindStringSubmatch(fromPrefix(text))
	if match == nil {
		return "", false
	}
	if uuid := match[len(match)-1]; uuid != "" {
		return idInUUID(uuid), true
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

// secretForm matches a Secret or a UUID, or enough of its start to be no ordinary word.
var secretForm = regexp.MustCompile(secretPrefix + `[a-z2-7]{32}|` + uuidForm)

// HoldsSecret reports whether a text has a Secret or a UUID in it. A Name or a KeyID opens nothing.
func HoldsSecret(text string) bool { return mayHold(text) && secretForm.MatchString(text) }
