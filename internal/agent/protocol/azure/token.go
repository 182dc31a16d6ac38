package azure

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/cloud/azurename"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// A tokenFormat is one of the two versions of Entra ID's token endpoint.
type tokenFormat int

const (
	formatV1 tokenFormat = iota // names the resource, and gives numbers as text
	formatV2
)

// formatOf returns the version that a login speaks. AD FS has both at one path, and goes by the form.
func formatOf(path string, form url.Values) tokenFormat {
	path = strings.ToLower(path)
	isADFS := strings.HasPrefix(path, "/"+azurename.ADFS+"/")
	if strings.Contains(path, "/oauth2/v2.0/") || isADFS && !form.Has("resource") {
		return formatV2
	}
	return formatV1
}

// endpointOf returns the endpoint that a token for a resource is sent to.
func endpointOf(resource string, credentials ...*pb.CredentialInfo) string {
	for _, info := range credentials {
		if azurename.IsAudience(resource, info.GetAzureAudience()) && len(info.GetEndpoints()) > 0 {
			return info.GetEndpoints()[0]
		}
	}
	return azurename.Endpoint(resource)
}

// resources returns what a login's form asks a token for.
func (f tokenFormat) resources(form url.Values) []string {
	if f == formatV1 {
		return form["resource"]
	}
	var resources []string
	for scope := range strings.FieldsSeq(form.Get("scope")) {
		if scope != "openid" && scope != "offline_access" && scope != "profile" { // MSAL adds these to every request.
			resources = append(resources, scope)
		}
	}
	return resources
}

func oneResource(resources []string) (string, error) {
	if len(resources) != 1 || azurename.Endpoint(resources[0]) == "" {
		return "", refusal.Malformed("ask for one resource, such as https://management.azure.com/")
	}
	return resources[0], nil
}

// write answers a login.
func (f tokenFormat) write(w http.ResponseWriter, token, resource string, expires time.Time) {
	expiresIn := int(time.Until(expires).Seconds())
	reply := map[string]any{"access_token": token, "token_type": "Bearer", "expires_in": expiresIn}
	if f == formatV1 {
		reply["resource"] = resource
		reply["expires_in"] = strconv.Itoa(expiresIn)
		reply["expires_on"] = strconv.FormatInt(expires.Unix(), 10)
	}
	w.Header().Set("Cache-Control", "no-store")
	protocol.WriteJSON(w, http.StatusOK, reply)
}
