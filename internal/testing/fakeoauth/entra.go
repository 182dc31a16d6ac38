package fakeoauth

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// The platform's service principal, its second one, and a tenant's own, all in one directory.
const (
	TenantID        = "11111111-1111-1111-1111-111111111111"
	ClientID        = "22222222-2222-2222-2222-222222222222"
	ClientSecret    = "root~marker.0123456789+0123456789/01234"
	OwnClientID     = "33333333-3333-3333-3333-333333333333"
	OwnClientSecret = "the-tenants-own"

	SecondClientID     = "55555555-5555-5555-5555-555555555555"
	SecondClientSecret = "second~marker.9876543210+9876543210/987"
)

// Certificate returns the principal's, with its key, in PEM.
func Certificate() string {
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, Key().Public(), Key()))})) + keyPEM()
}

func discovery(w http.ResponseWriter, r *http.Request) {
	base := "https://" + r.Host + "/" + r.PathValue("tenant")
	if r.PathValue("tenant") != TenantID {
		refuse(w, r, "invalid_tenant", "AADSTS90002: Tenant not found.")
		return
	}
	reply(w, http.StatusOK, object{"issuer": base + "/v2.0", "token_endpoint": base + "/oauth2/v2.0/token", "authorization_endpoint": base + "/oauth2/v2.0/authorize"})
}

// instanceDiscovery is what MSAL asks before it trusts an authority.
func instanceDiscovery(w http.ResponseWriter, r *http.Request) {
	base, ok := strings.CutSuffix(r.FormValue("authorization_endpoint"), "/oauth2/v2.0/authorize")
	if !ok {
		refuse(w, r, "invalid_instance", "AADSTS50049: Unknown or invalid instance.")
		return
	}
	reply(w, http.StatusOK, object{
		"tenant_discovery_endpoint": base + "/v2.0/.well-known/openid-configuration",
		"metadata": []object{
			{"preferred_network": r.Host, "preferred_cache": r.Host, "aliases": []string{r.Host}},
		},
	})
}

var clientSecrets = map[string]string{
	ClientID: ClientSecret, SecondClientID: SecondClientSecret, OwnClientID: OwnClientSecret,
}

const entraTokenLife = 75 * time.Minute

// entraClient returns the client that a request for a token proves, or else refuses the request.
func entraClient(w http.ResponseWriter, r *http.Request) (id string, ok bool) {
	id, secret := r.PostFormValue("client_id"), r.PostFormValue("client_secret")
	if user, password, ok := r.BasicAuth(); ok {
		id = user
		secret, _ = url.QueryUnescape(password) // What cannot be read is no client's secret.
	}
	switch {
	case r.PathValue("tenant") != TenantID || r.PostFormValue("grant_type") != "client_credentials":
		refuse(w, r, "invalid_request", "AADSTS90002: Tenant or grant not found.")
	case id == ClientID && hasAssertion(r), secret != "" && secret == clientSecrets[id]:
		return id, true
	default:
		refuse(w, r, "invalid_client", "AADSTS7000215: Invalid client secret provided.")
	}
	return "", false
}

// hasAssertion reports whether a request proves ClientID by its certificate, or by the federated token.
func hasAssertion(r *http.Request) bool {
	assertion := r.PostFormValue("client_assertion")
	findKey := func(t *jwt.Token) (any, error) {
		if t.Header["x5t"] == nil && t.Header["x5t#S256"] == nil {
			return nil, jwt.ErrTokenUnverifiable
		}
		return Key().Public(), nil
	}
	_, err := jwt.Parse(assertion, findKey, jwt.WithValidMethods([]string{"RS256", "PS256"}), jwt.WithExpirationRequired(),
		jwt.WithIssuer(ClientID), jwt.WithSubject(ClientID), jwt.WithAudience("https://"+r.Host+r.URL.Path))
	return r.PostFormValue("client_assertion_type") == "urn:ietf:params:oauth:client-assertion-type:jwt-bearer" &&
		(err == nil || assertion == Federated)
}

func (c *Clouds) entraToken(w http.ResponseWriter, r *http.Request) {
	client, ok := entraClient(w, r)
	if !ok {
		return
	}
	scopes := slices.DeleteFunc(strings.Fields(r.PostFormValue("scope")),
		func(s string) bool { return s == "openid" || s == "profile" || s == "offline_access" })
	if len(scopes) != 1 || !strings.HasSuffix(scopes[0], "/.default") {
		refuse(w, r, "invalid_scope", "AADSTS1002012: The scope must be one resource's /.default.")
		return
	}
	token := c.issue(Grant{client, strings.TrimSuffix(scopes[0], "/.default"), entraTokenLife})
	reply(w, http.StatusOK, object{"token_type": "Bearer", "expires_in": entraTokenLife.Seconds(), "access_token": token})
}

// entraTokenV1 is the older endpoint, which takes a resource and gives numbers as text.
func (c *Clouds) entraTokenV1(w http.ResponseWriter, r *http.Request) {
	client, ok := entraClient(w, r)
	if !ok {
		return
	}
	resource := r.PostFormValue("resource")
	reply(w, http.StatusOK, object{
		"token_type": "Bearer", "resource": resource, "access_token": c.issue(Grant{client, resource, entraTokenLife}),
		"expires_in": fmt.Sprint(entraTokenLife.Seconds()), "expires_on": fmt.Sprint(time.Now().Add(entraTokenLife).Unix()),
	})
}
