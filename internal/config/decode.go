package config

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"

	"github.com/credbroker/credbroker/internal/text/printable"
	"github.com/credbroker/credbroker/internal/text/yamltree"
)

const (
	// maxEmbeddedNodes is for a policy that is JSON in a string.
	maxEmbeddedNodes = 100_000
	// Only a list of documents has reason to be larger than this.
	maxFields = 10_000
)

// A decoder fills Go values from the nodes of one document, by their json tags.
//
// The YAML libraries' own decoders stop at the first error or lose the field's
// path, and turn 0123 and "no" into other text. This one reports every problem
// with its line, and keeps scalars as they were written.
type decoder struct {
	input  input
	at     Origin
	report *Report
}

func (d *decoder) errorf(n *yaml.Node, path, format string, args ...any) {
	at := d.at
	at.Line = n.Line
	d.report.Errorf(at, path, format, args...)
}

func (d *decoder) decode(n *yaml.Node, v reflect.Value, path string) {
	n = yamltree.Resolve(n)
	switch {
	case n.Tag == "!!null":
		// A list whose items were commented out must not lift a restriction.
		d.errorf(n, path, "has no value; give it one ({} for an empty object), or remove it")
	case !strings.HasPrefix(n.Tag, "!!") || n.Tag == "!!binary":
		d.errorf(n, path, "has a YAML tag, which is not supported; quote a value that begins with !")
	case v.Type() == reflect.TypeFor[json.RawMessage]():
		d.embedded(n, v, path)
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		d.decode(n, v.Elem(), path)
	case v.Kind() == reflect.Struct:
		d.object(n, v, path)
	case v.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for _, f := range d.fields(n, path) {
			item := reflect.New(v.Type().Elem()).Elem()
			d.decode(f.value, item, join(path, f.name))
			v.SetMapIndex(reflect.ValueOf(f.name), item)
		}
	case v.Kind() == reflect.Slice:
		if n.Kind != yaml.SequenceNode {
			d.errorf(n, path, "must be a list; write [ITEM], or begin each item with a dash")
			return
		}
		v.Set(reflect.MakeSlice(v.Type(), len(n.Content), len(n.Content)))
		for i, item := range n.Content {
			d.decode(item, v.Index(i), index(path, i))
		}
	default:
		d.scalar(n, v, path)
	}
}

func (d *decoder) scalar(n *yaml.Node, v reflect.Value, path string) {
	if n.Kind != yaml.ScalarNode {
		d.errorf(n, path, "must be a single value, not a list or an object")
		return
	}
	text := strings.TrimSpace(n.Value)
	switch v.Kind() {
	case reflect.Bool:
		switch strings.ToLower(text) {
		case "true", "yes", "on":
			v.SetBool(true)
		case "false", "no", "off":
		default:
			d.errorf(n, path, "must be true or false")
		}
	case reflect.Int:
		number, err := strconv.Atoi(text)
		if err != nil {
			d.errorf(n, path, "must be a whole number")
		}
		v.SetInt(int64(number))
	default:
		v.SetString(text)
	}
}

func (d *decoder) object(n *yaml.Node, v reflect.Value, path string) {
	known := fieldsOf(v.Type())
	for _, f := range d.fields(n, path) {
		i := slices.Index(known.names, f.name)
		if i < 0 {
			d.unknown(f, path, known.names)
			continue
		}
		value := v.FieldByIndex(known.indexes[i])
		d.decode(f.value, value, join(path, f.name))
		if namesFile(f.name) {
			d.fileField(value, join(path, f.name))
		}
	}
}

func (d *decoder) unknown(f field, path string, known []string) {
	fix := "the fields here are " + strings.Join(known, ", ")
	if len(known) == 0 {
		fix = "remove it"
	}
	for _, name := range known {
		if strings.EqualFold(strings.TrimSuffix(name, "s"), strings.TrimSuffix(f.name, "s")) {
			fix = "did you mean " + name + "?"
		}
	}
	d.errorf(f.key, join(path, f.name), "unknown field; %s", fix)
}

// embedded reads a JSON document that is written as YAML, or as JSON in a string.
func (d *decoder) embedded(n *yaml.Node, v reflect.Value, path string) {
	if n.Kind == yaml.ScalarNode {
		if !json.Valid([]byte(n.Value)) {
			d.errorf(n, path, "is not valid JSON; give JSON text, or write the object as YAML")
			return
		}
		for inner, err := range yamltree.DocumentsWithin([]byte(strings.TrimSpace(n.Value)), maxEmbeddedNodes) {
			if err != nil {
				d.errorf(n, path, "%v", err)
				return
			}
			setLine(inner, n.Line)
			n = inner
		}
	}
	text, err := json.Marshal(d.plain(n, path))
	if err != nil {
		d.errorf(n, path, "cannot be written as JSON: %v", err)
	}
	v.SetBytes(text)
}

// plain converts a node to what encoding/json would give, except that numbers
// stay text: an account id may begin with a zero.
func (d *decoder) plain(n *yaml.Node, path string) any {
	n = yamltree.Resolve(n)
	switch {
	case n.Kind == yaml.MappingNode:
		object := map[string]any{}
		for _, f := range d.fields(n, path) {
			object[f.name] = d.plain(f.value, join(path, f.name))
		}
		return object
	case n.Kind == yaml.SequenceNode:
		list := make([]any, len(n.Content))
		for i, item := range n.Content {
			list[i] = d.plain(item, index(path, i))
		}
		return list
	case n.Tag == "!!bool":
		return strings.EqualFold(n.Value, "true")
	default:
		var text string
		d.decode(n, reflect.ValueOf(&text).Elem(), path)
		return text
	}
}

type field struct {
	name       string
	key, value *yaml.Node
}

// fields lists a mapping's entries, those merged in with << among them.
func (d *decoder) fields(n *yaml.Node, path string) []field {
	n = yamltree.Resolve(n)
	if n.Kind != yaml.MappingNode {
		d.errorf(n, path, "must be an object with fields; check the indentation")
		return nil
	}
	if len(n.Content) > 2*maxFields {
		d.errorf(n, path, "is over the limit of %d fields in one object; put --- between documents", maxFields)
		return nil
	}
	var own, merged []field
	lines := make(map[string]int, len(n.Content)/2)
	for pair := range slices.Chunk(n.Content, 2) {
		f := field{strings.TrimSpace(yamltree.Resolve(pair[0]).Value), pair[0], yamltree.Resolve(pair[1])}
		switch first, seen := lines[f.name]; {
		case f.key.Tag == "!!merge" && f.value.Kind == yaml.SequenceNode:
			for _, item := range f.value.Content {
				merged = append(merged, d.fields(item, path)...)
			}
		case f.key.Tag == "!!merge":
			merged = append(merged, d.fields(f.value, path)...)
		case seen:
			d.errorf(f.key, join(path, f.name),
				"is also set on line %d; keep one, or put --- between two documents", first)
		default:
			lines[f.name] = f.key.Line
			own = append(own, f)
		}
	}
	for _, f := range merged {
		if _, seen := lines[f.name]; !seen {
			lines[f.name] = f.key.Line
			own = append(own, f)
		}
	}
	return own
}

type structFields struct {
	names   []string
	indexes [][]int
}

var structCache sync.Map // reflect.Type to structFields

func fieldsOf(t reflect.Type) structFields {
	cached, _ := structCache.Load(t)
	known, ok := cached.(structFields)
	if ok {
		return known
	}
	for _, f := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" {
			known.names, known.indexes = append(known.names, name), append(known.indexes, f.Index)
		}
	}
	structCache.Store(t, known)
	return known
}

func setLine(n *yaml.Node, line int) {
	n.Line = line
	for _, child := range n.Content {
		setLine(child, line)
	}
}

func join(path, name string) string {
	name = printable.Clip(name, 64)
	if path == "" {
		return name
	}
	return path + "." + name
}

func index(path string, i int) string { return fmt.Sprintf("%s[%d]", path, i) }
