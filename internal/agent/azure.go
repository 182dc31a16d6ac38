package agent

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/credbroker/credbroker/internal/cloud/azurename"
	"github.com/credbroker/credbroker/internal/endpoint"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	identityPath = "/azure/token"
	// azurePlaceholder is both the tenant's id and the client's. Azure has no such.
	azurePlaceholder = "00000000-0000-0000-0000-00c0edb0c0e0"
)

func azureOf(c *catalog) []*pb.CredentialInfo { return c.azure }

// azureSecret is never the placeholder itself: a Machine's tenantID can steer a login to any host.
func (a *Agent) azureSecret() string { return cmp.Or(a.PodKey.Reveal(), a.derived("azure")) }

func (a *Agent) azureVariables(ctx context.Context, url string, c *catalog) ([]string, error) {
	variables := []string{"IDENTITY_ENDPOINT=" + url + identityPath, "IDENTITY_HEADER=" + a.derived("managed identity")}
	if a.Preset.keysOnly {
		variables = []string{
			"AZURE_TENANT_ID=" + azurePlaceholder, "AZURE_CLIENT_ID=" + azurePlaceholder, "AZURE_CLIENT_SECRET=" + a.azureSecret(),
			"AZURE_AUTHORITY_HOST=" + c.azure[0].GetAzureAuthorityHost(),
		}
	}
	if held, err := a.bearer(ctx, azureOf, ""); err == nil && held.Azure != nil && held.Azure.SubscriptionID != "" {
		variables = append(variables, "AZURE_SUBSCRIPTION_ID="+held.Azure.SubscriptionID)
	} else if err != nil && a.Preset.keysOnly { // The controller would run on without one.
		return nil, fmt.Errorf("the controller needs its subscription, which comes with Azure's first token: %w", err)
	}
	return variables, nil
}

// serveManagedIdentity speaks App Service's protocol.
func (a *Agent) serveManagedIdentity(w http.ResponseWriter, r *http.Request) error {
	header, query := r.Header.Get("X-Identity-Header"), r.URL.Query()
	if a.Preset.keysOnly || r.Method != http.MethodGet || query.Get("api-version") != "2019-08-01" {
		return malformed("the agent answers a GET with api-version=2019-08-01 here, and not with --preset machine-controller")
	} else if !same(header, a.derived("managed identity")) && !a.isPlaceholder(header) {
		return wrongPlaceholder
	}
	return a.writeAzureToken(w, r, query["resource"], true)
}

// writeAzureToken gives numbers as text for all but the v2.0 endpoint, as Azure does.
func (a *Agent) writeAzureToken(w http.ResponseWriter, r *http.Request, resources []string, asText bool) error {
	if len(resources) != 1 || azurename.Endpoint(resources[0]) == "" {
		return malformed("ask for one resource, such as https://management.azure.com/")
	}
	c, err := a.bearer(r.Context(), azureOf, azurename.Endpoint(resources[0]))
	if err != nil {
		return err
	} else if c.Azure == nil {
		return changedCloud
	}
	reply := map[string]any{"access_token": c.Azure.AccessToken.Reveal(), "token_type": "Bearer", "expires_in": secondsLeft(c)}
	if asText {
		reply["resource"], reply["expires_in"], reply["expires_on"] = resources[0], strconv.Itoa(secondsLeft(c)), strconv.FormatInt(c.SDKExpiry().Unix(), 10)
	}
	w.Header().Set("Cache-Control", "no-store")
	writeJSON(w, http.StatusOK, reply)
	return nil
}

// serveAzureLogin plays Entra ID for the placeholder. A tenant's own login goes on to the real one.
func (a *Agent) serveAzureLogin(w http.ResponseWriter, r *http.Request, origin endpoint.URL) error {
	if base := origin.String() + "/" + azurePlaceholder; r.URL.Path == "/"+azurePlaceholder+"/v2.0/.well-known/openid-configuration" {
		writeJSON(w, http.StatusOK, map[string]any{"issuer": base + "/v2.0", "token_endpoint": base + "/oauth2/v2.0/token", "authorization_endpoint": base + "/oauth2/v2.0/authorize"})
		return nil
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if err != nil {
		return malformed("the request broke off, or is over the limit of %d KiB", maxBody>>10)
	}
	form, _ := url.ParseQuery(string(body)) // What cannot be read has no placeholder.
	switch id, secret := form.Get("client_id") == azurePlaceholder, same(form.Get("client_secret"), a.azureSecret()); {
	case !id && !secret && !strings.HasPrefix(r.URL.Path, "/"+azurePlaceholder+"/"):
		r.Body = io.NopCloser(bytes.NewReader(body))
		return a.passOn(w, r, route{origin: origin.String(), path: r.URL.EscapedPath()})
	case !id || !secret:
		return refusal{unauthorized.class, unauthorized.reason, "the placeholder is wrong, or only partly there; give a Machine a tenantID, clientID and clientSecret of its own, or none of them", ""}
	case r.Method != http.MethodPost || form.Get("grant_type") != "client_credentials":
		return malformed("the agent answers only the client credentials grant")
	case strings.HasSuffix(r.URL.Path, "/oauth2/token"):
		return a.writeAzureToken(w, r, form["resource"], true)
	}
	var resources []string
	for scope := range strings.FieldsSeq(form.Get("scope")) {
		if scope != "openid" && scope != "offline_access" && scope != "profile" { // MSAL adds these to every request.
			resources = append(resources, scope)
		}
	}
	return a.writeAzureToken(w, r, resources, false)
}
