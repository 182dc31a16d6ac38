package secret

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"
)

func TestValueDoesNotPrint(t *testing.T) {
	v := New("hunter2")
	holder := struct {
		Open   Value
		closed Value
	}{v, v}
	var out strings.Builder
	for _, thing := range []any{v, &v, holder, &holder, []Value{v}, map[string]Value{"k": v}} {
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%x", "%d"} {
			fmt.Fprintf(&out, verb, thing)
		}
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "v", thing)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "v", thing)
		if err := json.NewEncoder(&out).Encode(thing); err != nil {
			t.Fatal(err)
		}
	}
	if text := out.String(); strings.Contains(text, "hunter2") || strings.Contains(text, "68756e") || !strings.Contains(text, Mask) || v.Reveal() != "hunter2" {
		t.Error(text)
	}
}
