package actions

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
)

// These bound the work of judging a call. They hold for a JSON body only where its fields are judged.
const (
	maxDepth = 64
	// maxFields leaves room for the 1,000 ids that one call of EC2 may name.
	maxFields     = 1200
	maxNameLength = 256
)

// A field is one value of a call, whatever its protocol.
type field struct {
	// top is the name of the outermost member that holds the value, and name that of the innermost.
	// They are in lower case. A place in a list is no name.
	top, name string
	// parent is the name of the member that holds name, if any.
	parent string
	value  string
}

// in returns the field for a member of f.
func (f field) in(name string) field {
	name = strings.ToLower(name)
	if f.top == "" {
		f.top = name
	}
	f.parent, f.name = f.name, name
	return f
}

// fields returns the call's values. It fails for a body that it cannot read.
func (c *call) fields() (fields []field, ok bool) {
	switch {
	case c.protocol == queryProtocol:
		for _, name := range slices.Sorted(maps.Keys(c.Params)) {
			fields = append(fields, queryField(name, c.Params.Get(name)))
		}
		return fields, true
	case len(c.Body) == 0:
		return nil, true
	case c.protocol == cborProtocol, checkJSON(c.Body) != nil:
		return nil, false
	}
	// Unlike Unmarshal, the tokens show both members if two have one name.
	decoder := json.NewDecoder(bytes.NewReader(c.Body))
	decoder.UseNumber()
	ok = walk(decoder, field{}, 0, &fields)
	return fields, ok
}

func queryField(name, value string) field {
	f := field{value: value}
	for word := range strings.SplitSeq(name, ".") {
		if strings.Trim(word, "0123456789") != "" && !strings.EqualFold(word, "member") {
			f = f.in(word)
		}
	}
	return f
}

// checkJSON refuses a body that is neither empty nor one JSON object.
func checkJSON(body []byte) error {
	if len(body) == 0 || bytes.HasPrefix(bytes.TrimSpace(body), []byte("{")) && utf8.Valid(body) && json.Valid(body) {
		return nil
	}
	return unclear("the body must be one JSON object, in UTF-8")
}

// walk adds the fields of the decoder's next value, which stands at the given field.
func walk(decoder *json.Decoder, at field, depth int, fields *[]field) bool {
	token, err := decoder.Token()
	if err != nil || depth > maxDepth || len(at.name) > maxNameLength || len(*fields) == maxFields {
		return false
	}
	opening, nests := token.(json.Delim)
	if !nests {
		if token != nil {
			at.value = fmt.Sprint(token)
			*fields = append(*fields, at)
		}
		return true
	}
	for decoder.More() {
		inner := at
		if opening == '{' {
			name, err := decoder.Token()
			if err != nil {
				return false
			}
			inner = at.in(fmt.Sprint(name))
		}
		if !walk(decoder, inner, depth+1, fields) {
			return false
		}
	}
	_, err = decoder.Token()
	return err == nil
}
