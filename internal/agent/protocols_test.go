package agent

import (
	"testing"

	"github.com/credbroker/credbroker/internal/agent/protocol"
)

// A new protocol must not shadow another, or promise a file that it cannot make.
func TestProtocolsFitTogether(t *testing.T) {
	for _, preset := range Presets() {
		owners := map[string]string{}
		for _, definition := range definitions {
			started := definition.New(protocol.Services{Preset: preset})
			for _, route := range started.Routes() {
				if other, taken := owners[route.Path]; taken {
					t.Errorf("%s and %s both have the path %q", other, definition.Provider, route.Path)
				}
				owners[route.Path] = definition.Provider
			}
			_, keepsFile := started.(protocol.FileKeeper)
			if hasFlag := definition.SidecarFile.Flag != ""; hasFlag != keepsFile {
				t.Errorf("%s must have both a SidecarFile and FileContent, or neither", definition.Provider)
			}
			if plan := started.Plan(nil); len(plan.Prefetch)+len(plan.Intercept)+plan.Relayed > 0 {
				t.Errorf("%s needs %+v for no Credential", definition.Provider, plan)
			}
		}
		if owners[protocol.AllOtherPaths] == "" {
			t.Errorf("with --preset %s, no protocol takes all other paths", preset.Name)
		}
	}
}
