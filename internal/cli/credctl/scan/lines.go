package scan

import (
	"regexp"
	"strings"

	"github.com/credbroker/credbroker/internal/cli/credctl/unpack"
)

const quotes = `"'\“”‘’`

var (
	// Each pattern for a value begins where its key ends.
	assigned = regexp.MustCompile(`\A(?:\\?["'”’])?\]?([ \t]*=[ \t]*|[ \t]*:[ \t]*|[ \t]+)`)
	quoted   = regexp.MustCompile(`\A(?:\\"(.*?)\\"|"((?:[^"\\]|\\.)*)"|'([^']*)'|[“‘]([^“‘”’]*)[”’])`)
	word     = regexp.MustCompile(`\A(?:(?i:bearer|basic) +)?(?:` + templateMarker.String() + `|<[\w .-]+>|[^\s"'])+`)
	// expression matches the syntax of a shell, of YAML or of JSON, where a value could have been.
	expression = regexp.MustCompile(`\A(?:\$[a-zA-Z_]\w*;?\z|\$\(|` + "`" + `|[|>][+-]?\z|(?:null|true|false)[,}]|` +
		`[=\\]+\z|[{\[]+(?:[\]},;%#\\-]*|\\n.*|[a-zA-Z]+:|\$\w+\W*)\z)`)
	// operator matches what is syntax in the middle of a line, but may begin the value of a setting.
	operator = regexp.MustCompile(`\A(?:[=\\]|--)`)
	// helpWord matches what follows a flag in a help text or a message.
	helpWord = regexp.MustCompile(
		`\A(?:[ \t]{2,}[A-Za-z]+ [A-Za-z]| (?:string|value|flag|option|is|must|requires|and|or|to|for)(?:[ \]]|\z))`)
	curlHeader = regexp.MustCompile(`(?:-H|--header)[ =]*["']?\z`)
	// encoded matches a data URL, base64 over several lines, or base64 on one line.
	encoded = regexp.MustCompile(`data:[\w/+.;=-]*,[^\s"'\\]+|` +
		`(?:[A-Za-z0-9+/]{60,}\n[ \t]*)+[A-Za-z0-9+/]*|[A-Za-z0-9+/]{24,}`)
)

// lines examines a text of no known structure, such as a script or an INI file.
func (s *scanner) lines(text string, at place) {
	rest, number := text, 0
	for line := range strings.Lines(text) {
		found := s.assignments(strings.TrimSpace(line), at.down(number))
		if !found {
			if what := shape(strings.TrimRight(line, "\n"), rest); what != "" {
				s.report(at.down(number), what)
			}
		}
		rest = rest[len(line):]
		number++
	}
	counted := 0 // the offset up to which lines have been counted
	for _, span := range encoded.FindAllStringIndex(text, -1) {
		at = at.down(strings.Count(text[counted:span[0]], "\n"))
		counted = span[0]
		if run := text[span[0]:span[1]]; unpack.IsDataURL(run) {
			s.dataURL(run, at)
		} else if data, _ := unpack.Base64(run); unpack.IsPayload(data) { // The run may have taken in the next word.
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
		before := line[:len(line)-len(rest)+start]
		key := rest[start : len(rest)-len(after)]
		rest = after
		if !isWorthReading(before, key) || strings.HasSuffix(before, "/") || strings.HasSuffix(before, "${") {
			continue
		}
		value, length := assignedValue(before, key, rest)
		what := secretIn(key, value)
		if what != "" {
			rest = rest[length:]
		}
		if what != "" && isLiteral(value) {
			leave := s.enter(step(strings.TrimLeft(key, "-")))
			s.report(at, what)
			leave()
			found = true
		}
	}
}

// isWorthReading reports whether a key may set a secret. The search goes on inside the value of a doubtful key,
// so only one that begins a word counts, lest a long word of such keys be read again for each.
func isWorthReading(before, key string) bool {
	beginsWord := before == "" || strings.ContainsAny(before[len(before)-1:], " \t\"'")
	return secretName(key) != "" || beginsWord && isDoubtful(key)
}

// assignedValue returns the value that follows a key, and how much of rest that takes.
func assignedValue(before, key, rest string) (value string, length int) {
	match := assigned.FindStringSubmatch(rest)
	if match == nil {
		return "", 0
	}
	separator := strings.TrimSpace(match[1])
	length = len(match[0])
	if separator == "" && (!strings.HasPrefix(key, "--") || helpWord.MatchString(rest)) {
		return "", 0
	}
	if match := quoted.FindStringSubmatch(rest[length:]); match != nil {
		value = strings.Join(match[1:], "")
		singleQuoted := match[3] != "" // A shell expands nothing in single quotes.
		if strings.HasPrefix(value, "$") && !singleQuoted && expression.MatchString(value) {
			value = ""
		}
		return value, length + len(match[0])
	}
	value = word.FindString(rest[length:])
	length += len(value)
	if separator == ":" && (isInName(before, match[0]) || sentenceGoesOn(rest[length:])) {
		return "", length
	}
	isSetting := before == "" && separator == "="
	if expression.MatchString(value) || !isSetting && operator.MatchString(value) {
		return "", length
	}
	if strings.HasSuffix(before, "[") { // as in the usage text [--token TOKEN]
		value = strings.TrimSuffix(value, "]")
	}
	return strings.TrimRight(value, `\`), length
}

// isInName reports whether a colon is part of a name or a URL: no space follows it, and its key is
// neither at the start of the line nor a header for curl.
func isInName(beforeKey, separator string) bool {
	return separator == ":" && beforeKey != "" && !curlHeader.MatchString(beforeKey[max(0, len(beforeKey)-12):])
}

// sentenceGoesOn reports whether more words follow a value, as they do after a colon in prose.
func sentenceGoesOn(afterValue string) bool {
	afterValue = strings.TrimSpace(afterValue)
	return afterValue != "" && !strings.ContainsAny(afterValue[:1], quotes+"#")
}
