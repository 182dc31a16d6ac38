package manifest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/credbroker/credbroker/internal/text/yamltree"
)

// rareBreak matches the characters of Unicode at which the parser ends a line too.
const rareBreak = `[\x{85}\x{2028}\x{2029}]`

var (
	// A document begins at such a line wherever it stands, even inside a quoted text.
	documentStart = regexp.MustCompile(`(?m)^---(?:[ \t]|$)`)
	documentHead  = regexp.MustCompile(`\A(?:(?:---)?[ \t]*(?:#.*)?\n)*`)
	// The parser finds a document here, and split does not.
	hiddenStart = regexp.MustCompile(`(?m)` + rareBreak + `---(?:[ \t]|$|` + rareBreak + `)|^---` + rareBreak)
)

// Edit calls edit for each object, and returns the manifest with what that changed. A document in which nothing
// changed stays as it is, byte for byte. An object may have no kind. The errors are worded to follow the file's name.
func Edit(text []byte, edit func(Object) (changed bool, err error)) ([]byte, error) {
	if err := checkSeparators(text); err != nil {
		return nil, err
	}
	var roots []*yaml.Node
	for root, err := range yamltree.Documents(text) {
		if err != nil {
			return nil, err
		}
		roots = append(roots, root)
	}
	parts := split(text)
	// What stands before the first --- may be no document, so the two lists line up at their ends.
	for i, root := range roots {
		root = withoutAliases(root)
		objects, err := collect(nil, root, anyKind)
		if err != nil {
			return nil, err
		}
		anyChanged := false
		for _, o := range objects {
			changed, err := edit(o)
			if err != nil {
				return nil, err
			}
			anyChanged = anyChanged || changed
		}
		if part := len(parts) - len(roots) + i; anyChanged {
			parts[part], err = encode(root, parts[part])
		}
		if err != nil {
			return nil, err
		}
	}
	return bytes.Join(parts, nil), nil
}

// anyKind stands for the kind of an object that has none.
const anyKind = "object"

// checkSeparators refuses a text whose documents split would not find.
func checkSeparators(text []byte) error {
	found := hiddenStart.FindIndex(text)
	if found == nil {
		return nil
	}
	lineBreak, _ := utf8.DecodeRune(bytes.TrimLeft(text[found[0]:], "-"))
	line := 1 + bytes.Count(text[:found[0]], []byte("\n"))
	return fmt.Errorf("has %U beside the --- on line %d; replace it with a plain line break", lineBreak, line)
}

func split(text []byte) (parts [][]byte) {
	start := 0
	for _, found := range documentStart.FindAllIndex(text, -1) {
		parts = append(parts, text[start:found[0]])
		start = found[0]
	}
	return append(parts, text[start:])
}

// withoutAliases returns a copy in which no node has two places, so that a change shows only where it was made.
func withoutAliases(n *yaml.Node) *yaml.Node {
	own := *yamltree.Resolve(n)
	own.Anchor = ""
	if own.Kind == yaml.MappingNode {
		own.Content = nil
		for _, pair := range yamltree.Pairs(n) {
			own.Content = append(own.Content, pair.Key, pair.Value)
		}
	}
	own.Content = slices.Clone(own.Content)
	for i, item := range own.Content {
		own.Content[i] = withoutAliases(item)
	}
	return &own
}

// encode writes a document in place of its old text, as JSON if it was that.
func encode(root *yaml.Node, old []byte) ([]byte, error) {
	var out bytes.Buffer
	if json.Valid(old) {
		err := json.Indent(&out, yamltree.JSON(root), "", "  ")
		return append(out.Bytes(), '\n'), err
	}
	// The parser may have given the comments above the object to the document before, so they are copied as text.
	head := documentHead.Find(old)
	out.Write(head)
	if documentStart.Match(old[len(head):]) { // The object begins on that line.
		out.WriteString("---\n")
	}
	root.HeadComment, root.Content[0].HeadComment = "", ""
	var parsed yaml.Node
	_ = yaml.Unmarshal(old, &parsed) // It is only for the comments below the object.
	document := yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{root}, FootComment: parsed.FootComment}
	root.Style = 0 // kubectl takes a file that begins with { for JSON.
	respell(root, false)
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := encoder.Encode(&document); err != nil {
		return nil, err
	}
	if err := encoder.Close(); err != nil {
		return nil, err
	}
	if !readsAs(out.Bytes(), root) {
		return nil, fmt.Errorf("has a document on line %d that cannot be written again without changing a value; "+
			"remove its comments, or convert it to JSON", root.Line)
	}
	return out.Bytes(), nil
}

// respell avoids the forms in which the encoder changes a value. It adds empty lines to folded text,
// and turns a null that is left out within braces into a string.
func respell(n *yaml.Node, inFlow bool) {
	switch {
	case n.Style&yaml.FoldedStyle != 0:
		n.Style = n.Style&^yaml.FoldedStyle | yaml.LiteralStyle
	case inFlow && n.Tag == "!!null" && n.Value == "":
		n.Value = "null"
	}
	for _, item := range n.Content {
		respell(item, inFlow || n.Style&yaml.FlowStyle != 0)
	}
}

// readsAs reports whether a text is one document, with the values of a node.
func readsAs(text []byte, want *yaml.Node) bool {
	var got []byte
	for root, err := range yamltree.Documents(text) {
		if err != nil {
			return false
		}
		got = append(got, yamltree.JSON(root)...)
	}
	return bytes.Equal(got, yamltree.JSON(want))
}

// Update changes a node that holds one value to hold another. Both are as JSON is decoded.
// What is the same in both keeps its order, its style and its comments.
func Update(n *yaml.Node, from, to any) error {
	fromMap, wasMap := from.(map[string]any)
	toMap, isMap := to.(map[string]any)
	fromList, wasList := from.([]any)
	toList, isList := to.([]any)
	switch {
	case reflect.DeepEqual(from, to):
		return nil
	case wasMap && isMap && len(fromMap) > 0:
		return updateMapping(n, fromMap, toMap)
	case wasList && isList && len(fromList) > 0:
		return updateSequence(n, fromList, toList)
	}
	return n.Encode(to)
}

func updateMapping(n *yaml.Node, from, to map[string]any) error {
	var content []*yaml.Node
	for _, pair := range yamltree.Pairs(n) {
		value, stays := to[pair.Key.Value]
		if !stays {
			continue
		}
		if err := Update(pair.Value, from[pair.Key.Value], value); err != nil {
			return err
		}
		content = append(content, pair.Key, pair.Value)
	}
	for _, key := range slices.Sorted(maps.Keys(to)) {
		if _, had := from[key]; had {
			continue
		}
		var entry yaml.Node
		if err := entry.Encode(map[string]any{key: to[key]}); err != nil {
			return err
		}
		content = append(content, entry.Content...)
	}
	n.Content = content
	return nil
}

// updateSequence knows an item again by its name, as Kubernetes does.
func updateSequence(n *yaml.Node, from, to []any) error {
	nameOf := func(item any) string {
		fields, _ := item.(map[string]any)
		name, _ := fields["name"].(string)
		return name
	}
	places := map[string][]int{}
	for i, item := range from {
		places[nameOf(item)] = append(places[nameOf(item)], i)
	}
	var content []*yaml.Node
	for _, item := range to {
		node, old := &yaml.Node{}, any(nil)
		if left := places[nameOf(item)]; len(left) > 0 {
			node, old = n.Content[left[0]], from[left[0]]
			places[nameOf(item)] = left[1:]
		}
		if err := Update(node, old, item); err != nil {
			return err
		}
		content = append(content, node)
	}
	n.Content = content
	return nil
}
