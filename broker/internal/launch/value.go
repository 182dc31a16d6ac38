package launch

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
)

// fields are paths into JSON, with a slash between two steps. A step is a member's name, in any case,
// since Azure ignores it. In a list, * is every item, and NAME=TEXT every item that has such a member.
type fields []string

// A value is a part of a JSON document. It knows its place, so it can be replaced with no other byte touched.
type value struct {
	json  []byte
	start int
}

// find returns all that the fields lead to. A member that is there twice is found twice.
func (v value) find(paths fields) (found []value) {
	for _, path := range paths {
		here := []value{v}
		for step := range strings.SplitSeq(path, "/") {
			var next []value
			for _, parent := range here {
				next = append(next, parent.children(step)...)
			}
			here = next
		}
		found = append(found, here...)
	}
	return found
}

// maxFound bounds the memory of one step. More is never needed: two values of a kind are one too many.
const maxFound = 4

func (v value) children(step string) (found []value) {
	decoder := json.NewDecoder(bytes.NewReader(v.json))
	opening, _ := decoder.Token()
	if opening != json.Delim('{') && opening != json.Delim('[') {
		return nil
	}
	for decoder.More() && len(found) < maxFound {
		var name string
		if opening == json.Delim('{') {
			token, _ := decoder.Token() // After an error, Decode fails too.
			name, _ = token.(string)
		}
		var raw json.RawMessage
		if decoder.Decode(&raw) != nil {
			break
		}
		end := int(decoder.InputOffset())
		child := value{json: v.json[end-len(raw) : end], start: v.start + end - len(raw)}
		if strings.EqualFold(name, step) || opening == json.Delim('[') && child.isChosenBy(step) {
			found = append(found, child)
		}
	}
	return found
}

func (v value) isChosenBy(step string) bool {
	name, text, isTest := strings.Cut(step, "=")
	return step == "*" || isTest && v.text(fields{name}) == text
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
	var text string
	if json.Unmarshal(v.json, &text) == nil {
		return text
	}
	var number json.Number
	_ = json.Unmarshal(v.json, &number) // Anything else leaves it empty.
	return number.String()
}

func (v value) isEmpty() bool { return string(v.json) == `""` || string(v.json) == "null" }

func (v value) isList() bool { return bytes.HasPrefix(v.json, []byte("[")) }

// replaceIn returns a copy of the whole document, with other JSON in v's place.
func (v value) replaceIn(document, with []byte) []byte {
	return slices.Concat(document[:v.start], with, document[v.start+len(v.json):])
}
