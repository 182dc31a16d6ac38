package inject

import (
	"fmt"
	"slices"
)

// An object is a part of a pod, as JSON is decoded. Unlike a struct, it keeps the fields of later Kubernetes releases.
type object = map[string]any

// child returns nil if the field is missing or is no object. The same goes for text and children.
func child(o object, field string) object {
	found, _ := o[field].(object)
	return found
}

func text(o object, field string) string {
	found, _ := o[field].(string)
	return found
}

func children(o object, field string) (found []object) {
	list, _ := o[field].([]any)
	for _, item := range list {
		if item, ok := item.(object); ok {
			found = append(found, item)
		}
	}
	return found
}

// ensure returns a child, which it adds if it is missing.
func ensure(o object, field string) object {
	if child(o, field) == nil {
		o[field] = object{}
	}
	return child(o, field)
}

func listOf[T any](items ...T) []any {
	list := make([]any, len(items))
	for i, item := range items {
		list[i] = item
	}
	return list
}

// put adds an item to a list, in place of those that have the same value in the key.
func put(o object, field, key string, item object) {
	others := slices.DeleteFunc(children(o, field), func(other object) bool { return other[key] == text(item, key) })
	o[field] = listOf(append(others, item)...)
}

// named returns the last item of that name, which is the one that counts, or nil.
func named(o object, field, name string) object {
	list, _ := o[field].([]any)
	for _, item := range slices.Backward(list) {
		if item, ok := item.(object); ok && text(item, "name") == name {
			return item
		}
	}
	return nil
}

func setVariable(container object, name, value string) {
	// A later variable may refer to this one, so it keeps its place.
	if variable := named(container, "env", name); variable != nil {
		delete(variable, "valueFrom")
		variable["value"] = value
		return
	}
	put(container, "env", "name", object{"name": name, "value": value})
}

func allContainers(spec object) []object {
	return slices.Concat(children(spec, "initContainers"), children(spec, "containers"))
}

// checkLists refuses a field that is not a list of objects, since rewriting it would lose what it holds.
func checkLists(o object, fields ...string) error {
	for _, field := range fields {
		list, isList := o[field].([]any)
		if o[field] != nil && (!isList || len(children(o, field)) != len(list)) {
			return fmt.Errorf("%s must be a list of objects; check the indentation", field)
		}
	}
	return nil
}

// checkObjects is checkLists for fields that hold one object.
func checkObjects(o object, fields ...string) error {
	for _, field := range fields {
		if o[field] != nil && child(o, field) == nil {
			return fmt.Errorf("%s must be an object; check the indentation", field)
		}
	}
	return nil
}
