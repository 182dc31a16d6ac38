//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"

	"github.com/credbroker/credbroker/internal/testing/fakeazure"
	"github.com/credbroker/credbroker/internal/testing/fakeoauth"
)

const azureMachines = "Microsoft.Compute/virtualMachines/"

func TestLaunchAtAzure(t *testing.T) {
	t.Parallel()
	intercepted(t, func(rig *interceptRig) {
		r, standIn := newLaunchRig(rig), fakeazure.New()
		r.serveAt(r.front.before(standIn), fakeazure.Authority, fakeazure.Manager)
		cloud := launchCloud{
			launchRig: r, spec: azureCredential, connect: r.azcore,
			root: azureRoot(fakeoauth.ClientID, fakeoauth.ClientSecret, fakeazure.Subscription),
			held: func(name string) []string {
				if data, found := standIn.CustomData(fakeazure.ID(fakeazure.Subscription, azureMachines+name)); found {
					return []string{string(data)}
				}
				return nil
			},
			throttle: answerWith(http.StatusTooManyRequests, "application/json",
				`{"error": {"code": "TooManyRequests", "message": "slow down"}}`),
			invalid: "InvalidParameter",
		}
		cloud.start("").checkAll()
	})
}

func (r launchRig) azcore(placeholder map[string]string) launchClient {
	client := r.retryingAzureClient(r.podClient(), placeholder, policy.RetryOptions{RetryDelay: time.Millisecond})
	put := func(resource string, properties object) (object, error) {
		body := object{"location": fakeazure.Location, "properties": properties}
		return client.send(http.MethodPut, azureURL(client.subscription, resource), body)
	}
	osProfile := func(data string) object { return object{"adminUsername": "ubuntu", "customData": []byte(data)} }
	subnet := client.call(http.MethodGet, azureSubnet, nil)

	return launchClient{
		launch: func(o launchOrder) (string, error) {
			nic, err := put("Microsoft.Network/networkInterfaces/"+o.name, object{
				"ipConfigurations": []object{{"name": "first", "properties": object{"subnet": subnet}}},
			})
			r.Must(err)
			vm, err := put(azureMachines+o.name, object{
				"hardwareProfile": object{"vmSize": o.sizeFor(fakeazure.VMSize)}, "osProfile": osProfile(o.data),
				"networkProfile": object{"networkInterfaces": []object{{"id": nic["id"]}}},
			})
			return fmt.Sprint(vm["id"]), err
		},
		remove: func(name, _ string) error {
			// Azure ignores case, and its own clients do not agree on it.
			_, err := client.send(http.MethodDelete, azureURL(client.subscription, "microsoft.compute/virtualmachines/"+name), nil)
			return err
		},
		unservable: []unservableCall{{"scale-set", causeTemplate, func(data string) error {
			_, err := put("Microsoft.Compute/virtualMachineScaleSets/pool",
				object{"virtualMachineProfile": object{"osProfile": osProfile(data)}})
			return err
		}}},
	}
}
