package providerspec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/text/printable"
)

const (
	maxDepth = 100
	// MaxValues is the most values in a spec, with its objects and lists.
	MaxValues = 10_000
)

// A node is JSON with its order kept. encoding/json alone would hide a repeated key.
type node struct {
	scalar   any // a string, json.Number, bool or nil
	delim    json.Delim
	children []*node

	parent *node
	name   string // in its parent, if that is an object
}

func (n *node) isObject() bool { return n.delim == '{' }

// path is worked out only for an error, so that a deep tree costs no more than its size.
func (n *node) path() string {
	switch {
	case n.parent == nil:
		return ""
	case !n.parent.isObject():
		return fmt.Sprintf("%s[%d]", n.parent.path(), slices.Index(n.parent.children, n))
	}
	return strings.TrimPrefix(n.parent.path()+"."+printable.Clip(n.name, 64), ".")
}

func (n *node) malformed(format string, args ...any) *fault.Error {
	return fault.New(fault.InvalidRequest, format, args...).At(printable.Clip(n.path(), 400))
}

func parseTree(text []byte) (*node, error) {
	notJSON := fault.New(fault.InvalidRequest,
		"the provider spec must be one JSON object, in UTF-8: the value of spec.providerSpec.value")
	decoder, root := json.NewDecoder(bytes.NewReader(text)), &node{}
	decoder.UseNumber()
	err := root.read(decoder, 1, new(MaxValues))
	if _, ours := errors.AsType[*fault.Error](err); ours {
		return nil, err
	}
	if _, end := decoder.Token(); err != nil || end != io.EOF || !root.isObject() || !utf8.Valid(text) {
		return nil, notJSON // The decoder's error may quote a secret.
	}
	return root, nil
}

func (n *node) read(decoder *json.Decoder, depth int, valuesLeft *int) error {
	*valuesLeft--
	if *valuesLeft < 0 {
		return fault.New(fault.InvalidRequest,
			"the provider spec is over the limit of %d values; write long data as one string", MaxValues)
	}
	if depth > maxDepth {
		return fault.New(fault.InvalidRequest,
			"the provider spec is nested deeper than the limit of %d levels", maxDepth)
	}
	first, err := decoder.Token()
	n.delim, _ = first.(json.Delim)
	if n.delim == 0 {
		n.scalar = first
		return err
	}
	seen := map[string]bool{}
	for decoder.More() {
		child := &node{parent: n}
		n.children = append(n.children, child)
		if n.isObject() {
			key, err := decoder.Token()
			if err != nil {
				return err
			}
			child.name, _ = key.(string)
			if seen[child.name] {
				return child.malformed("is set twice, and the controller would take the last; keep one")
			}
			seen[child.name] = true
		}
		if err := child.read(decoder, depth+1, valuesLeft); err != nil {
			return err
		}
	}
	_, err = decoder.Token()
	return err
}

// fold returns the same text for all keys that encoding/json takes for one.
func fold(key string) string {
	return strings.Map(func(r rune) rune {
		least := r
		for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
			least = min(least, other)
		}
		return least
	}, key)
}

// checkFolding is for an object that the controller reads into a struct.
func (n *node) checkFolding() error {
	seen := map[string]*node{}
	for _, child := range n.children {
		if first := seen[fold(child.name)]; first != nil {
			return child.malformed("and %s are one field to the controller, which ignores case; keep one",
				printable.Clip(first.name, 64))
		}
		seen[fold(child.name)] = child
	}
	return nil
}

// get finds a key as the controller would. It returns nil if there is none.
func (n *node) get(name string) *node {
	if n != nil && n.isObject() {
		for _, child := range n.children {
			if strings.EqualFold(child.name, name) {
				return child
			}
		}
	}
	return nil
}

func (n *node) isNull() bool { return n == nil || n.delim == 0 && n.scalar == nil }

func (n *node) write(out *bytes.Buffer) {
	if n.delim == 0 {
		text, _ := json.Marshal(n.scalar) // It came from JSON.
		out.Write(text)
		return
	}
	out.WriteString(n.delim.String())
	for i, child := range n.children {
		if i > 0 {
			out.WriteByte(',')
		}
		if n.isObject() {
			(&node{scalar: child.name}).write(out)
			out.WriteByte(':')
		}
		child.write(out)
	}
	out.WriteByte(map[json.Delim]byte{'{': '}', '[': ']'}[n.delim])
}
