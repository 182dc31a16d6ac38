//go:build e2e

package e2e

import (
	"context"
	"errors"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/go-autorest/autorest/adal"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/credbroker/credbroker/internal/audit"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakeazure"
	"github.com/credbroker/credbroker/internal/testing/fakeoauth"
)

const (
	azureCredential = "endpoints: [" + fakeazure.Manager + "]\nazure: {}"

	azureSubnet    = "Microsoft.Network/virtualNetworks/" + fakeazure.Network + "/subnets/" + fakeazure.Network
	azureListKeys  = "Microsoft.Storage/storageAccounts/" + fakeazure.StorageAccount + "/listKeys"
	azureAddresses = "Microsoft.Network/publicIPAddresses"
)

func azureRoot(clientID, clientSecret, subscription string) map[string]string {
	return map[string]string{
		"TENANT_ID": fakeoauth.TenantID, "CLIENT_ID": clientID, "CLIENT_SECRET": clientSecret,
		"SUBSCRIPTION_ID": subscription,
	}
}

// An azureClient is azidentity and azcore, put together as each of Azure's service clients does.
type azureClient struct {
	r            *interceptRig
	pipeline     runtime.Pipeline
	subscription string
}

func (r *interceptRig) azureClient(web *http.Client, fields map[string]string) azureClient {
	r.t.Helper()
	return r.retryingAzureClient(web, fields, policy.RetryOptions{MaxRetries: -1})
}

func (r *interceptRig) retryingAzureClient(web *http.Client, fields map[string]string, retry policy.RetryOptions) azureClient {
	r.t.Helper()
	options := azcore.ClientOptions{Transport: web, Retry: retry}
	credential, err := azidentity.NewClientSecretCredential(
		fields["TENANT_ID"], fields["CLIENT_ID"], fields["CLIENT_SECRET"],
		&azidentity.ClientSecretCredentialOptions{ClientOptions: options})
	r.Must(err)
	client, err := arm.NewClient("e2e", "v1.0.0", credential, &arm.ClientOptions{ClientOptions: options})
	r.Must(err)
	return azureClient{r, client.Pipeline(), fields["SUBSCRIPTION_ID"]}
}

func azureURL(subscription, resource string) string {
	return fakeazure.Manager + fakeazure.ID(subscription, resource) + "?api-version=2024-07-01"
}

// send waits for the end of a long-running operation.
func (c azureClient) send(method, url string, body object) (result object, err error) {
	ctx := c.r.t.Context()
	req, err := runtime.NewRequest(ctx, method, url)
	c.r.Must(err)
	if body != nil {
		c.r.Must(runtime.MarshalAsJSON(req, body))
	}
	resp, err := c.pipeline.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
		err = runtime.UnmarshalAsJSON(resp, &result)
		return result, err
	case http.StatusCreated, http.StatusAccepted:
		poller, err := runtime.NewPoller[object](resp, c.pipeline, nil)
		c.r.Must(err)
		return poller.PollUntilDone(ctx, &runtime.PollUntilDoneOptions{Frequency: time.Millisecond})
	default:
		return nil, runtime.NewResponseError(resp)
	}
}

func (c azureClient) call(method, resource string, body object) object {
	c.r.t.Helper()
	result, err := c.send(method, azureURL(c.subscription, resource), body)
	c.r.Must(err)
	return result
}

// refused wants an error of ARM's form.
func (c azureClient) refused(method, url string, status int, code string) http.Header {
	c.r.t.Helper()
	_, err := c.send(method, url, nil)
	refusal, ok := errors.AsType[*azcore.ResponseError](err)
	if !ok || refusal.StatusCode != status || refusal.ErrorCode != code {
		c.r.t.Fatalf("%s %s: got %v, want %d %s", method, url, err, status, code)
	}
	return refusal.RawResponse.Header
}

// adalLogin logs in as machine-controller does.
func (r *interceptRig) adalLogin(web *http.Client, fields map[string]string, resource string) (string, error) {
	config, err := adal.NewOAuthConfig(fakeazure.Authority, fields["TENANT_ID"])
	r.Must(err)
	token, err := adal.NewServicePrincipalToken(*config, fields["CLIENT_ID"], fields["CLIENT_SECRET"], resource)
	r.Must(err)
	token.SetSender(web)
	err = token.EnsureFreshWithContext(r.t.Context())
	if err == nil && token.Token().WillExpireIn(10*time.Minute) {
		r.t.Error("adal takes its new token for one that is about to expire")
	}
	return token.OAuthToken(), err
}

// azureGet returns the status and the body of a read with a token.
func (r *interceptRig) azureGet(web *http.Client, token, subscription string) string {
	r.t.Helper()
	req, err := http.NewRequestWithContext(r.t.Context(), http.MethodGet, azureURL(subscription, azureSubnet), nil)
	r.Must(err)
	req.Header.Set("Authorization", "Bearer "+token)
	resp, err := web.Do(req)
	r.Must(err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	r.Must(err)
	return resp.Status + " " + string(body)
}

func TestInterceptAzure(t *testing.T) {
	intercepted(t, func(r *interceptRig) {
		cloud := fakeazure.New()
		r.serveAt(cloud, fakeazure.Authority, fakeazure.Manager)
		r.setRoot("acme", azureRoot(fakeoauth.ClientID, fakeoauth.ClientSecret, fakeazure.Subscription))
		r.setRoot("globex", azureRoot(fakeoauth.SecondClientID, fakeoauth.SecondClientSecret, fakeazure.SecondSubscription))
		r.Configure(r.credential("acme", azureCredential) + r.credential("globex", azureCredential))
		r.startBroker()
		r.startAgent(interceptedPod)
		acme, globex := r.placeholder("acme"), r.placeholder("globex")

		azureMachineLife(r, cloud, acme)
		azureTenantsStayApart(r, acme, globex)
		azureOtherLogins(r, acme)
		azureOwnKeysPass(r)
		azureFailures(r, acme, globex)
	})
}

func azureMachineLife(r *interceptRig, cloud *fakeazure.Cloud, fields map[string]string) {
	const nicPath, vmPath = "Microsoft.Network/networkInterfaces/a", "Microsoft.Compute/virtualMachines/a"
	client := r.azureClient(r.podClient(), fields)
	subnet := client.call(http.MethodGet, azureSubnet, nil)
	nic := client.call(http.MethodPut, nicPath, object{"location": fakeazure.Location, "properties": object{
		"ipConfigurations": []object{{"name": "first", "properties": object{"subnet": subnet}}},
	}})
	client.call(http.MethodPut, vmPath, object{"location": fakeazure.Location, "properties": object{
		"hardwareProfile": object{"vmSize": fakeazure.VMSize},
		"osProfile":       object{"adminUsername": "ubuntu", "customData": make([]byte, 64<<10-1)},
		"networkProfile":  object{"networkInterfaces": []object{{"id": nic["id"]}}},
	}})
	client.call(http.MethodPost, vmPath+"/restart", nil)
	created := cloud.Count("virtualMachines")
	client.call(http.MethodDelete, vmPath, nil)
	if left := cloud.Count("virtualMachines"); created != 1 || left != 0 {
		r.t.Errorf("%d machines were created, and %d are left", created, left)
	}
	client.refused(http.MethodGet, azureURL(client.subscription, vmPath), http.StatusNotFound, "ResourceNotFound")
	client.refused(http.MethodPost, azureURL(client.subscription, azureListKeys),
		http.StatusForbidden, "REQUEST_NOT_ALLOWED")

	for _, name := range []string{"a", "b", "c"} {
		client.call(http.MethodPut, path.Join(azureAddresses, name), object{"location": fakeazure.Location})
	}
	next, _ := client.call(http.MethodGet, azureAddresses, nil)["nextLink"].(string)
	_, err := client.send(http.MethodGet, next, nil)
	r.Must(err)

	recorded := slices.ContainsFunc(ParseAudit(r.t, r.auditLog()), func(line audit.Entry) bool {
		return line.Operation == "Microsoft.Compute/virtualMachines/write" && line.Tenant == "acme" &&
			line.Status == http.StatusCreated && strings.HasPrefix(line.CloudRequestID, "arm-")
	})
	if !recorded {
		r.t.Error("no audit line has the machine's creation, with Azure's status and request id")
	}
}

func azureTenantsStayApart(r *interceptRig, acme, globex map[string]string) {
	web := r.podClient()
	for _, pair := range [][2]map[string]string{{acme, globex}, {globex, acme}} {
		own, other := pair[0], pair[1]
		client := r.azureClient(web, own)
		client.call(http.MethodGet, azureSubnet, nil)
		client.refused(http.MethodGet, azureURL(other["SUBSCRIPTION_ID"], azureSubnet),
			http.StatusForbidden, "AuthorizationFailed")
	}
	for want, mixed := range map[string]map[string]string{
		"NOT_ALLOWED":       azureRoot(globex["CLIENT_ID"], acme["CLIENT_SECRET"], ""),
		"WRONG_PLACEHOLDER": azureRoot(acme["CLIENT_ID"], fakeoauth.OwnClientSecret, ""),
	} {
		if _, err := r.adalLogin(web, mixed, fakeazure.Manager); err == nil || !strings.Contains(err.Error(), want) {
			r.t.Errorf("a mixed login gave %v, want %s", err, want)
		}
	}
	Contains(r.t, r.azureGet(web, acme["CLIENT_SECRET"][:63]+"0", fakeazure.Subscription), "403 Forbidden", "NOT_ALLOWED")

	thief := r.directClient()
	_, err := r.adalLogin(thief, acme, fakeazure.Manager)
	if err == nil || !strings.Contains(err.Error(), "invalid_client") {
		r.t.Errorf("a stolen placeholder's login gave %v", err)
	}
	Contains(r.t, r.azureGet(thief, acme["CLIENT_SECRET"], fakeazure.Subscription), "InvalidAuthenticationToken")
}

// azureOtherLogins uses the older token endpoint, and basic authentication.
func azureOtherLogins(r *interceptRig, fields map[string]string) {
	web := r.podClient()
	token, err := r.adalLogin(web, fields, fakeazure.Manager+"/")
	r.Must(err)
	Contains(r.t, r.azureGet(web, token, fakeazure.Subscription), "200 OK")
	_, err = r.adalLogin(web, fields, "https://graph.microsoft.com/")
	if err == nil || !strings.Contains(err.Error(), "ENDPOINT_NOT_PAIRED") {
		r.t.Errorf("a login for a resource that is not paired gave %v", err)
	}

	config := clientcredentials.Config{
		ClientID: fields["CLIENT_ID"], ClientSecret: fields["CLIENT_SECRET"], AuthStyle: oauth2.AuthStyleInHeader,
		TokenURL: fakeazure.Authority + "/" + fields["TENANT_ID"] + "/oauth2/v2.0/token",
		Scopes:   []string{fakeazure.Manager + "/.default"},
	}
	basic, err := config.Token(context.WithValue(r.t.Context(), oauth2.HTTPClient, web))
	r.Must(err)
	Contains(r.t, r.azureGet(web, basic.AccessToken, fakeazure.Subscription), "200 OK")
}

func azureOwnKeysPass(r *interceptRig) {
	web, own := r.podClient(), azureRoot(fakeoauth.OwnClientID, fakeoauth.OwnClientSecret, fakeazure.OwnSubscription)
	if keys := r.azureClient(web, own).call(http.MethodPost, azureListKeys, nil); keys["keys"] == nil {
		r.t.Errorf("a tenant's own call for its keys gave %v", keys)
	}
	token, err := r.adalLogin(web, own, fakeazure.Manager+"/")
	r.Must(err)
	Contains(r.t, r.azureGet(web, token, fakeazure.OwnSubscription), "200 OK")
	if strings.Contains(r.auditLog(), fakeazure.OwnSubscription) {
		r.t.Error("a tenant's own call has reached the broker")
	}
}

func azureFailures(r *interceptRig, acme, globex map[string]string) {
	web := r.podClient()
	suspended, rootless := r.azureClient(web, acme), r.azureClient(web, globex)
	r.credctl("suspend", "--credential", "acme")
	url := azureURL(suspended.subscription, azureSubnet)
	suspended.refused(http.MethodGet, url, http.StatusFailedDependency, "SUSPENDED")
	rootless.call(http.MethodGet, azureSubnet, nil)

	r.removeRoot("globex")
	rootless.refused(http.MethodGet, azureURL(rootless.subscription, azureSubnet),
		http.StatusFailedDependency, "SOURCE_UNAVAILABLE")

	r.stopBroker()
	outage := suspended.refused(http.MethodGet, url, http.StatusServiceUnavailable, "BROKER_UNAVAILABLE")
	if pause := outage.Get("Retry-After"); pause != "1" {
		r.t.Errorf("in an outage, Retry-After is %q", pause)
	}
}
