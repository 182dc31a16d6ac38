package azure

import (
	"bytes"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/fault"
)

// A part is a field of a resource that a profile can list by itself. ARM has one operation for every write to a VM,
// whether it attaches a disk, replaces the VM's identity or makes the VM. So the broker gives the part a name of its
// own, and sends on nothing but that field.
type part struct {
	// resource is a type of Microsoft.Compute, and field is the path to the part in its JSON.
	resource string
	field    []string
	// asPatch has the write sent as a PATCH, which makes nothing and leaves all other fields alone. The other types
	// keep their method, since a scale set's VM has no PATCH, and a scale set's takes a different body.
	// Neither can make a machine from its part alone.
	asPatch bool
}

var parts = []part{
	{"virtualMachines", []string{"properties", "storageProfile", "dataDisks"}, true},
	{"virtualMachineScaleSets/virtualMachines", []string{"properties", "storageProfile", "dataDisks"}, false},
	{"virtualMachineScaleSets/virtualMachines", []string{"properties", "networkProfileConfiguration"}, false},
	{"virtualMachineScaleSets", []string{"properties", "virtualMachineProfile", "networkProfile"}, false},
}

// placement has the fields that a PUT must repeat, and cannot change.
var placement = []string{"location", "extendedLocation"}

var errUnreadableWrite = fault.New(fault.InvalidRequest,
	"the caller's profile allows only part of this write, and the broker cannot tell that part; "+
		"send an uncompressed JSON object with each key once, spelled as in ARM's reference")

// name returns one such as Microsoft.Compute/virtualMachines/dataDisks/write.
func (p part) name() string {
	return "Microsoft.Compute/" + p.resource + "/" + p.field[len(p.field)-1] + "/write"
}

// isPartName reports whether a path has spelled out a part's name, which only the broker may give.
func isPartName(name string) bool {
	return slices.ContainsFunc(parts, func(p part) bool { return isOneOf(name, p.name()) })
}

// allowedParts returns the parts that a caller may write, if its profiles do not allow the whole operation.
func allowedParts(grant authz.Grant, op operation) (allowed []part) {
	for _, p := range parts {
		isOfWrite := isOneOf(op.String(), "Microsoft.Compute/"+p.resource+"/write")
		if isOfWrite && grant.CheckOperation(p.name()) == nil && grant.CheckOperation(op.String()) != nil {
			allowed = append(allowed, p)
		}
	}
	return allowed
}

// BodyLimit has the body read if only a part of it may be sent. Every other body streams past.
func (*minter) BodyLimit(call *provider.Call) int {
	method, target := call.Grant.Request()
	op, ok := readOperation(method, target.Segments)
	if ok && len(allowedParts(call.Grant, op)) > 0 {
		return provider.MaxBody
	}
	return 0
}

// narrow reduces a write to the first allowed part that its body has, and returns the name to judge the call by.
// With no such part, that is the whole operation's.
func narrow(call *provider.Call, op operation) (name string, err error) {
	for _, p := range allowedParts(call.Grant, op) {
		if !provider.IsPlainJSON(call.Header) || !json.Valid(call.Body) {
			return op.String(), errUnreadableWrite
		}
		body, err := p.reduce(call.Body)
		if err != nil {
			return op.String(), err
		}
		if body != nil {
			call.Body, call.State = body, p
			return p.name(), nil
		}
	}
	return op.String(), nil
}

// reduce returns a body with only the part, or nil if the part is not in it. An empty object stays one: it changes
// nothing, and the CSI driver sends it to have a VM's failed update tried again.
func (p part) reduce(body []byte) ([]byte, error) {
	if bytes.Equal(bytes.TrimSpace(body), []byte("{}")) {
		return body, nil
	}
	value, err := fieldOf(body, p.field...)
	if value == nil || err != nil {
		return nil, err
	}
	var reduced any = value
	for _, key := range slices.Backward(p.field[1:]) {
		reduced = map[string]any{key: reduced}
	}
	top := map[string]any{p.field[0]: reduced}
	for _, key := range placement {
		place, err := fieldOf(body, key)
		if err != nil {
			return nil, err
		}
		if place != nil && !p.asPatch {
			top[key] = place
		}
	}
	return json.Marshal(top)
}

// fieldOf follows a path through the objects of valid JSON. It returns nil if the field is missing.
// ARM ignores the case of keys, so a key of the path must be there once, and in the given spelling.
func fieldOf(value json.RawMessage, path ...string) (json.RawMessage, error) {
	if value == nil || len(path) == 0 {
		return value, nil
	}
	name, rest := path[0], path[1:]
	decoder := json.NewDecoder(bytes.NewReader(value))
	if start, _ := decoder.Token(); start != json.Delim('{') {
		return nil, errUnreadableWrite
	}
	var found json.RawMessage
	for decoder.More() {
		token, _ := decoder.Token()
		key, _ := token.(string)
		var member json.RawMessage
		if decoder.Decode(&member) != nil {
			return nil, errUnreadableWrite
		}
		if !strings.EqualFold(key, name) {
			continue
		}
		if key != name || found != nil {
			return nil, errUnreadableWrite
		}
		found = member
	}
	return fieldOf(found, rest...)
}

// Authorize sets the token, and the method of a write that Inspect has reduced.
func (m *minter) Authorize(call *provider.Call, out *http.Request) error {
	if p, isPart := call.State.(part); isPart && p.asPatch {
		out.Method = http.MethodPatch
	}
	return m.HeaderAuth.Authorize(call, out)
}
