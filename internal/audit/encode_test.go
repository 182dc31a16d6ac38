package audit

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
)

// Every field is filled by reflection, so one that appendLine does not know fails this test.
func TestEveryFieldIsWritten(t *testing.T) {
	now := time.Now().UTC()
	for text, want := range map[string]string{
		"plain": "plain", `a"b\c<é>`: `a"b\c<é>`, "a\n\x1b[2J\u202e": `a\n\x1b[2J\u202e`, strings.Repeat("x", 3000): strings.Repeat("x", maxField) + "...",
	} {
		fill := func(text string) (e Entry) {
			for _, field := range reflect.ValueOf(&e).Elem().Fields() {
				field.Set(reflect.ValueOf(map[reflect.Kind]any{reflect.Bool: false, reflect.String: text, reflect.Int: 7, reflect.Struct: now, reflect.Slice: []string{text, text}}[field.Kind()]))
			}
			return e
		}
		written, read := fill(text), Entry{}
		line := written.appendLine(nil, now)
		if err := json.Unmarshal(line, &read); err != nil || strings.Count(string(line), "\n") != 1 {
			t.Fatalf("%s: %v", line, err)
		}
		if diff := cmp.Diff(fill(want), read); diff != "" {
			t.Error(diff)
		}
	}
}

func TestNoTextOfACallersKeepsAPlaceholder(t *testing.T) {
	text := placeholder.New(secret.New("a key"), "acme", "acme", 1).Secret().Reveal()
	e := Entry{
		Reference: text, Endpoint: text, Detail: text, Operation: text, CloudRequestID: text,
		Machine: text, Selector: text, Note: text,
	}
	if line := string(e.appendLine(nil, time.Now())); strings.Contains(line, text) {
		t.Errorf("the line has a placeholder: %s", line)
	}
}
