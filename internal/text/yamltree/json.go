package yamltree

import (
	"bytes"
	"encoding/json"
	"slices"

	"go.yaml.in/yaml/v3"
)

// kubectl reads YAML 1.1, in which these are true and false.
var (
	yes = []string{"y", "Y", "yes", "Yes", "YES", "on", "On", "ON"}
	no  = []string{"n", "N", "no", "No", "NO", "off", "Off", "OFF"}
)

// JSON returns a node as kubectl would send it, except that a repeated key stays repeated.
func JSON(n *yaml.Node) []byte {
	var out bytes.Buffer
	writeJSON(&out, n)
	return out.Bytes()
}

func writeJSON(out *bytes.Buffer, n *yaml.Node) {
	comma := func(i int) {
		if i > 0 {
			out.WriteByte(',')
		}
	}
	n = Resolve(n)
	switch n.Kind {
	case yaml.MappingNode:
		out.WriteByte('{')
		for i, pair := range Pairs(n) {
			comma(i)
			key := pair.Key.Value
			_ = pair.Key.Decode(&key) // This undoes !!binary. A key that is no scalar stays as it is.
			text, _ := json.Marshal(key)
			out.Write(append(text, ':'))
			writeJSON(out, pair.Value)
		}
		out.WriteByte('}')
	case yaml.SequenceNode:
		out.WriteByte('[')
		for i, item := range n.Content {
			comma(i)
			writeJSON(out, item)
		}
		out.WriteByte(']')
	default:
		text, err := json.Marshal(scalar(n))
		if err != nil { // JSON has no .inf or .nan.
			text, _ = json.Marshal(n.Value)
		}
		out.Write(text)
	}
}

func scalar(n *yaml.Node) (value any) {
	if n.Style == 0 && (slices.Contains(yes, n.Value) || slices.Contains(no, n.Value)) {
		return slices.Contains(yes, n.Value)
	}
	if n.Tag == "!!str" || n.Tag == "!!timestamp" {
		return n.Value
	}
	if err := n.Decode(&value); err != nil {
		return n.Value
	}
	return value
}
