package textfile

import (
	"fmt"
	"strings"
	"testing"
)

func TestDecode(t *testing.T) {
	for _, c := range []struct{ name, raw, text, problem string }{
		{"empty", "", "", ""},
		{"one byte", "a", "a", ""},
		{"UTF-8 with a mark", "\ufeffé\r\n", "é\n", ""},
		{"a replacement character that was saved", "a\ufffdb", "a\ufffdb", ""},
		{"UTF-16LE", "\xff\xfea\x00\xe9\x00", "aé", ""},
		{"UTF-16BE", "\xfe\xff\x00a\x00\xe9", "aé", ""},
		{"invalid UTF-8", "a\n\xe9", "", "is not UTF-8 or UTF-16 text (line 2)"},
		{"invalid UTF-8 after a mark", "\ufeffa\xe9", "", "is not UTF-8 or UTF-16 text (line 1)"},
		{"UTF-16LE without a mark", "\xe9\x00a\x00", "", "UTF-16 without a byte order mark"},
		{"UTF-16BE without a mark", "\x00a\x00b", "", "UTF-16 without a byte order mark"},
		{"UTF-16 cut short", "\xff\xfea\x00b", "", "breaks off in mid-character"},
	} {
		text, err := Decode([]byte(c.raw))
		if string(text) != c.text || (err == nil) != (c.problem == "") || !strings.Contains(fmt.Sprint(err), c.problem) {
			t.Errorf("%s: got %q, %v", c.name, text, err)
		}
	}
}
