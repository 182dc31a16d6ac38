// Package manifest reads Kubernetes objects from files, as people save them.
package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/credbroker/credbroker/internal/text/printable"
	"github.com/credbroker/credbroker/internal/text/yamltree"
)

// MaxSize is the largest manifest, in bytes.
const MaxSize = 64 << 20

// An Object is one document, or one item of a list.
type Object struct {
	*yaml.Node
	Kind, Namespace, Name string
}

// Objects returns the objects of a manifest. Its errors are worded to follow the file's name.
func Objects(text []byte) ([]Object, error) {
	var all []Object
	for document, err := range yamltree.Documents(text) {
		if err != nil {
			return nil, err
		}
		all, err = collect(all, document, "")
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// collect appends the objects in n to all. An object with no kind gets itemKind, since the API server
// leaves the kind out of a list's items.
func collect(all []Object, n *yaml.Node, itemKind string) (_ []Object, err error) {
	n = yamltree.Resolve(n)
	switch {
	case n.Tag == "!!null":
		return all, nil
	case n.Kind == yaml.SequenceNode:
		for _, item := range n.Content {
			all, err = collect(all, item, itemKind)
			if err != nil {
				return nil, err
			}
		}
		return all, nil
	case n.Kind != yaml.MappingNode:
		return nil, fmt.Errorf("has text on line %d that is no Kubernetes object", n.Line)
	}
	o, err := identify(n)
	if err != nil {
		return nil, err
	}
	o.Kind = cmp.Or(o.Kind, itemKind)
	if o.Kind == "" && len(n.Content) > 0 {
		return nil, fmt.Errorf("has an object with no kind on line %d; "+
			"check the indentation, and the --- between documents", n.Line)
	}
	items, err := Find(n, "items")
	if err != nil {
		return nil, err
	}
	if kind, isList := strings.CutSuffix(o.Kind, "List"); isList && items != nil && len(items.Content) > 0 {
		return collect(all, items, kind)
	}
	return append(all, o), nil
}

// identify reads an object's kind, namespace and name. Any of them may be empty.
func identify(n *yaml.Node) (Object, error) {
	kind, kindErr := findText(n, "kind")
	namespace, namespaceErr := findText(n, "metadata.namespace")
	name, nameErr := findText(n, "metadata.name")
	return Object{Node: n, Kind: kind, Namespace: namespace, Name: name}, cmp.Or(kindErr, namespaceErr, nameErr)
}

// findText returns the trimmed value at a path, or "" if it is missing or null.
func findText(n *yaml.Node, path string) (string, error) {
	found, err := Find(n, path)
	if found == nil || found.Tag == "!!null" {
		return "", err
	}
	return strings.TrimSpace(found.Value), nil
}

// Find follows a path of keys with dots between. It returns nil if one is missing.
func Find(n *yaml.Node, path string) (*yaml.Node, error) {
	for name := range strings.SplitSeq(path, ".") {
		found := slices.DeleteFunc(yamltree.Pairs(n), func(p yamltree.Pair) bool { return p.Key.Value != name })
		if len(found) == 0 {
			return nil, nil
		}
		if len(found) > 1 {
			a, b := found[0].Key.Line, found[1].Key.Line
			return nil, fmt.Errorf("has %s on line %d and again on line %d; keep one, or put --- between two documents",
				printable.Clip(name, 64), min(a, b), max(a, b))
		}
		n = found[0].Value
	}
	return n, nil
}
