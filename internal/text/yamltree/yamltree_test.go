package yamltree_test

import (
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/text/yamltree"
)

func TestJSON(t *testing.T) {
	aliases := "a: &a [" + strings.Repeat("x,", 70) + "]\nb: [" + strings.Repeat("*a,", 70) + "]\n---\n"
	for text, want := range map[string]string{
		`{<<: {a: 1, b: 2}, a: 3}`:        `{"a":3,"b":2}`,
		`{<<: [{a: 1}, {a: 2}]}`:          `{"a":1}`,
		`{a: 1, <<: {a: 2}}`:              `{"a":1,"a":2}`,
		`{<<: {a: 1, a: 2}}`:              `{"a":1,"a":2}`,
		`[no, "no", 010, ~, 2026-12-25]`:  `[false,"no",8,null,"2026-12-25"]`,
		`["\ud83d\ude00 \\ud83d \/ \\/"]`: `["😀 \\ud83d / \\/"]`,
		`a: *hunter2`:                     "unknown anchor referenced",
		strings.Repeat(aliases, 20):       "aliases that expand past the limit",
	} {
		got := ""
		for n, err := range yamltree.Documents([]byte(text)) {
			if err != nil {
				got = err.Error()
			} else {
				got = string(yamltree.JSON(n))
			}
		}
		if !strings.Contains(got, want) {
			t.Errorf("%.60s: got %.200s, want %s", text, got, want)
		}
	}
}
