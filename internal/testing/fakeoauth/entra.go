package fakeoauth

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// The platform's service principal, and a tenant's own in the same directory.
const (
	TenantID        = "11111111-1111-1111-1111-111111111111"
	ClientID        = "22222222-2222-2222-2222-222222222222"
	ClientSecret    = "root~marker.0123456789+0123456789/01234"
	OwnClientID     = "33333333-3333-3333-3333-333333333333"
	OwnClientSecret = "the-tenants-own"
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

func (c *Clouds) entraToken(w http.ResponseWriter, r *http.Request) {
	form := r.PostFormValue
	scopes := slices.DeleteFunc(strings.Fields(form("scope")), func(s string) bool { return s == "openid" || s == "profile" || s == "offline_access" })
	_, err := jwt.Parse(form("client_assertion"), func(t *jwt.Token) (any, error) {
		if t.Header["x5t"] == nil && t.Header["x5t#S256"] == nil {
			return nil, jwt.ErrTokenUnverifiable
		}
		return Key().Public(), nil
	}, jwt.WithValidMethods([]string{"RS256", "PS256"}), jwt.WithExpirationRequired(), jwt.WithIssuer(ClientID), jwt.WithSubject(ClientID), jwt.WithAudience("https://"+r.Host+r.URL.Path))
	asserted := form("client_assertion_type") == "urn:ietf:params:oauth:client-assertion-type:jwt-bearer" && (err == nil || form("client_assertion") == Federated)
	known := form("client_id") == ClientID && (asserted || form("client_secret") == ClientSecret) || form("client_id") == OwnClientID && form("client_secret") == OwnClientSecret
	switch {
	case r.PathValue("tenant") != TenantID || form("grant_type") != "client_credentials":
		refuse(w, r, "invalid_request", "AADSTS90002: Tenant or grant not found.")
	case !known:
		refuse(w, r, "invalid_client", "AADSTS7000215: Invalid client secret provided.")
	case len(scopes) != 1 || !strings.HasSuffix(scopes[0], "/.default"):
		refuse(w, r, "invalid_scope", "AADSTS1002012: The scope must be one resource's /.default.")
	default:
		grant := Grant{form("client_id"), strings.TrimSuffix(scopes[0], "/.default"), 75 * time.Minute}
		reply(w, http.StatusOK, object{"token_type": "Bearer", "expires_in": grant.Life.Seconds(), "access_token": c.issue(grant)})
	}
}
