// Package providerspec reads the spec.providerSpec.value of a machine-controller
// Machine as the controller does, and refuses what it could read in another way.
// Every error is a *fault.Error that names the field, and quotes no value.
package providerspec

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/secret"
)

const (
	// MaxSize is the largest spec, in bytes.
	MaxSize = 1 << 20
	section = "cloudProviderSpec"
)

// A Spec is a provider spec that can be changed, and written again.
type Spec struct {
	Provider Provider
	// Fields has one for each of the provider's Keys, whether or not the spec sets it.
	Fields []*Field

	text    []byte // nil once it is out of date
	root    *node
	section *node
}

// A Field is a Key, and what the spec says there.
type Field struct {
	Key
	Value
	node *node
}

// Name returns the field's place in the spec.
func (f *Field) Name() string { return section + "." + f.Path }

// Refuse returns an error about the field. Its text reads on from the field's name.
func (f *Field) Refuse(reason fault.Reason, format string, args ...any) *fault.Error {
	return fault.New(reason, format, args...).At(f.Name())
}

// Parse reads a provider spec.
func Parse(text []byte) (*Spec, error) {
	if len(text) > MaxSize {
		return nil, fault.New(fault.InvalidRequest, "the provider spec is over the limit of %d MiB", MaxSize>>20)
	}
	root, err := parseTree(text)
	if err != nil {
		return nil, err
	} else if err := root.checkFolding(); err != nil {
		return nil, err
	}
	s := &Spec{text: text, root: root, section: root.get(section)}
	name, err := root.get("cloudProvider").text()
	if err != nil || name == "" {
		return nil, fault.New(fault.InvalidRequest,
			"must name the provider; the spec to give is the value of spec.providerSpec.value").At("cloudProvider")
	}
	var known bool
	s.Provider, known = Find(name)
	if known && s.Provider.Keys == nil { // The controller reads no credential, and needs no section.
		return s, s.checkRest(root)
	}
	if s.section == nil || !s.section.isObject() {
		return nil, fault.New(fault.InvalidRequest, "must be an object").At(section)
	} else if err := s.section.checkFolding(); err != nil {
		return nil, err
	}
	if !known {
		return nil, fault.New(fault.SpecRefused,
			"is not one whose fields the broker knows, so it gets no credential of the platform's; check the spelling").At("cloudProvider")
	}
	for _, key := range s.Provider.Keys {
		if name == "baremetal" && s.section.first([]string{"driver", "driverSpec"}) != nil {
			key.Path = "driverSpec." + key.Path
		}
		f := &Field{Key: key}
		f.node, err = s.find(key.Path)
		if err != nil {
			return nil, err
		}
		f.Value, err = f.node.value(key.Role)
		if err != nil {
			return nil, err
		}
		s.Fields = append(s.Fields, f)
	}
	if err := s.checkRest(root); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Spec) find(path string) (*node, error) {
	n := s.section
	for name := range strings.SplitSeq(path, ".") {
		if n.isNull() {
			return nil, nil
		}
		if !n.isObject() {
			return nil, n.malformed("must be an object")
		} else if n != s.section {
			if err := n.checkFolding(); err != nil {
				return nil, err
			}
		}
		n = n.get(name)
	}
	return n, nil
}

// checkRest looks at the fields that are not in the table.
func (s *Spec) checkRest(n *node) error {
	if slices.ContainsFunc(s.Fields, func(f *Field) bool { return f.node == n }) {
		return nil
	}
	if n.first(envRefKeys) != nil {
		denial := n.malformed(
			"has an env-ref, but is no field that the broker knows to hold a credential or to steer the connection; " +
				"give it a value")
		denial.Reason = fault.SpecRefused
		return denial
	} else if n.first(referenceKeys) != nil {
		_, err := n.value(Identifier)
		return err
	}
	for _, child := range n.children {
		if err := s.checkRest(child); err != nil {
			return err
		}
	}
	return nil
}

// IsOverridden reports whether a field has no effect, because another is set.
func (s *Spec) IsOverridden(f *Field) bool {
	return slices.ContainsFunc(s.Fields, func(other *Field) bool {
		return !other.Text.Empty() && slices.Contains(s.Provider.Overrides[other.Path], f.Path)
	})
}

// Set gives a field a plain value, or removes it if that is empty.
func (s *Spec) Set(f *Field, text string) {
	if text == "" && f.node == nil {
		return
	}
	s.text, f.Value = nil, Value{Text: secret.New(text)}
	if text == "" {
		f.node.parent.children, f.node = slices.DeleteFunc(f.node.parent.children,
			func(n *node) bool { return n == f.node }), nil
		return
	}
	if f.node == nil { // Only fields with no dot are ever added.
		f.node = &node{parent: s.section, name: f.Path}
		s.section.children = append(s.section.children, f.node)
	}
	f.node.delim, f.node.children, f.node.scalar = 0, nil, text
	if on, err := strconv.ParseBool(text); err == nil && f.Role == Insecure {
		f.node.scalar = on
	}
}

// JSON returns the spec: byte for byte as it came, unless it was changed.
func (s *Spec) JSON() []byte {
	if s.text == nil {
		var out bytes.Buffer
		s.root.write(&out)
		s.text = out.Bytes()
	}
	return s.text
}
