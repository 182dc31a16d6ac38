//go:build e2e && acceptance

package e2e

import (
	"net/url"
	"testing"

	"github.com/credbroker/credbroker/internal/testing/fakenutanix"
)

func TestAcceptanceNutanix(t *testing.T) {
	acceptance(t, func(r *interceptRig) acceptanceCloud {
		prism, login := servePrism(r)
		prism.Allow("own", "own-user", ownToken)
		return acceptanceCloud{
			credential: nutanixSpec,
			root:       login,
			variables: func(fields map[string]string) []string {
				return []string{
					"NUTANIX_ENDPOINT=" + fakenutanix.Host,
					"NUTANIX_USERNAME=" + fields["USERNAME"], "NUTANIX_PASSWORD=" + fields["PASSWORD"],
				}
			},
			provider: "nutanix",
			// The controller keeps one client for each clusterName, so the Machine with its own keys has it log in again.
			spec: object{
				"clusterName": fakenutanix.Cluster, "projectName": fakenutanix.Project, "subnetName": fakenutanix.Subnet,
				"imageName": fakenutanix.Image, "cpus": 2, "memoryMB": 2048,
			},
			ownKeys: object{"username": "own-user", "password": ownToken},
			server: &namedServer{url: fakenutanix.URL, fields: func(server *url.URL) object {
				return object{"endpoint": server.Hostname(), "port": server.Port()}
			}},
			instances: prism.VMs,
		}
	})
}
