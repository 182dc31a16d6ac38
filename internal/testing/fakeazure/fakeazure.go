// Package fakeazure stands in for Azure Resource Manager (ARM), with fakeoauth's Entra ID before it. It has what
// machine-controller needs for a Machine's life, and checks requests as Azure's reference describes.
package fakeazure

import (
	"crypto/rand"
	"encoding/json"
	"net/http"
	"regexp"
	"strings"
	"sync"

	"github.com/credbroker/credbroker/internal/cloud/azurename"
	"github.com/credbroker/credbroker/internal/testing/fakeoauth"
)

// These are the origins at which a Cloud is to be served.
const (
	Authority = "https://login.microsoftonline.com"
	Manager   = "https://management.azure.com"
)

// Each of fakeoauth's principals has one subscription, and no rights in the others.
const (
	Subscription       = "aaaaaaaa-0000-4000-8000-000000000001"
	SecondSubscription = "aaaaaaaa-0000-4000-8000-000000000002"
	OwnSubscription    = "aaaaaaaa-0000-4000-8000-000000000003"
)

var subscriptions = map[string]string{
	fakeoauth.ClientID: Subscription, fakeoauth.SecondClientID: SecondSubscription, fakeoauth.OwnClientID: OwnSubscription,
}

// Every subscription has these from the start. Network names a virtual network, its subnet and a security group.
const (
	Location       = "westeurope"
	Group          = "cluster"
	Network        = "nodes"
	VMSize         = "Standard_F2s_v2"
	StorageAccount = "files"
	// StorageKey is what the action listKeys shows of StorageAccount.
	StorageKey = "the-storage-accounts-key"
)

// ID returns the id of a resource in Group, for a path such as Microsoft.Compute/virtualMachines/a.
func ID(subscription, path string) string {
	return "/subscriptions/" + subscription + "/resourceGroups/" + Group + "/providers/" + path
}

type object = map[string]any

// A Cloud is safe for concurrent use.
type Cloud struct {
	entra fakeoauth.Clouds

	mu sync.Mutex
	// resources are keyed by their ids in lower case, since ARM ignores case.
	resources  map[string]*resource
	operations map[string]*operation
	addresses  int
}

// New returns a Cloud with no virtual machine.
func New() *Cloud {
	c := &Cloud{resources: map[string]*resource{}, operations: map[string]*operation{}}
	for _, subscription := range subscriptions {
		for _, path := range []string{
			"Microsoft.Network/virtualNetworks/" + Network,
			"Microsoft.Network/virtualNetworks/" + Network + "/subnets/" + Network,
			"Microsoft.Network/networkSecurityGroups/" + Network,
			"Microsoft.Storage/storageAccounts/" + StorageAccount,
		} {
			c.store(newResource(ID(subscription, path)))
		}
	}
	return c
}

// Count returns how many resources of a type, such as virtualMachines, there are in all subscriptions.
func (c *Cloud) Count(kind string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	count := 0
	for _, r := range c.resources {
		if r.kind() == strings.ToLower(kind) {
			count++
		}
	}
	return count
}

// CustomData returns what the virtual machine with an id would get, and whether there is such a machine.
func (c *Cloud) CustomData(id string) (data []byte, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if vm := c.find(id, virtualMachines); vm != nil {
		return vm.customData, true
	}
	return nil, false
}

// An answer has no body if that is nil.
type answer struct {
	status int
	body   any
	header http.Header
}

func ok(body any) answer { return answer{status: http.StatusOK, body: body} }

func failure(status int, code, message string) answer {
	return answer{status: status, body: object{"error": object{"code": code, "message": message}}}
}

func (c *Cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if "https://"+strings.TrimSuffix(r.Host, ":443") == Authority {
		c.entra.ServeHTTP(w, r)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	a := c.answer(r)
	for name, values := range a.header {
		w.Header()[name] = values
	}
	w.Header().Set("X-Ms-Request-Id", "arm-"+rand.Text())
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	w.WriteHeader(a.status)
	if a.body != nil {
		_ = json.NewEncoder(w).Encode(a.body) // The client will notice.
	}
}

var apiVersion = regexp.MustCompile(`^\d{4}-\d\d-\d\d(-preview)?$`)

func (c *Cloud) answer(r *http.Request) answer {
	token, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	grant := c.entra.Grant(token)
	path := strings.ToLower(r.URL.Path)
	switch {
	case grant.Who == "":
		return failure(http.StatusUnauthorized, "InvalidAuthenticationToken", "The access token is invalid.")
	case azurename.Endpoint(grant.What) != Manager:
		return failure(http.StatusUnauthorized, "InvalidAuthenticationTokenAudience", "The token is for another resource.")
	case !apiVersion.MatchString(r.URL.Query().Get("api-version")):
		return failure(http.StatusBadRequest, "MissingApiVersionParameter", "The api-version parameter is required.")
	case !strings.HasPrefix(path, "/subscriptions/"+subscriptions[grant.Who]+"/"):
		return failure(http.StatusForbidden, "AuthorizationFailed", "The client has no authorization over this scope.")
	case strings.Contains(path, "/resourcegroups/") && !strings.Contains(path, "/resourcegroups/"+Group+"/"):
		return failure(http.StatusNotFound, "ResourceGroupNotFound", "The resource group could not be found.")
	}
	switch r.Method {
	case http.MethodGet:
		return c.get(r, path)
	case http.MethodPut:
		return c.put(r)
	case http.MethodPatch:
		return c.patch(r, path)
	case http.MethodDelete:
		return c.remove(path)
	case http.MethodPost:
		return c.act(path)
	default:
		return failure(http.StatusMethodNotAllowed, "UnsupportedHttpMethod", "The stand-in lacks this method.")
	}
}
