package azure

import (
	"bytes"
	"cmp"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/credbroker/credbroker/internal/agent/placeholder"
	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/agent/relay"
	"github.com/credbroker/credbroker/internal/endpoint"
)

// placeholderID is both the tenant's id and the client's. Azure has no such id.
const placeholderID = "00000000-0000-0000-0000-00c0edb0c0e0"

// clientSecret is never the main placeholder: a Machine's tenantID can steer a login to any host.
func (s *server) clientSecret() string {
	return cmp.Or(s.Placeholders.PodKey.Reveal(), s.Placeholders.Derive("azure"))
}

// serveLogin answers as Entra ID for the placeholder. A tenant's own login goes on to the real one.
func (s *server) serveLogin(w http.ResponseWriter, r *http.Request, origin endpoint.URL) error {
	const tenantPath = "/" + placeholderID
	if r.URL.Path == tenantPath+"/v2.0/.well-known/openid-configuration" {
		base := origin.String() + tenantPath
		protocol.WriteJSON(w, http.StatusOK, map[string]any{
			"issuer":                 base + "/v2.0",
			"token_endpoint":         base + "/oauth2/v2.0/token",
			"authorization_endpoint": base + "/oauth2/v2.0/authorize",
		})
		return nil
	}
	body, err := protocol.ReadBody(w, r)
	if err != nil {
		return err
	}
	form, _ := url.ParseQuery(string(body)) // What cannot be read has no placeholder.
	hasTenant := strings.HasPrefix(r.URL.Path, tenantPath+"/")
	hasID := form.Get("client_id") == placeholderID
	hasSecret := placeholder.Equal(form.Get("client_secret"), s.clientSecret())
	switch {
	case !hasTenant && !hasID && !hasSecret:
		r.Body = io.NopCloser(bytes.NewReader(body))
		return s.Relay.Direct(w, r, relay.Destination{Origin: origin.String(), Path: r.URL.EscapedPath()})
	case !hasID || !hasSecret:
		return refusal.Unauthorized("the placeholder is wrong, or only partly there; " +
			"give a Machine a tenantID, clientID and clientSecret of its own, or none of them")
	case r.Method != http.MethodPost || form.Get("grant_type") != "client_credentials":
		return refusal.Malformed("the agent answers only the client credentials grant")
	}
	format := formatOf(r.URL.Path, form)
	return s.writeToken(w, r, format.resources(form), format)
}
