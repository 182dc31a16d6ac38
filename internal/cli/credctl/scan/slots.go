package scan

import (
	"path"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/credbroker/credbroker/internal/providerspec"
	"github.com/credbroker/credbroker/internal/text/yamltree"
)

// A slot is a field whose value can come from a Secret instead.
type slot struct {
	yamltree.Pair
	object, parent *yaml.Node
	// reference is the key that refers to a Secret. It takes the place of the field's
	// own key, unless it goes within the field.
	reference string
	within    bool
	label     string // what its key in the Secret is named after
}

const keyRef = "secretKeyRef"

var (
	kubeadmSpecs = map[string][]string{
		"KubeadmConfig":               {"spec"},
		"KubeadmConfigTemplate":       {"spec", "template", "spec"},
		"KubeadmControlPlane":         {"spec", "kubeadmConfigSpec"},
		"KubeadmControlPlaneTemplate": {"spec", "template", "spec", "kubeadmConfigSpec"},
	}
	machineSpecs = map[string][]string{
		"Machine":           {"spec"},
		"MachineSet":        {"spec", "template", "spec"},
		"MachineDeployment": {"spec", "template", "spec"},
	}
)

// findSlots records the fields of an object whose values could be moved to a Secret.
func (s *scanner) findSlots(object *yaml.Node, kind string) {
	if item, isList := strings.CutSuffix(kind, "List"); isList {
		for _, n := range get(object, "items").Content {
			if !has(n, "kind") { // The API server leaves the kind out of a list's items.
				s.findSlots(n, item)
			}
		}
	}
	var slots []*slot
	if spec, ok := machineSpecs[kind]; ok {
		slots = credentialFields(get(get(object, spec...), "providerSpec", "value"))
	} else if spec, ok := kubeadmSpecs[kind]; ok {
		for _, file := range get(get(object, spec...), "files").Content {
			like := slot{reference: "contentFrom", label: path.Base(get(file, "path").Value)}
			slots = append(slots, slotsAt(file, "content", like)...)
		}
		for _, user := range get(get(object, spec...), "users").Content {
			like := slot{reference: "passwdFrom", label: get(user, "name").Value + "-passwd"}
			slots = append(slots, slotsAt(user, "passwd", like)...)
		}
	}
	for _, slot := range slots {
		slot.object = object
		s.slots[slot.Value] = slot
	}
}

// slotsAt returns a copy of like for each key at a path. It ignores case, and includes repeated keys.
func slotsAt(parent *yaml.Node, path string, like slot) (slots []*slot) {
	name, rest, deeper := strings.Cut(path, ".")
	for _, pair := range yamltree.Pairs(parent) {
		if !strings.EqualFold(pair.Key.Value, name) {
			continue
		}
		switch {
		case deeper:
			slots = append(slots, slotsAt(pair.Value, rest, like)...)
		case like.within && pair.Value.Kind == yaml.MappingNode:
			slots = append(slots, slotsAt(pair.Value, "value", slot{reference: keyRef, label: like.label})...)
		default:
			like.Pair = pair
			like.parent = yamltree.Resolve(parent)
			slots = append(slots, new(like))
		}
	}
	return slots
}

// credentialFields returns the secret fields of a provider spec, and none for any other mapping.
func credentialFields(spec *yaml.Node) (slots []*slot) {
	provider, _ := providerspec.Find(strings.ToLower(strings.TrimSpace(get(spec, "cloudProvider").Value)))
	for _, key := range provider.Keys {
		if key.Role == providerspec.Secret || key.Role == providerspec.Kubeconfig {
			like := slot{reference: keyRef, within: true, label: key.Path}
			// The bare metal provider has its fields under driverSpec.
			for _, section := range []string{"cloudProviderSpec.", "cloudProviderSpec.driverSpec."} {
				slots = append(slots, slotsAt(spec, section+key.Path, like)...)
			}
		}
	}
	return slots
}
