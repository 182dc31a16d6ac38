package manifest_test

import (
	"fmt"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	kubeyaml "sigs.k8s.io/yaml"

	"github.com/credbroker/credbroker/internal/cli/credctl/manifest"
)

// mark adds the field "z: edited" to each Pod.
func mark(text string) (string, error) {
	out, err := manifest.Edit([]byte(text), func(o manifest.Object) (bool, error) {
		if o.Kind != "Pod" {
			return false, nil
		}
		o.Content = append(o.Content,
			&yaml.Node{Kind: yaml.ScalarNode, Value: "z"}, &yaml.Node{Kind: yaml.ScalarNode, Value: "edited"})
		return true, nil
	})
	return string(out), err
}

// asKubectlReads uses another parser than Edit does.
func asKubectlReads(t *testing.T, text string) string {
	t.Helper()
	read, err := kubeyaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return string(read)
}

func TestEditKeepsOtherValues(t *testing.T) {
	fields := []string{"a: {b: , c}\n", "a: [yes, 'no', 0644, ~]\n", "a: one\n\n  two\n", "a: 'one\n\n   two'\n"}
	for _, place := range []string{"a: ", "a:\n- ", "a: !!str "} {
		for _, header := range []string{">", ">-", ">+", ">2", "|", "|+", "|2"} {
			for _, lines := range []string{
				"  run\n    --flag\n  done\n", "  one\n  two\n\n  three\n\n", "\n  late\n", "   deep\n   er\n", "  a\n  \tb\n",
			} {
				fields = append(fields, place+header+"\n"+lines)
			}
		}
	}
	for _, field := range fields {
		text := "kind: Pod\n" + field
		got, err := mark(text)
		if err != nil || asKubectlReads(t, got) != asKubectlReads(t, text+"z: edited\n") {
			t.Errorf("%q became %q, with the error %v", text, got, err)
		}
	}
}

func TestEditRefusesToChangeOtherValues(t *testing.T) {
	// The comment is copied up to the line feed, and so with the field that follows it.
	got, err := mark("kind: Secret\n---\n# note\u2028a: b\nkind: Pod\n")
	if got != "" || !strings.Contains(fmt.Sprint(err), "line 4 that cannot be written again") {
		t.Errorf("got %q, and the error %v", got, err)
	}
}

func TestEditRefusesUnusualLineBreaksAtASeparator(t *testing.T) {
	for _, lineBreak := range []string{"\u2028", "\u2029", "\u0085"} {
		for _, separator := range []string{lineBreak + "---\n", "\n---" + lineBreak, lineBreak + "--- # next\n"} {
			for _, start := range []string{"", "---\n"} {
				text := start + "kind: Pod" + separator + "kind: Secret\n"
				got, err := mark(text)
				if want := fmt.Sprintf("%U beside", []rune(lineBreak)[0]); got != "" || !strings.Contains(fmt.Sprint(err), want) {
					t.Errorf("%q became %q, with the error %v", text, got, err)
				}
			}
		}
	}
	const harmless = "kind: Secret\na: \"b\u2028---c\"\n---\nkind: Pod\n"
	if got, err := mark(harmless); got != harmless+"z: edited\n" {
		t.Errorf("got %q, and the error %v", got, err)
	}
}
