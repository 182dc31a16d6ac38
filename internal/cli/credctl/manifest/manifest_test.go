package manifest_test

import (
	"encoding/json"
	"testing"

	"github.com/credbroker/credbroker/internal/cli/credctl/manifest"
	"github.com/credbroker/credbroker/internal/text/yamltree"
)

// Whatever is read as an object can be written as JSON.
func FuzzObjects(f *testing.F) {
	f.Add("kind: List\nitems:\n- &a {kind: Machine, metadata: {name: a}, spec: {x: .inf, ? [y]: !!binary /w==}}\n- <<: [*a]\n---\n")
	f.Add(`{"kind": "MachineList", "items": [{"a": "\ud83d\ude00\/"}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		objects, _ := manifest.Objects([]byte(text)) // With an error there are none.
		for _, o := range objects {
			if written := yamltree.JSON(o.Node); !json.Valid(written) {
				t.Errorf("%q became %s", text, written)
			}
		}
	})
}
