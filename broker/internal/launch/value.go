package launch

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// fields are paths into JSON, with a slash between two steps. A step is a member's name, in any case,
// since Azure ignores it. In a list, * is every item, and NAME=TEXT every item that has such a member.
type fields []string

// A value is a part of a JSON document. It knows its place, so it can be replaced with no other byte touched.
type value gjson.Result

// parse checks nothing, so it also reads the start of a long reply.
func parse(document []byte) value { return value(gjson.ParseBytes(document)) }

// maxFound bounds the memory of a search. A request with so many values of one kind is not staged.
const maxFound = 4

// find returns the first maxFound values that the fields lead to.
func (v value) find(paths fields) (found []value) {
	for _, path := range paths {
		v.visit(path, func(one value) {
			if len(found) < maxFound {
				found = append(found, one)
			}
		})
	}
	return found
}

// visit calls see for all that a path leads to, but empty strings and nulls. It sees a repeated member each time.
func (v value) visit(path string, see func(value)) {
	switch {
	case v.Type == gjson.Null, v.Raw == `""`:
	case path == "":
		see(v)
	case v.Type == gjson.JSON:
		step, rest, _ := strings.Cut(path, "/")
		gjson.Result(v).ForEach(func(name, child gjson.Result) bool {
			if strings.EqualFold(name.Str, step) || v.isList() && value(child).isChosenBy(step) {
				value(child).visit(rest, see)
			}
			return true
		})
	}
}

func (v value) isChosenBy(step string) (chosen bool) {
	name, text, isTest := strings.Cut(step, "=")
	if !isTest {
		return step == "*"
	}
	gjson.Result(v).ForEach(func(key, member gjson.Result) bool {
		chosen = strings.EqualFold(key.Str, name) && member.Str == text
		return !chosen
	})
	return chosen
}

// text returns the first string or number that the fields lead to, or else "".
func (v value) text(paths fields) string {
	for _, found := range v.find(paths) {
		if text := found.scalar(); text != "" {
			return text
		}
	}
	return ""
}

func (v value) scalar() string {
	if v.Type == gjson.Number {
		return v.Raw
	}
	return v.Str
}

func (v value) isList() bool { return strings.HasPrefix(v.Raw, "[") }

// replaceIn returns a copy of the whole document, with other JSON in v's place.
func (v value) replaceIn(document, with []byte) []byte {
	return slices.Concat(document[:v.Index], with, document[v.Index+len(v.Raw):])
}
