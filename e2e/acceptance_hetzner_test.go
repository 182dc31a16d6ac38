//go:build e2e && acceptance

package e2e

import (
	"testing"

	"github.com/credbroker/credbroker/internal/testing/fakehetzner"
)

func TestAcceptanceHetzner(t *testing.T) {
	acceptance(t, func(r *interceptRig) acceptanceCloud {
		cloud := fakehetzner.New()
		cloud.SetToken("platform", rootToken("platform"))
		cloud.SetToken("own", ownToken)
		r.serveAt(cloud, "https://"+fakehetzner.Host)
		return acceptanceCloud{
			credential: hetznerSpec,
			root:       map[string]string{"TOKEN": rootToken("platform")},
			variables:  func(fields map[string]string) []string { return []string{"HZ_TOKEN=" + fields["TOKEN"]} },
			provider:   "hetzner",
			spec:       object{"serverType": fakehetzner.ServerType, "location": fakehetzner.Location},
			ownKeys:    object{"token": ownToken},
			instances:  func() int { return len(cloud.Servers("platform")) + len(cloud.Servers("own")) },
		}
	})
}
