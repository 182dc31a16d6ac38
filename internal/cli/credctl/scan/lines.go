package scan

import (
	"regexp"
	"strings"
)

const quotes = `"'\“”‘’`

var (
	// Each pattern for a value begins where its key ends.
	assigned = regexp.MustCompile(`\A(?:\\?["'”’])?\]?([ \t]*=[ \t]*|[ \t]*:[ \t]*|[ \t]+)`)
	quoted   = regexp.MustCompile(`\A(?:\\"(.*?)\\"|"((?:[^"\\]|\\.)*)"|'([^']*)'|[“‘]([^“‘”’]*)[”’])`)
	word     = regexp.MustCompile(`\A(?:(?i:bearer|basic) +)?(?:` + variable.String() + `|[^\s"'])+`)
	// These are expressions of a shell or of YAML, and no values.
	expression = regexp.MustCompile("\\A(?:\\$[a-zA-Z_]\\w*;?\\z|\\$\\(|`|[|>][+-]?\\z|[{\\[=\\\\]|--|(?:null|true|false)[,}])")
	curlHeader = regexp.MustCompile(`(?:-H|--header)[ =]*["']?\z`)
	encoded    = regexp.MustCompile(`data:[\w/+.;=-]*,[^\s"'\\]+|(?:[A-Za-z0-9+/]{60,}\n[ \t]*)+[A-Za-z0-9+/]*|[A-Za-z0-9+/]{24,}`)
)

// lines examines a text of no known structure, such as a script or an INI file.
func (s *scanner) lines(text string, at place) {
	rest, number := text, 0
	for line := range strings.Lines(text) {
		if !s.assignments(strings.TrimSpace(line), at.down(number)) {
			if what := shape(strings.TrimRight(line, "\n"), rest); what != "" {
				s.report(at.down(number), what)
			}
		}
		rest, number = rest[len(line):], number+1
	}
	end := 0
	for _, span := range encoded.FindAllStringIndex(text, -1) {
		at, end = at.down(strings.Count(text[end:span[0]], "\n")), span[0]
		if run := text[span[0]:span[1]]; dataURL.MatchString(run) {
			s.dataURL(run, at)
		} else if data, _ := fromBase64(run); isPayload(data) { // The run may have taken in the next word.
			s.decoded("base64", data, at)
		}
	}
}

func isKeyLetter(r rune) bool {
	return r == '_' || r == '-' || r >= '0' && r <= '9' || r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z'
}

// assignments reports each key=value, key: value and --key value that sets a secret.
func (s *scanner) assignments(line string, at place) (found bool) {
	if strings.HasPrefix(line, "#") || strings.HasPrefix(line, ";") {
		return false
	}
	for rest := line; ; {
		start := strings.IndexFunc(rest, isKeyLetter)
		if start < 0 {
			return found
		}
		after := strings.TrimLeftFunc(rest[start:], isKeyLetter)
		before, key := line[:len(line)-len(rest)+start], rest[start:len(rest)-len(after)]
		rest = after
		what := secretName(key)
		if what == "" || strings.HasSuffix(before, "/") || strings.HasSuffix(before, "${") {
			continue
		}
		value, length := assignedValue(before, key, rest)
		if rest = rest[length:]; isLiteral(value) {
			leave := s.enter(step(strings.TrimLeft(key, "-")))
			s.report(at, what)
			leave()
			found = true
		}
	}
}

// assignedValue returns the value that follows a key, and how much of rest that takes.
func assignedValue(before, key, rest string) (value string, length int) {
	match := assigned.FindStringSubmatch(rest)
	if match == nil {
		return "", 0
	}
	separator, length := strings.TrimSpace(match[1]), len(match[0])
	if separator == "" && !strings.HasPrefix(key, "--") {
		return "", 0
	} else if match := quoted.FindStringSubmatch(rest[length:]); match != nil {
		if value = strings.Join(match[1:], ""); strings.HasPrefix(value, "$") && match[3] == "" && expression.MatchString(value) {
			value = ""
		}
		return value, length + len(match[0])
	}
	value = word.FindString(rest[length:])
	length += len(value)
	after := strings.TrimSpace(rest[length:])
	// In a sentence, a colon is followed by more words, and in a name or URL by no space.
	prose := separator == ":" && (match[0] == ":" && before != "" && !curlHeader.MatchString(before[max(0, len(before)-12):]) || after != "" && !strings.ContainsAny(after[:1], quotes+"#"))
	if prose || expression.MatchString(value) {
		return "", length
	}
	return strings.TrimRight(value, `\`), length
}
