//go:build e2e && acceptance

package e2e

import (
	"net/url"
	"testing"

	"github.com/credbroker/credbroker/internal/testing/fakevcd"
)

func TestAcceptanceVCD(t *testing.T)      { acceptanceOnDirector(t, directorPassword) }
func TestAcceptanceVCDToken(t *testing.T) { acceptanceOnDirector(t, directorToken) }

func acceptanceOnDirector(t *testing.T, login map[string]string) {
	acceptance(t, func(r *interceptRig) acceptanceCloud {
		director := serveDirector(r)
		director.AllowPassword("own", "own-user", ownToken)
		director.AllowToken("own", ownToken)
		// The webhook refuses a Machine that has one kind of login if its own variables have the other.
		ownKeys := object{"organization": "own", "username": "own-user", "password": ownToken}
		if login["API_TOKEN"] != "" {
			ownKeys = object{"organization": "own", "apiToken": ownToken}
		}
		return acceptanceCloud{
			credential: directorSpec,
			root:       login,
			variables: func(fields map[string]string) []string {
				return []string{
					"VCD_URL=" + fakevcd.URL, "VCD_VDC=" + fakevcd.VDC, "VCD_ORG=" + fields["ORG"],
					"VCD_USER=" + fields["USERNAME"], "VCD_PASSWORD=" + fields["PASSWORD"],
					"VCD_API_TOKEN=" + fields["API_TOKEN"],
				}
			},
			provider: "vmware-cloud-director",
			spec: object{
				"vapp": fakevcd.VApp, "catalog": fakevcd.Catalog, "template": fakevcd.Template,
				"networks": []string{fakevcd.Network}, "cpus": 2, "cpuCores": 1, "memoryMB": 2048,
				"metadata": object{"cluster": "acme"},
			},
			ownKeys: ownKeys,
			server: &namedServer{url: fakevcd.URL, fields: func(server *url.URL) object {
				return object{"url": server.String()}
			}},
			instances: director.VMs,
		}
	})
}
