//go:build e2e && acceptance

package e2e

import (
	"encoding/base64"
	"net/http"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/testing/fakegce"
	"github.com/credbroker/credbroker/internal/testing/fakeoauth"
)

func TestAcceptanceGoogle(t *testing.T) {
	acceptance(t, func(r *interceptRig) acceptanceCloud {
		logins := &fakeoauth.Clouds{}
		compute := fakegce.New(logins)
		r.serveAt(logins, googleLoginOrigin)
		r.serveAt(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			compute.ServeHTTP(w, req)
			for name, account := range compute.Accounts() {
				if account != "" && !strings.HasPrefix(name, "old-") && !strings.HasPrefix(name, "own-keys-") {
					r.t.Errorf("on placeholders, the VM %s got the account %s", name, account)
				}
			}
		}), computeOrigin)
		encoded := func(key string) string { return base64.StdEncoding.EncodeToString([]byte(key)) }
		return acceptanceCloud{
			credential: googleSpec(""),
			root:       map[string]string{"SERVICE_ACCOUNT": encoded(fakeoauth.ProjectKey("broker", "acme-prod"))}, // As Kubermatic has it.
			variables: func(fields map[string]string) []string {
				return []string{"GOOGLE_SERVICE_ACCOUNT=" + fields["SERVICE_ACCOUNT"]}
			},
			provider: "gce",
			spec: object{
				"zone": "europe-west3-a", "machineType": "e2-standard-2", "diskSize": 25, "diskType": "pd-standard",
			},
			ownKeys:   object{"serviceAccount": encoded(fakeoauth.ProjectKey("own", "tenants-own"))},
			instances: func() int { return len(compute.Accounts()) },

			finalizerWarning: "keep any finalizer",
		}
	})
}
