package openstack

import (
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/providers/profiles"
)

func TestNoProfileHasACredentialCall(t *testing.T) {
	for _, profile := range profiles.Names() {
		for _, pattern := range profiles.Patterns("openstack", profile) {
			service, request, _ := strings.Cut(pattern, " ")
			methods, path, _ := strings.Cut(request, " ")
			if service == "identity" && (methods != "GET" || revealing.MatchString("v3"+path+"/")) {
				t.Errorf("%s has %q, which makes or shows a credential", profile, pattern)
			}
		}
	}
}
