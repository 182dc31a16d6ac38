package broker_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/config"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakeoauth"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	graph         = "https://graph.microsoft.com"
	azureGroup    = manager + "/subscriptions/4444/resourceGroups/g"
	azureProvider = azureGroup + "/providers/Microsoft."
	azureVM       = azureProvider + "Compute/virtualMachines/a"
)

// An azureRig has a cloud that accepts every call, and answers with whom and what the call's token is for.
type azureRig struct {
	bearerRig
	calls, status *atomic.Int32
}

func withAzure(t *testing.T, spec string, test func(*testing.T, azureRig)) {
	t.Helper()
	rest := fmt.Sprintf("endpoints: [%s, %s, %s], azure: {%s", manager, vault, graph, spec)
	withBearer(t, fromSecret, rest, []string{"clientSecret", fakeoauth.ClientSecret}, func(t *testing.T, b bearerRig) {
		r := azureRig{b, &atomic.Int32{}, &atomic.Int32{}}
		r.status.Store(http.StatusOK)
		for _, origin := range []string{manager, vault, graph} {
			r.Serve(strings.TrimPrefix(origin, "https://")+":443", r)
		}
		test(t, r)
	})
}

func (r azureRig) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	r.calls.Add(1)
	token := strings.TrimPrefix(req.Header.Get("Authorization"), "Bearer ")
	w.WriteHeader(int(r.status.Load()))
	_, _ = fmt.Fprint(w, r.clouds.Grant(token), " ", token, " ", fakeoauth.ClientSecret)
}

// relay takes a method and a URL, and returns the reply's body or the error.
func (r azureRig) relay(request string, header http.Header) string {
	r.TB.Helper()
	method, url, _ := strings.Cut(request, " ")
	req, err := http.NewRequestWithContext(r.TB.Context(), method, url, nil)
	r.Must(err)
	req.Header = header
	resp, err := r.acme.Relay("acme").RoundTrip(req)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	r.Must(err)
	return string(body)
}

func TestAzureRelayNamesOperations(t *testing.T) {
	const subscription = manager + "/subscriptions/4444"
	withAzure(t, "allowOperations: [microsoft.authorization/roleAssignments/write]", func(t *testing.T, r azureRig) {
		for _, c := range []struct{ request, want string }{
			{"PUT " + azureVM, "Microsoft.Compute/virtualMachines/write"},
			{"PATCH " + azureVM, "Microsoft.Compute/virtualMachines/write"},
			{"DELETE " + azureVM, "Microsoft.Compute/virtualMachines/delete"},
			{"GET " + azureVM + "/instanceView", "Microsoft.Compute/virtualMachines/instanceView/read"},
			{"POST " + azureVM + "/POWEROFF", "Microsoft.Compute/virtualMachines/POWEROFF/action"},
			{"GET " + azureProvider + "Compute/virtualMachines/", "Microsoft.Compute/virtualMachines/read"},
			{"PUT " + azureProvider + "Compute/virtualMachines/secrets", "Microsoft.Compute/virtualMachines/write"},
			{"GET " + azureProvider + "Compute/sshPublicKeys/a", "Microsoft.Compute/sshPublicKeys/read"},
			{
				"PUT " + azureProvider + "Network/virtualNetworks/providers/subnets/b",
				"Microsoft.Network/virtualNetworks/subnets/write",
			},
			{"DELETE " + azureProvider + "KeyVault/vaults/a/secrets/b", "Microsoft.KeyVault/vaults/secrets/delete"},
			{"PUT " + azureGroup, "Microsoft.Resources/subscriptions/resourceGroups/write"},
			{"PATCH " + azureVM + "/providers/Microsoft.Resources/tags/default", "Microsoft.Resources/tags/write"},
			{
				"PUT " + azureVM + "/providers/Microsoft.Authorization/roleAssignments/b",
				"Microsoft.Authorization/roleAssignments/write",
			},
			{"GET " + subscription + "/providers/Microsoft.Compute", "Microsoft.Resources/providers/read"},
			{"POST " + subscription + "/providers/Microsoft.Compute/register", "Microsoft.Compute/register/action"},
			{
				"GET " + subscription + "/providers/Microsoft.Compute/locations/a/operations/b?c=d",
				"Microsoft.Compute/locations/operations/read",
			},
			{"GET " + subscription + "/operationresults/a", "Microsoft.Resources/subscriptions/operationresults/read"},
			{"GET " + graph + "/v1.0/servicePrincipals", ""},
		} {
			Contains(t, r.relay(c.request, nil), fakeoauth.ClientID)
			if got := r.LastDecision().Operation; got != c.want {
				t.Errorf("%s is %q, want %q", c.request, got, c.want)
			}
		}
	})
}

func TestAzureRelayRefusesCallsForCredentials(t *testing.T) {
	const account = azureProvider + "Storage/storageAccounts/a"
	withAzure(t, "", func(t *testing.T, r azureRig) {
		for want, requests := range map[string][]string{
			"could create or reveal a credential": {
				"POST " + account + "/listKeys", "POST " + strings.ToUpper(account) + "/LISTKEYS/",
				"POST " + account + "/list%4beys",
				"POST " + account + "/regenerateKey", "POST " + account + "/ListAccountSas", "PUT " + account + "/localUsers/b",
				"POST " + azureProvider + "ContainerRegistry/registries/a/listCredentials",
				"POST " + azureProvider + "ContainerService/managedClusters/a/listClusterAdminCredential",
				"GET " + azureProvider + "ContainerService/managedClusters/a/accessProfiles/clusterAdmin",
				"POST " + azureProvider + "Compute/disks/a/beginGetAccess",
				"POST " + azureProvider + "Compute/sshPublicKeys/a/generateKeyPair",
				"POST " + azureVM + "/retrieveBootDiagnosticsData",
				"GET " + azureProvider + "Network/connections/a/sharedkey",
				"PUT " + azureProvider + "ManagedIdentity/userAssignedIdentities/a/federatedIdentityCredentials/b",
				"POST " + azureProvider + "Search/searchServices/a/createQueryKey/register",
				"POST " + graph + "/v1.0/applications/a/addPassword",
				"POST " + graph + "/beta/servicePrincipals/a/microsoft.graph.addKey",
				"GET " + graph + "/v1.0/directory/deviceLocalCredent%C4%B1als/a", "GET " + vault + "/Secrets/a",
			},
			"only if spec.azure.allowOperations lists it": {
				"PUT " + azureProvider + "Resources/deployments/a", "GET " + azureProvider + "Resources/deployments/a",
				"PUT " + azureGroup + "/deployments/a", "PUT " + azureProvider + "Resources/deploymentScripts/a",
				"PUT " + azureVM + "/providers/Microsoft.Authorization/roleAssignments/b",
				"POST " + manager + "/providers/Microsoft.Authorization/elevateAccess",
				"POST " + azureVM + "/runCommand", "PUT " + azureVM + "/runCommands/b",
				"POST " + azureProvider + "Web/sites/a/config/appsettings/list",
				"POST " + azureProvider + "Web/sites/a/register", "POST " + azureProvider + "Web/sites/a/start",
			},
			"may only read": {
				"POST " + manager + "/batch", "POST " + graph + "/v1.0/$batch", "PATCH " + graph + "/v1.0/applications/a",
				"PUT " + manager + "/subscriptions./4444",
			},
			"plain letters and digits": {
				"PUT " + azureVM + "/runCommands./b", "GET " + azureProvider + "Resources./deployments/a",
				"GET " + azureProvider + "Re%C5%BFources/deployments/a", "POST " + account + "/listKeys%20",
			},
		} {
			for _, request := range requests {
				if got := r.relay(request, nil); !strings.Contains(got, want) {
					t.Errorf("%s gave %q, want %q", request, got, want)
				}
			}
		}
		twoTenants := http.Header{"x-ms-authorization-auxiliary": {"Bearer other"}}
		Contains(t, r.relay("GET "+azureVM, twoTenants), "one Entra tenant")
		if calls := r.calls.Load(); calls > 0 {
			t.Errorf("%d calls reached the cloud", calls)
		}
	})
}

func TestAzureRelayKeepsItsTokens(t *testing.T) {
	withAzure(t, "", func(t *testing.T, r azureRig) {
		for _, origin := range []string{manager, graph} {
			reply := r.relay("GET "+origin+"/metadata", nil)
			Contains(t, reply, fakeoauth.ClientID+" "+origin)
			if strings.Contains(reply, "token-") || strings.Contains(reply, "marker") {
				t.Errorf("the reply shows the token or the root: %s", reply)
			}
		}

		lease := func() string {
			time.Sleep(time.Minute)
			r.relay("GET "+azureVM, nil)
			return r.LastDecision().LeaseID
		}
		first := lease()
		r.status.Store(http.StatusUnauthorized)
		if rejected, next := lease(), lease(); rejected != first || next == first {
			t.Errorf("the leases are %q, %q and %q; want a new one only after the 401", first, rejected, next)
		}
	})
}

func TestAzureResolvesARelayedSpec(t *testing.T) {
	keys := []string{"clientSecret", fakeoauth.ClientSecret}
	withBearer(t, fromSecret, "relayOnly: true, "+onAzure, keys, func(t *testing.T, r bearerRig) {
		for subscription, want := range map[string]bool{"4444": true, "5555": false} {
			spec := specOf("azure", `"subscriptionID": "`+subscription+`"`)
			if _, err := r.acme.ResolveProviderSpec(t.Context(), []byte(spec), nil); (err == nil) != want {
				t.Errorf("subscription %s: %v", subscription, err)
			}
		}
	})
}

func TestAzureIsHandedOutBehindAPreset(t *testing.T) {
	withAzure(t, "", func(t *testing.T, r azureRig) {
		verdict, err := r.As(Subject("acme")).ExplainProviderSpec(t.Context(), &pb.ExplainProviderSpecRequest{
			ProviderSpec: specOf("azure", ""), UnmodifiedController: true,
		})
		r.Must(err)
		Contains(t, verdict.GetOutcome().String(), "ISSUED")
	})
}

func TestAzureAllowOperationsIsChecked(t *testing.T) {
	r := New(t)
	for name, want := range map[string]string{
		"Microsoft.Web/*/write":                             "must name one operation",
		"Microsoft.Web/sites/start":                         "must name one operation",
		"Microsoft.Web":                                     "must name one operation",
		"Microsoft.Storage/storageAccounts/listkeys/action": "never relayed",
	} {
		var report config.Report
		r.Configure(bearerDocument(r, fromSecret, onAzure+fmt.Sprintf("allowOperations: [%q]", name)))
		broker.Check(r.Path("config"), "MACHINE_", &report)
		Contains(t, fmt.Sprint(report.Err()), "spec.azure.allowOperations[0]", want)
	}
}
