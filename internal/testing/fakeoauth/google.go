package fakeoauth

import (
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// Account has the key, and may impersonate Target.
const (
	Account = "broker@platform.iam.gserviceaccount.com"
	Target  = "machines@acme.iam.gserviceaccount.com"

	cloudPlatform = "https://www.googleapis.com/auth/cloud-platform"
)

// ServiceAccount returns the Account's key file.
func ServiceAccount(tokenURI string) string {
	return string(must(json.MarshalIndent(object{
		"type": "service_account", "project_id": "platform", "client_email": Account, "private_key_id": "key-1", "private_key": keyPEM(), "token_uri": tokenURI,
	}, "", "  ")))
}

func (c *Clouds) bearer(w http.ResponseWriter, scopes string) {
	reply(w, http.StatusOK, object{"token_type": "Bearer", "expires_in": 3599, "access_token": c.issue(Grant{Account, scopes, time.Hour})})
}

func (c *Clouds) googleToken(w http.ResponseWriter, r *http.Request) {
	var claims struct {
		jwt.RegisteredClaims
		Scope string
	}
	_, err := jwt.ParseWithClaims(r.PostFormValue("assertion"), &claims, func(*jwt.Token) (any, error) { return Key().Public(), nil },
		jwt.WithValidMethods([]string{"RS256"}), jwt.WithExpirationRequired(), jwt.WithIssuer(Account), jwt.WithAudience("https://"+r.Host+"/token"))
	switch {
	case r.PostFormValue("grant_type") != "urn:ietf:params:oauth:grant-type:jwt-bearer":
		refuse(w, r, "unsupported_grant_type", "Invalid grant_type.")
	case err != nil || claims.IssuedAt == nil || claims.ExpiresAt.Sub(claims.IssuedAt.Time) > 65*time.Minute:
		refuse(w, r, "invalid_grant", "Invalid JWT.")
	case claims.Scope == "" || strings.Contains(claims.Scope, ","):
		refuse(w, r, "invalid_scope", "Invalid OAuth scope.")
	default:
		c.bearer(w, claims.Scope)
	}
}

func (c *Clouds) exchangeToken(w http.ResponseWriter, r *http.Request) {
	if r.PostFormValue("grant_type") != "urn:ietf:params:oauth:grant-type:token-exchange" || r.PostFormValue("subject_token") != Federated || r.PostFormValue("audience") == "" {
		refuse(w, r, "invalid_grant", "Invalid subject token.")
		return
	}
	c.bearer(w, r.PostFormValue("scope"))
}

func (c *Clouds) metadataToken(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Metadata-Flavor") != "Google" {
		http.Error(w, "Missing Metadata-Flavor:Google header.", http.StatusForbidden)
		return
	}
	c.bearer(w, r.FormValue("scopes"))
}

func (c *Clouds) generateAccessToken(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Scope    []string
		Lifetime string
	}
	badJSON := json.NewDecoder(r.Body).Decode(&request)
	life, badLife := time.ParseDuration(request.Lifetime)
	switch caller := c.Grant(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")); {
	case caller.Who != Account || caller.What != cloudPlatform || r.PathValue("call") != Target+":generateAccessToken":
		reply(w, http.StatusForbidden, object{"error": object{"status": "PERMISSION_DENIED", "message": r.Header.Get("Authorization")}})
	case badJSON != nil || badLife != nil || strings.Trim(request.Lifetime, "0123456789") != "s" || life > time.Hour || len(request.Scope) == 0:
		reply(w, http.StatusBadRequest, object{"error": object{"status": "INVALID_ARGUMENT"}})
	default:
		reply(w, http.StatusOK, object{"accessToken": c.issue(Grant{Target, strings.Join(request.Scope, " "), life}), "expireTime": time.Now().Add(life).UTC().Format(time.RFC3339)})
	}
}
