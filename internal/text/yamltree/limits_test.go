package yamltree_test

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/credbroker/credbroker/internal/testing/parsetest"
	"github.com/credbroker/credbroker/internal/testing/seeded"
	"github.com/credbroker/credbroker/internal/text/yamltree"
)

// readAll returns the error that ends the documents, and how many bytes were allocated on the way.
func readAll(documents iter.Seq2[*yaml.Node, error]) (allocated uint64, err error) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for _, err = range documents {
		continue
	}
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc, err
}

func inUTF16(t *testing.T, text string) string {
	encoded, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func TestDenseTextIsStoppedWhileItIsRead(t *testing.T) {
	for name, shape := range parsetest.DenseYAML {
		for _, text := range []string{shape.Text(1 << 20), inUTF16(t, shape.Text(1<<19))} {
			allocated, err := readAll(yamltree.DocumentsWithin([]byte(text), 5000))
			if !errors.Is(err, yamltree.ErrTooManyNodes) || allocated > 8<<20 {
				t.Errorf("%s: allocated %d KiB, and got %v", name, allocated>>10, err)
			}
		}
	}
}

func TestPunctuationInValuesIsFree(t *testing.T) {
	const line = `- ? {"a": [1,2,3]}, b: c # d`
	for _, shape := range []parsetest.Shape{
		{Start: "a: |\n", Item: " " + line + "\n"},
		{Start: "a: >-\n", Item: " " + line + "\n"},
		{Start: "a: '", Item: line + "\n ", End: "'"},
		{Start: `{"a": "`, Item: `\"a\": [1,2,3],\n`, End: `"}`},
		{Start: "a: ", Item: "1,2,3,"},
		{Start: "a: |\n", Item: " echo %TAG%\n"},
		{Start: "a: b\n", Item: "# " + line + "\n"},
	} {
		if _, err := readAll(yamltree.DocumentsWithin([]byte(shape.Text(1<<20)), 100)); err != nil {
			t.Errorf("%q: %v", shape, err)
		}
	}
}

func TestAFilesLimitGrowsWithItsSize(t *testing.T) {
	const credential = `{"apiVersion":"credbroker.io/v1","kind":"Credential","metadata":{"name":"t@"},"spec":{"from":{"envRef":{"name":"A"}},` +
		`"callers":[{"issuer":"p","subject":"s"}],"endpoints":["https://a.test"],"aws":{"roleARN":"arn:aws:iam::123456789012:role/a","passRoles":[]}}},`
	list := parsetest.Shape{Start: `{"kind":"List","items":[`, Item: credential, End: "{}]}"}
	if _, err := readAll(yamltree.Documents([]byte(list.Text(4 << 20)))); err != nil {
		t.Errorf("a list of the shortest Credentials: %v", err)
	}
	allocated, err := readAll(yamltree.Documents([]byte(parsetest.DenseYAML["flow keys"].Text(8 << 20))))
	if !errors.Is(err, yamltree.ErrTooManyNodes) || allocated > 150<<20 {
		t.Errorf("allocated %d MiB, and got %v", allocated>>20, err)
	}
}

func TestCostlyTagsAndDepthAreRefusedEarly(t *testing.T) {
	longPrefix := "%TAG ! " + strings.Repeat("t", 100_000) + "\n---\n[" + strings.Repeat("!a b,", 1000) + "]"
	for text, want := range map[string]string{
		longPrefix:             "%TAG directives",
		inUTF16(t, longPrefix): "%TAG directives",
		parsetest.Shape{Item: "%TAG !@! a\n", End: "---\na"}.Text(10_000): "%TAG directives",
		strings.Repeat("- ", 9000):                                        "100 levels",
		strings.Repeat("[\n", 9000):                                       "100 levels",
		"%TAG !e! tag:a.test,2026:\n--- !e!a b":                           "<nil>",
	} {
		allocated, err := readAll(yamltree.Documents([]byte(text)))
		if !strings.Contains(fmt.Sprint(err), want) || allocated > 2<<20 { // The race detector doubles it.
			t.Errorf("%.40q: allocated %d KiB, and got %v, want %s", text, allocated>>10, err, want)
		}
	}
}

func nodesIn(n *yaml.Node) int {
	count := 1
	for _, child := range n.Content {
		count += nodesIn(child)
	}
	return count
}

func TestEstimateBoundsTheNodes(t *testing.T) {
	seeded.Fewer(t, 20_000)
	pieces := rapid.SampledFrom([]string{
		"a", "a:", `"a"`, ":", ": ", "-", "- ", "?", "? ", ",", "[", "]", "{", "}", "\n", "\n ", " ", "\t", "\r", "\u2028", " #", "&a ", "!a ", "|",
	})
	rapid.Check(t, func(t *rapid.T) {
		around := rapid.SampledFrom([][2]string{{"", "\n"}, {"[", "]\n"}, {"{", "}\n"}}).Draw(t, "around")
		item := strings.Join(rapid.SliceOfN(pieces, 1, 5).Draw(t, "item"), "")
		text := []byte(around[0] + strings.Repeat(item, 20) + around[1])
		var document yaml.Node
		if yaml.NewDecoder(bytes.NewReader(text)).Decode(&document) != nil {
			return
		}
		var estimate yamltree.Estimate
		_, _ = estimate.Write(text)
		if built := nodesIn(document.Content[0]); built > 1+estimate.Nodes*3/2 {
			t.Fatalf("%q has %d nodes, and the estimate is %d", text, built, estimate.Nodes)
		}
	})
}
