package exposure

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/credbroker/credbroker/internal/kube"
)

// A visit is the search of one object.
type visit struct {
	*run
	cluster *Cluster
	kind    kind
	object  *kube.Object
	digger  digger
	// path leads to the current field. A step is a key or an index.
	path []any
	// placeholders has the id of the placeholder in each key of a Secret or a ConfigMap that has one.
	placeholders map[string]string
}

func (v *visit) search() {
	v.walk("", v.object.Object)
	switch v.kind {
	case namespaces:
		for _, r := range v.swaps.bySourceUID[string(v.object.GetUID())] {
			v.swaps.expect(v.cluster, r)
		}
	case secrets, configMaps:
		v.recordSwap()
	case pods:
		v.judgePod()
	}
}

// walk examines every text in a value. key is the name that the value goes by.
func (v *visit) walk(key string, value any) {
	switch value := value.(type) {
	case string:
		v.text(key, value)
	case json.Number:
		v.text(key, value.String())
	case []any:
		for i, item := range value {
			name := key
			if flag, ok := value[max(i-1, 0)].(string); ok && i > 0 && strings.HasPrefix(flag, "--") {
				name = flag
			}
			v.path = append(v.path, i)
			v.walk(name, item)
			v.path = v.path[:len(v.path)-1]
		}
	case map[string]any:
		v.fields(key, value)
	}
}

func (v *visit) fields(parent string, fields map[string]any) {
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if key == "managedFields" && len(v.path) == 1 && parent == "metadata" {
			continue // It only repeats the names of the other fields.
		}
		v.path = append(v.path, key)
		v.report(v.digger.examine("", key), "the key's name")
		name := key
		if key == "value" { // of a variable, or of a provider spec's field
			name = cmp.Or(textAt(fields, "name"), parent)
		}
		v.walk(name, fields[key])
		v.path = v.path[:len(v.path)-1]
	}
}

func (v *visit) text(key, text string) {
	isData := len(v.path) == 2 && (v.path[0] == "data" || v.path[0] == "binaryData")
	if !isData || v.kind != secrets && v.kind != configMaps {
		v.report(v.digger.examine(key, text), "")
		return
	}
	isBinary := v.kind == secrets || v.path[0] == "binaryData"
	if data, err := base64.StdEncoding.DecodeString(text); isBinary && err == nil {
		text = string(data)
	}
	examine := v.digger.examine
	if isBinary && strings.HasSuffix(key, brotliSuffix) {
		examine = v.digger.examineBrotli
	}
	found := examine(key, text)
	v.report(found, "")
	if found.placeholder != "" {
		v.notePlaceholder(key, text, found.placeholder)
	}
}

// report passes on what the current field holds. within says which part of it was examined, unless that is its value.
func (v *visit) report(found verdict, within string) {
	switch {
	case found.problem == "":
	case v.isAccepted():
		v.summary.Accepted++
		v.note(fmt.Sprintf("accepted: %s %s", v.place(v.field()), found.problem))
	default:
		v.unread(v.place(v.field()), found.problem)
	}
	for _, h := range found.hits {
		encoding := cmp.Or(strings.Trim(within+" > "+h.encoding, " >"), "plain")
		v.summary.Copies++
		v.Found(Finding{What: Copy, Place: v.place(v.field()), Encoding: encoding, Root: v.nameOf(h.root), OtherRoots: h.others})
	}
}

func (v *visit) isAccepted() bool {
	name := strings.TrimPrefix(v.object.GetNamespace()+"/"+v.object.GetName(), "/")
	return slices.ContainsFunc(v.Accept, func(pattern string) bool {
		matches, _ := path.Match(pattern, name) // A malformed pattern accepts nothing.
		return matches
	})
}

func (v *visit) place(field string) Place {
	return Place{
		Cluster: v.cluster.Name, Kind: v.kind.name, Namespace: v.safe(v.object.GetNamespace()),
		Name: v.safeName(v.object.GetName(), string(v.object.GetUID())), Field: field,
	}
}

func (v *visit) field() string {
	var name strings.Builder
	for _, step := range v.path {
		if key, isKey := step.(string); isKey {
			name.WriteString("." + v.safe(key))
		} else {
			fmt.Fprintf(&name, "[%d]", step)
		}
	}
	return strings.TrimPrefix(name.String(), ".")
}

// at returns what is at a path of keys in decoded JSON, or nil.
func at(value any, path ...string) any {
	fields, _ := value.(map[string]any)
	found, _, _ := unstructured.NestedFieldNoCopy(fields, path...)
	return found
}

func textAt(value any, path ...string) string {
	text, _ := at(value, path...).(string)
	return text
}

func mapAt(value any, path ...string) map[string]any {
	fields, _ := at(value, path...).(map[string]any)
	return fields
}

func listAt(value any, path ...string) []any {
	items, _ := at(value, path...).([]any)
	return items
}
