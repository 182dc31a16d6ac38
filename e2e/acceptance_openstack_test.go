//go:build e2e && acceptance

package e2e

import (
	"testing"

	"github.com/credbroker/credbroker/internal/testing/fakeopenstack"
)

func TestAcceptanceOpenStack(t *testing.T) {
	acceptance(t, func(r *interceptRig) acceptanceCloud {
		o := serveOpenStack(r)
		platform, tenant := o.keystone.newAccount(t), o.keystone.newAccount(t)
		return acceptanceCloud{
			credential: openStackCredential,
			root:       platform.passwordRoot(),
			variables: func(fields map[string]string) (variables []string) {
				for name, value := range fields {
					variables = append(variables, "OS_"+name+"="+value)
				}
				return variables
			},
			provider: "openstack",
			spec: object{
				"identityEndpoint": namedKeystone + "/v3", "region": openStackRegion,
				"image": fakeopenstack.Image, "flavor": fakeopenstack.Flavor, "network": fakeopenstack.Network,
				"floatingIpPool": fakeopenstack.ExternalNetwork, "instanceReadyCheckPeriod": "100ms",
			},
			ownKeys:     object{"username": tenant.name, "password": tenant.password, "projectName": tenant.project},
			serverField: "identityEndpoint",
			instances:   func() int { return len(o.Servers(platform.project)) + len(o.Servers(tenant.project)) },
		}
	})
}
