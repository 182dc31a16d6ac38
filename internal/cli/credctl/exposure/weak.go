package exposure

import (
	"regexp"
	"strings"

	"github.com/credbroker/credbroker/internal/cli/credctl/scan"
)

// This file keeps a password such as "admin" from being found everywhere.

// shortestStrong is the length below which any text is weak.
const shortestStrong = 8

var (
	// wordLike matches what could be an ordinary word, name or number.
	wordLike = regexp.MustCompile(`^(?:[A-Za-z][a-z_.-]{0,14}|[A-Z_]{1,15}|[0-9]{1,11})$`)
	// assignment matches the end of a text that gives a key its value: in INI, YAML or JSON, as a flag, or as a
	// variable's name and value.
	assignment = regexp.MustCompile(
		`(?:([\w.-]+)["']?(?:\s*[:=]\s*|,\s*"value":\s*|\s+value:\s*)|(--[\w-]+)(?:",\s*|\s+(?:- )?))["']?\z`)
	userInURL = regexp.MustCompile(`://[^/\s:]*:\z`)
)

func isWeak(text string) bool { return len(text) < shortestStrong || wordLike.MatchString(text) }

func isAlphanumeric(b byte) bool {
	return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9'
}

// isWord reports whether text[start:end] is no part of a longer word.
func isWord(text string, start, end int) bool {
	return (start == 0 || !isAlphanumeric(text[start-1])) && (end == len(text) || !isAlphanumeric(text[end]))
}

// standsAsSecret reports whether text[start:end] is the whole value of something that is named like a secret.
// key is the name of the text itself.
func standsAsSecret(key, text string, start, end int) bool {
	if !isWord(text, start, end) {
		return false
	}
	const reach = 100
	before, after := text[max(0, start-reach):start], text[end:min(end+reach, len(text))]
	switch {
	case strings.TrimSpace(before) == "" && strings.TrimSpace(after) == "":
		return scan.NamesSecret(key)
	case strings.HasPrefix(after, "@"):
		return userInURL.MatchString(before)
	case after != "" && !strings.ContainsAny(after[:1], " \t\r\n\"',;&}"):
		return false
	}
	match := assignment.FindStringSubmatch(before)
	return match != nil && scan.NamesSecret(match[1]+match[2])
}
