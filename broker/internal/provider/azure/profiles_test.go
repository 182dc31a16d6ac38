package azure

import (
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/providers/profiles"
)

func TestNoProfileHasACredentialCall(t *testing.T) {
	for _, profile := range profiles.Names() {
		for _, pattern := range profiles.Patterns("azure", profile) {
			op, ok := parseOperation(strings.ReplaceAll(pattern, "*", "x"))
			if !ok || op.touchesCredential() {
				t.Errorf("%s has %q, which makes or shows a credential", profile, pattern)
			}
		}
	}
}
