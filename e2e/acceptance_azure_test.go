//go:build e2e && acceptance

package e2e

import (
	"testing"

	"github.com/credbroker/credbroker/internal/testing/fakeazure"
	"github.com/credbroker/credbroker/internal/testing/fakeoauth"
)

func TestAcceptanceAzure(t *testing.T) {
	acceptance(t, func(r *interceptRig) acceptanceCloud {
		cloud := fakeazure.New()
		r.serveAt(cloud, fakeazure.Authority, fakeazure.Manager)
		r.t.Cleanup(func() {
			for _, kind := range []string{"disks", "networkInterfaces", "publicIPAddresses"} {
				if left := cloud.Count(kind); left > 0 && !r.t.Failed() {
					r.t.Errorf("the Machines have left %d %s behind", left, kind)
				}
			}
		})
		return acceptanceCloud{
			credential: azureCredential,
			root:       azureRoot(fakeoauth.ClientID, fakeoauth.ClientSecret, fakeazure.Subscription),
			variables: func(fields map[string]string) (variables []string) {
				for name, value := range fields {
					variables = append(variables, "AZURE_"+name+"="+value)
				}
				return variables
			},
			provider: "azure",
			spec: object{
				// The controller resolves the tenant's id as a URL, so this is the same as the bare id.
				// It is also how a Machine can steer the login.
				"tenantID": fakeazure.Authority + "/" + fakeoauth.TenantID,

				"location": fakeazure.Location, "resourceGroup": fakeazure.Group, "vmSize": fakeazure.VMSize,
				"vnetName": fakeazure.Network, "subnetName": fakeazure.Network, "securityGroupName": fakeazure.Network,
				"assignPublicIP": true,
			},
			ownKeys: object{
				"clientID": fakeoauth.OwnClientID, "clientSecret": fakeoauth.OwnClientSecret,
				"subscriptionID": fakeazure.OwnSubscription,
			},
			serverField: "tenantID",
			instances:   func() int { return cloud.Count("virtualMachines") },
		}
	})
}
