package exposure

import (
	"html"
	"iter"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/credbroker/credbroker/internal/cli/credctl/unpack"
)

// quotings are the ways to write a character as others. Each undo leaves alone what it does not know, since it gets
// a whole file, of which only a part may be quoted. The one that is most often outermost comes first.
var quotings = []struct {
	name string
	undo func(string) string
}{
	{"shell quotes", replacing(`'\''`, `'`)},
	{"shell quotes", replacing(`'"'"'`, `'`)},
	{"escapes", undoBackslashes},
	{"quoted-printable", undoQuotedPrintable},
	{"percent", func(text string) string { return unpack.HexEscapes(text, "%") }},
	{"YAML quotes", replacing(`''`, `'`)},
	{"XML", html.UnescapeString},
}

func replacing(old, with string) func(string) string {
	return func(text string) string { return strings.ReplaceAll(text, old, with) }
}

var softBreaks = strings.NewReplacer("=\r\n", "", "=\n", "")

func undoQuotedPrintable(text string) string {
	for _, declaration := range []string{"quoted-printable", "Quoted-Printable", "QUOTED-PRINTABLE"} {
		if strings.Contains(text, declaration) {
			return unpack.HexEscapes(softBreaks.Replace(text), "=")
		}
	}
	return text
}

// undoBackslashes undoes one level of the escapes of JSON, YAML, INI, HCL and shells.
func undoBackslashes(text string) string {
	if !strings.Contains(text, `\`) {
		return text
	}
	var plain strings.Builder
	plain.Grow(len(text))
	for {
		at := strings.IndexByte(text, '\\')
		if at < 0 || at == len(text)-1 {
			plain.WriteString(text)
			return plain.String()
		}
		plain.WriteString(text[:at])
		text = undoEscape(&plain, text[at:])
	}
}

// undoEscape writes what the escape at the start of a text stands for, and returns the rest.
func undoEscape(plain *strings.Builder, text string) string {
	const unitLength = len(`\u0000`)
	switch next := text[1]; {
	case next == '\n': // The line goes on.
		return strings.TrimLeft(text[2:], " \t")
	case !isAlphanumeric(next):
		plain.WriteByte(next)
		return text[2:]
	case next == 'u' && len(text) >= 2*unitLength && strings.HasPrefix(text[unitLength:], `\u`):
		high, _ := strconv.ParseUint(text[2:unitLength], 16, 16) // Zero is no surrogate.
		low, _ := strconv.ParseUint(text[unitLength+2:2*unitLength], 16, 16)
		if utf16.IsSurrogate(rune(high)) {
			plain.WriteRune(utf16.DecodeRune(rune(high), rune(low)))
			return text[2*unitLength:]
		}
	}
	char, _, rest, err := strconv.UnquoteChar(text, '"')
	if err != nil {
		plain.WriteByte('\\')
		return text[1:]
	}
	plain.WriteRune(char)
	return rest
}

const (
	// shortestRun is the base64 of the shortest needle that is not weak. A weak one has its base64 as a needle.
	shortestRun = (shortestStrong*4 + 2) / 3
	// wrappedLine is the length from which a line of base64 may go on in the next.
	wrappedLine = 60
	// gzipInBase64 is how most gzip streams begin.
	gzipInBase64 = "H4sIA"
)

var inBase64 = func() (table [256]bool) {
	for b := range byte(utf8.RuneSelf) {
		table[b] = isAlphanumeric(b) || strings.IndexByte("+/-_", b) >= 0
	}
	return table
}()

// base64Runs yields where each stretch of a text begins and ends that could be base64, on one line or several.
func base64Runs(text string) iter.Seq2[int, int] {
	return func(yield func(start, end int) bool) {
		for start := 0; start < len(text); start++ {
			if !inBase64[text[start]] {
				continue
			}
			end := endOfRun(text, start)
			if end-start >= shortestRun && !yield(start, end) {
				return
			}
			start = end
		}
	}
}

func endOfRun(text string, line int) int {
	for {
		end := line
		for end < len(text) && inBase64[text[end]] {
			end++
		}
		if end-line < wrappedLine {
			return end
		}
		line = len(text) - len(strings.TrimLeft(text[end:], " \t\r\n"))
		// Neither the end of a PEM block nor another gzip stream is a part of the run.
		if line == end || strings.HasPrefix(text[line:], "--") || strings.HasPrefix(text[line:], gzipInBase64) {
			return end
		}
	}
}
