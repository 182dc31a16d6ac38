// Package printable makes other people's text safe for logs and terminals.
package printable

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Is reports whether s is valid UTF-8 with no invisible character but the space.
func Is(s string) bool {
	for i := range len(s) {
		if s[i] < ' ' || s[i] > '~' {
			return utf8.ValidString(s) && !strings.ContainsFunc(s[i:], func(r rune) bool { return !unicode.IsPrint(r) })
		}
	}
	return true
}

// Escape writes each invisible character of s as a Go escape.
func Escape(s string) string {
	if Is(s) {
		return s
	}
	var out strings.Builder
	for _, r := range s {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

// Clip escapes the first limit bytes of s, and marks a cut with "...".
func Clip(s string, limit int) string {
	if len(s) > limit {
		s = strings.ToValidUTF8(s[:limit], "") + "..."
	}
	return Escape(s)
}
