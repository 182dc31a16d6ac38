package azure

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// An operation is what a call asks of Azure Resource Manager (ARM), in the terms of Azure's role definitions.
type operation struct {
	// namespace is the resource provider, such as Microsoft.Compute.
	namespace string
	// types are the resource's type and subtypes, followed by the name of an action, if any.
	types []string
	// verb is read, write, delete or action.
	verb string
}

// ownNamespace is that of subscriptions, resource groups and all else whose path names no provider.
const ownNamespace = "Microsoft.Resources"

// These admit only what ARM cannot take for another word, as it might one with a last dot or an unusual letter.
var (
	namespaceForm = regexp.MustCompile(`^[0-9A-Za-z]+(\.[0-9A-Za-z]+)+$`)
	typeForm      = regexp.MustCompile(`^[0-9A-Za-z_-]+$`)
)

var verbs = map[string]string{
	http.MethodGet: "read", http.MethodHead: "read", http.MethodOptions: "read",
	http.MethodPut: "write", http.MethodPatch: "write",
	http.MethodDelete: "delete",
	http.MethodPost:   "action",
}

// isManagerPath reports whether a path has ARM's form. The host cannot tell, since a private cloud has its own.
func isManagerPath(segments []string) bool {
	return len(segments) > 0 && isOneOf(segments[0], "subscriptions", "providers")
}

// readOperation reads a path as pairs of a type and a name. A pair "providers/NAMESPACE" begins a new resource,
// which extends the one before it. A last word with no name is a collection or an action.
func readOperation(method string, segments []string) (op operation, ok bool) {
	op = operation{namespace: ownNamespace, verb: verbs[method]}
	for pair := range slices.Chunk(segments, 2) {
		if !typeForm.MatchString(pair[0]) {
			return operation{}, false
		}
		if len(pair) == 2 && isOneOf(pair[0], "providers") {
			op.namespace, op.types = pair[1], nil
		} else {
			op.types = append(op.types, pair[0])
		}
	}
	if len(op.types) == 0 { // The call is about a resource provider itself.
		op.namespace, op.types = ownNamespace, []string{"providers"}
	}
	return op, op.wellFormed()
}

// parseOperation is the reverse of String.
func parseOperation(name string) (op operation, ok bool) {
	words := strings.Split(name, "/")
	if len(words) < 3 {
		return operation{}, false
	}
	last := len(words) - 1
	op = operation{namespace: words[0], types: words[1:last], verb: strings.ToLower(words[last])}
	return op, op.wellFormed()
}

func (o operation) wellFormed() bool {
	return namespaceForm.MatchString(o.namespace) && isOneOf(o.verb, "read", "write", "delete", "action") &&
		!slices.ContainsFunc(o.types, func(word string) bool { return !typeForm.MatchString(word) })
}

// String returns a name such as Microsoft.Compute/virtualMachines/write, in the letter case of the request.
func (o operation) String() string {
	return o.namespace + "/" + strings.Join(o.types, "/") + "/" + o.verb
}

// isOneOf compares as ARM does, in any letter case.
func isOneOf(word string, list ...string) bool {
	return slices.ContainsFunc(list, func(listed string) bool { return strings.EqualFold(word, listed) })
}
