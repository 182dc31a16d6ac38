// Package manifest reads Kubernetes objects from files, as people save them.
package manifest

import (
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

// Objects returns those of a manifest. Its errors read on from the file's name.
func Objects(text []byte) ([]Object, error) {
	var all []Object
	for document, err := range yamltree.Documents(text) {
		if err == nil {
			all, err = collect(all, document, "")
		}
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// collect needs the kind of a list's items, which the API server leaves out of each.
func collect(all []Object, n *yaml.Node, kind string) (_ []Object, err error) {
	switch n = yamltree.Resolve(n); {
	case n.Tag == "!!null":
		return all, nil
	case n.Kind == yaml.SequenceNode:
		for _, item := range n.Content {
			if all, err = collect(all, item, kind); err != nil {
				return nil, err
			}
		}
		return all, nil
	case n.Kind != yaml.MappingNode:
		return nil, fmt.Errorf("has text on line %d that is no Kubernetes object", n.Line)
	}
	o := Object{Node: n}
	for field, path := range map[*string]string{&o.Kind: "kind", &o.Namespace: "metadata.namespace", &o.Name: "metadata.name"} {
		found, err := Find(n, path)
		if err != nil {
			return nil, err
		} else if found != nil && found.Tag != "!!null" {
			*field = strings.TrimSpace(found.Value)
		}
	}
	if o.Kind == "" && kind == "" && len(n.Content) > 0 {
		return nil, fmt.Errorf("has an object with no kind on line %d; check the indentation, and the --- between documents", n.Line)
	} else if o.Kind == "" {
		o.Kind = kind
	}
	items, err := Find(n, "items")
	if item, isList := strings.CutSuffix(o.Kind, "List"); err == nil && isList && items != nil && len(items.Content) > 0 {
		return collect(all, items, item)
	}
	return append(all, o), err
}

// Find follows a path of keys with dots between. It returns nil if one is missing.
func Find(n *yaml.Node, path string) (*yaml.Node, error) {
	for name := range strings.SplitSeq(path, ".") {
		found := slices.DeleteFunc(yamltree.Pairs(n), func(p yamltree.Pair) bool { return p.Key.Value != name })
		if len(found) == 0 {
			return nil, nil
		} else if len(found) > 1 {
			return nil, fmt.Errorf("has %s on line %d and again on line %d; keep one, or put --- between two documents",
				printable.Clip(name, 64), min(found[0].Key.Line, found[1].Key.Line), max(found[0].Key.Line, found[1].Key.Line))
		}
		n = found[0].Value
	}
	return n, nil
}
