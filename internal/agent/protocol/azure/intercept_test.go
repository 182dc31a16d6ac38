package azure

import (
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/cloud/azurename"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
)

const (
	tokenURL = "https://login.test/tenant/oauth2/token"
	grant    = "grant_type=client_credentials&resource=https://management.azure.com/"
)

var (
	authority = protocol.Host{LoginURLs: []string{"https://login.test"}}

	theSecret = placeholder.New(secret.New("key"), "acme", "acme", 1).Secret().Reveal()
	theID     = azurename.PlaceholderClientID([12]byte{})
)

func basic(user, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

func post(t *testing.T, url, authorization, body string) *http.Request {
	r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body))
	r.Header.Set("Authorization", authorization)
	return r
}

func TestARequestWithNoPlaceholderIsLeftAsItWas(t *testing.T) {
	own := grant + "&client_id=own&client_secret=own"
	for _, c := range []struct{ authorization, body string }{
		{"", own},
		{"", own + "&padding=" + strings.Repeat("a", protocol.MaxBody)},
		{basic("own", "own"), grant},
		{"Bearer own", `{"tags": {"note": "` + theSecret + `"}}`},
	} {
		r := post(t, tokenURL, c.authorization, c.body)
		_, taken := new(server).Intercept(r, authority)
		if body, err := io.ReadAll(r.Body); taken || err != nil || string(body) != c.body {
			t.Errorf("%.100s: taken is %v, and %d bytes are left: %v", c.body, taken, len(body), err)
		}
	}
}

// The server has no broker, so each of these must be refused before one is asked.
func TestABadLoginWithAPlaceholderIsRefused(t *testing.T) {
	const half = "only a part of a placeholder"
	id, proof := "&client_id="+theID, "&client_secret="+theSecret
	for name, c := range map[string]struct{ url, authorization, body, want string }{
		"own secret":       {tokenURL, "", grant + id + "&client_secret=own", half},
		"own id":           {tokenURL, "", grant + "&client_id=own" + proof, half},
		"id in capitals":   {tokenURL, "", grant + "&client_id=" + strings.ToUpper(theID) + "&client_secret=own", half},
		"own assertion":    {tokenURL, "", grant + id + "&client_assertion=own", half},
		"swapped":          {tokenURL, "", grant + "&client_id=" + theSecret + "&client_secret=own", half},
		"two secrets":      {tokenURL, "", grant + id + proof + "&client_secret=own", half},
		"half in basic":    {tokenURL, basic("own", theSecret), grant, half},
		"basic and form":   {tokenURL, basic("own", "own"), grant + id + proof, half},
		"half in query":    {tokenURL + "?" + proof, "", grant + "&client_id=own&client_secret=own", half},
		"another grant":    {tokenURL, "", "grant_type=password" + id + proof, "client credentials grant"},
		"another path":     {"https://login.test/tenant?/oauth2/token", "", grant + id + proof, "token endpoint"},
		"two resources":    {tokenURL, "", grant + id + proof + "&resource=https://vault.azure.net", "one resource"},
		"v2 with no scope": {"https://login.test/tenant/oauth2/v2.0/token", "", grant + id + proof, "one resource"},
		"too long":         {tokenURL, "", grant + id + proof + "&a=" + strings.Repeat("a", protocol.MaxBody), "64 KiB"},
	} {
		r := post(t, c.url, c.authorization, c.body)
		handler, taken := new(server).Intercept(r, authority)
		if !taken {
			t.Errorf("%s: it would be sent on", name)
			continue
		}
		if err := handler.Serve(httptest.NewRecorder(), r); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestAPlaceholderBesideAnotherTokenIsNotSentOn(t *testing.T) {
	for _, name := range []string{"Authorization", "x-ms-authorization-auxiliary"} {
		r := post(t, "https://management.test/", "Bearer own", "")
		r.Header.Add(name, "Bearer "+theSecret)
		if _, taken := new(server).Intercept(r, protocol.Host{}); !taken {
			t.Errorf("a placeholder in %s would be sent on", name)
		}
	}
}
