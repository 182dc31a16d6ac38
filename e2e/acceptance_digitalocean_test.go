//go:build e2e && acceptance

package e2e

import (
	"testing"

	"github.com/credbroker/credbroker/internal/testing/fakedigitalocean"
)

func TestAcceptanceDigitalOcean(t *testing.T) {
	acceptance(t, func(r *interceptRig) acceptanceCloud {
		cloud := fakedigitalocean.New()
		cloud.SetToken("platform", rootToken("platform"))
		cloud.SetToken("own", ownToken)
		r.serveAt(cloud, "https://"+fakedigitalocean.Host)
		return acceptanceCloud{
			credential: digitalOceanSpec,
			root:       map[string]string{"TOKEN": rootToken("platform")},
			variables:  func(fields map[string]string) []string { return []string{"DO_TOKEN=" + fields["TOKEN"]} },
			provider:   "digitalocean",
			spec:       object{"region": fakedigitalocean.Region, "size": fakedigitalocean.Size},
			ownKeys:    object{"token": ownToken},
			instances:  func() int { return len(cloud.Droplets("platform")) + len(cloud.Droplets("own")) },
		}
	})
}
