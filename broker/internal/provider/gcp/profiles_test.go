package gcp

import (
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/providers/profiles"
)

func TestNoProfileHasACredentialCall(t *testing.T) {
	for _, profile := range profiles.Names() {
		for _, pattern := range profiles.Patterns("gcp", profile) {
			_, path, _ := strings.Cut(pattern, " ")
			if credentialPath.MatchString(path + "/") {
				t.Errorf("%s has %q, which makes or shows a credential", profile, pattern)
			}
		}
	}
}
