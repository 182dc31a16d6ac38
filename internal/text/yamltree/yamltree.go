// Package yamltree reads YAML and JSON as nodes, within limits.
package yamltree

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"

	"github.com/credbroker/credbroker/internal/text/printable"
)

const (
	maxDepth = 100
	// Aliases may add this many nodes to a file, and ten for each one written.
	aliasAllowance = 10_000
)

var errTooDeep = fmt.Errorf("is nested deeper than the limit of %d levels", maxDepth)

// Documents yields the root of each document of a file, and ends at the first error. The error
// is worded to follow the file's name, and comes with the document's root if that was parsed.
func Documents(text []byte) iter.Seq2[*yaml.Node, error] {
	return documents(text, func(bytesRead int) int { return max(fileNodes, bytesRead/bytesPerNode) })
}

// DocumentsWithin is Documents with a fixed limit on the nodes of all documents together.
func DocumentsWithin(text []byte, nodes int) iter.Seq2[*yaml.Node, error] {
	return documents(text, func(int) int { return nodes })
}

func documents(raw []byte, limit func(bytesRead int) int) iter.Seq2[*yaml.Node, error] {
	return func(yield func(*yaml.Node, error) bool) {
		text := respell(fromUTF16(raw))
		if err := checkTagDirectives(text); err != nil {
			yield(nil, err)
			return
		}
		allowance := aliasAllowance // All documents share it.
		decoder, source := newDecoder(text, limit)
		for {
			var document yaml.Node
			err := decoder.Decode(&document)
			switch {
			case source.err != nil:
				yield(nil, source.err)
				return
			case errors.Is(err, io.EOF):
				return
			case err != nil:
				problem := quotedName.ReplaceAllString(strings.TrimPrefix(err.Error(), "yaml: "), "anchor")
				yield(nil, fmt.Errorf("is not valid YAML or JSON: %s; %s", printable.Clip(problem, 200), syntaxHint(text)))
				return
			}
			err = checkSize(document.Content[0], &allowance)
			more := yield(document.Content[0], err)
			if !more || err != nil {
				return
			}
		}
	}
}

// fromUTF16 decodes UTF-16 as the parser would, so that the checks before it see the same text.
func fromUTF16(text []byte) []byte {
	if !bytes.HasPrefix(text, []byte("\xff\xfe")) && !bytes.HasPrefix(text, []byte("\xfe\xff")) {
		return text
	}
	decoder := unicode.UTF16(unicode.BigEndian, unicode.ExpectBOM).NewDecoder()
	text, _ = decoder.Bytes(text) // It fails only without the mark.
	return text
}

// A secret that begins with * is taken for an alias, whose name the parser quotes.
var quotedName = regexp.MustCompile(`anchor '.*'`)

// An escape of JSON: a pair of surrogates, or any other, so that \\ is passed over whole.
var jsonEscape = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|\\.`)

// respell rewrites the escapes that JSON has and this YAML parser lacks.
func respell(text []byte) []byte {
	if bytes.IndexByte(text, '\\') < 0 || !json.Valid(text) {
		return text
	}
	return jsonEscape.ReplaceAllFunc(text, func(escape []byte) []byte {
		var letter string
		if string(escape) == `\/` {
			return escape[1:]
		} else if len(escape) == 2 || json.Unmarshal(slices.Concat([]byte(`"`), escape, []byte(`"`)), &letter) != nil {
			return escape
		}
		return fmt.Appendf(nil, `\U%08x`, []rune(letter)[0])
	})
}

func syntaxHint(text []byte) string {
	switch {
	case bytes.Contains(text, []byte("\n\t")):
		return "YAML is indented with spaces, and this file has tabs"
	case bytes.Contains(text, []byte("\u00a0")):
		return "this file has non-breaking spaces; replace them with plain ones"
	default:
		return "check the indentation and quotes there, and quote a value that begins with *"
	}
}

// Resolve returns what an alias stands for, and any other node as it is.
func Resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// A Pair is an entry of a mapping.
type Pair struct{ Key, Value *yaml.Node }

// Pairs lists a mapping's own entries, and then those that << adds. It returns nil
// for anything else. A key is there twice wherever parsers differ on which wins:
// if it is repeated, or a << comes after it.
func Pairs(n *yaml.Node) (pairs []Pair) {
	if n == nil || Resolve(n).Kind != yaml.MappingNode {
		return nil
	}
	var merged []Pair
	var mergedAfter []int // how many own entries came before each
	for entry := range slices.Chunk(Resolve(n).Content, 2) {
		p := Pair{Resolve(entry[0]), Resolve(entry[1])}
		if p.Key.Tag != "!!merge" {
			pairs = append(pairs, p)
			continue
		}
		for _, more := range mergedFrom(p.Value) {
			merged, mergedAfter = append(merged, more), append(mergedAfter, len(pairs))
		}
	}
	if merged == nil {
		return pairs
	}
	place := map[string]int{}
	for i, p := range pairs {
		place[p.Key.Value] = i + 1
	}
	for i, p := range merged {
		if place[p.Key.Value] <= mergedAfter[i] {
			pairs = append(pairs, p)
		}
	}
	return pairs
}

// mergedFrom lets the first mapping of a list win, as all parsers do.
func mergedFrom(n *yaml.Node) (pairs []Pair) {
	if n.Kind != yaml.SequenceNode {
		return Pairs(n)
	}
	from := map[string]int{}
	for i, item := range n.Content {
		for _, p := range Pairs(item) {
			if first, seen := from[p.Key.Value]; !seen || first == i {
				from[p.Key.Value], pairs = i, append(pairs, p)
			}
		}
	}
	return pairs
}

// checkSize refuses a document that is too deep, or that its aliases would blow up.
func checkSize(root *yaml.Node, budget *int) error {
	*budget += 10 * countNodes(root)
	var walk func(n *yaml.Node, depth int) error
	walk = func(n *yaml.Node, depth int) error {
		if depth > maxDepth {
			return errTooDeep
		}
		*budget -= weight(Resolve(n))
		if *budget < 0 {
			return errors.New("has YAML aliases that expand past the limit of ten times its size; write the values out")
		}
		for _, child := range Resolve(n).Content {
			if err := walk(child, depth+1); err != nil {
				return err
			}
		}
		return nil
	}
	return walk(root, 1)
}

func countNodes(n *yaml.Node) int {
	count := weight(n)
	for _, child := range n.Content {
		count += countNodes(child)
	}
	return count
}

// weight counts a long scalar as several nodes, since each use of it is work.
func weight(n *yaml.Node) int { return 1 + len(n.Value)/64 }
