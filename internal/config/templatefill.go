package config

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
)

// A filler returns a part of a template's spec with a Secret's values in place of the variables. It copies only
// what leads to a variable, and shares the rest with the template. The values must have passed their blanks' checks.
type filler func(SecretMeta) reflect.Value

// A compiler finds the variables of a template. It works on the decoded spec, so a value never meets a parser of
// documents, and a field that a spec gains later needs nothing here.
type compiler struct {
	template *Template
	report   *Report
}

// compile returns nil if v has no variable. name is that of the nearest field.
func (c compiler) compile(v reflect.Value, path, name string) filler {
	if v.Type() == reflect.TypeFor[json.RawMessage]() {
		return c.embedded(v.Bytes(), path)
	}
	switch v.Kind() {
	case reflect.String:
		return c.text(v, path, name)
	case reflect.Struct:
		return c.object(v, path)
	case reflect.Slice:
		return c.list(v, path, name)
	case reflect.Map:
		return c.mapping(v, path, name)
	case reflect.Pointer, reflect.Interface:
		if v.IsNil() {
			return nil
		}
		fill := c.compile(v.Elem(), path, name)
		if fill == nil || v.Kind() == reflect.Interface {
			return fill
		}
		return func(secret SecretMeta) reflect.Value { return pointerTo(fill(secret)) }
	default:
		return nil
	}
}

func (c compiler) text(v reflect.Value, path, name string) filler {
	t := c.template
	text, err := parseText(v.String())
	if err != nil {
		c.report.Errorf(t.Origin, path, "%v", err)
		return nil
	}
	if name == "endpoints" || name == "paths" || name == "probe" {
		t.noteWords(text.literals)
	}
	switch {
	case len(text.variables) == 0:
		return nil
	case strings.HasPrefix(path, "spec.forEachSecret"):
		c.report.Errorf(t.Origin, path, "cannot have a variable; write it in full")
		return nil
	case name == "jwksFile" || name == "caFile":
		c.report.Errorf(t.Origin, path, "cannot have a variable, since the file is read with the template; "+
			"set %s to $(annotations.KEY) instead", map[string]string{"jwksFile": "jwks", "caFile": "caBundle"}[name])
		return nil
	case len(t.blanks)+len(text.variables) > maxBlanks:
		c.report.Errorf(t.Origin, "spec", "has variables in more than the limit of %d places", maxBlanks)
		return nil
	}
	blanks, err := text.blanks(name)
	if err != nil {
		c.report.Errorf(t.Origin, path, "%v", err)
	}
	for _, b := range blanks {
		b.field = strings.Replace(path, "spec.credential", "spec", 1)
		if b.variable == nameVariable {
			b.prefix = t.Spec.ForEachSecret.NamePrefix
		}
		t.blanks = append(t.blanks, b)
	}
	return func(secret SecretMeta) reflect.Value { return reflect.ValueOf(text.fill(secret)).Convert(v.Type()) }
}

func (c compiler) object(v reflect.Value, path string) filler {
	known := fieldsOf(v.Type())
	fills := map[int]filler{}
	for i, name := range known.names {
		if fill := c.compile(v.FieldByIndex(known.indexes[i]), join(path, name), name); fill != nil {
			fills[i] = fill
		}
	}
	if len(fills) == 0 {
		return nil
	}
	return func(secret SecretMeta) reflect.Value {
		out := pointerTo(v).Elem()
		for i, fill := range fills {
			out.FieldByIndex(known.indexes[i]).Set(fill(secret))
		}
		return out
	}
}

func (c compiler) list(v reflect.Value, path, name string) filler {
	fills := map[int]filler{}
	for i := range v.Len() {
		if fill := c.compile(v.Index(i), index(path, i), name); fill != nil {
			fills[i] = fill
		}
	}
	if len(fills) == 0 {
		return nil
	}
	return func(secret SecretMeta) reflect.Value {
		out := reflect.MakeSlice(v.Type(), v.Len(), v.Len())
		reflect.Copy(out, v)
		for i, fill := range fills {
			out.Index(i).Set(fill(secret))
		}
		return out
	}
}

func (c compiler) mapping(v reflect.Value, path, name string) filler {
	keys := v.MapKeys()
	slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
	fills := map[int]filler{}
	for i, key := range keys {
		if hasVariable(key.String()) {
			c.report.Errorf(c.template.Origin, join(path, key.String()),
				"has a variable in its key; a variable can only be in a value")
		} else if fill := c.compile(v.MapIndex(key), join(path, key.String()), name); fill != nil {
			fills[i] = fill
		}
	}
	if len(fills) == 0 {
		return nil
	}
	return func(secret SecretMeta) reflect.Value {
		out := reflect.MakeMapWithSize(v.Type(), len(keys))
		for i, key := range keys {
			value := v.MapIndex(key)
			if fill := fills[i]; fill != nil {
				value = fill(secret)
			}
			out.SetMapIndex(key, value)
		}
		return out
	}
}

// embedded fills the strings of a JSON document, and never its text.
func (c compiler) embedded(text []byte, path string) filler {
	var document any
	_ = json.Unmarshal(text, &document) // The decoder wrote it. It is empty if the field is not set.
	fill := c.compile(reflect.ValueOf(&document).Elem(), path, "")
	if fill == nil {
		return nil
	}
	return func(secret SecretMeta) reflect.Value {
		filled, _ := json.Marshal(fill(secret).Interface()) // It holds only what Unmarshal gave, and strings.
		return reflect.ValueOf(json.RawMessage(filled))
	}
}
