package fakeoauth

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// Account has the key, and may impersonate Target.
const (
	Account = "broker@platform.iam.gserviceaccount.com"
	Target  = "machines@acme.iam.gserviceaccount.com"

	cloudPlatform = "https://www.googleapis.com/auth/cloud-platform"
)

// projectKeys has the *rsa.PrivateKey of each account that ProjectKey has made, by its address.
var projectKeys sync.Map

// ServiceAccount returns the Account's key file.
func ServiceAccount(tokenURI string) string { return keyFile("platform", Account, Key(), tokenURI) }

// ProjectKey returns the key file of the account NAME@PROJECT.iam.gserviceaccount.com, which has a key of its own.
func ProjectKey(name, project string) string {
	email := name + "@" + project + ".iam.gserviceaccount.com"
	key, ok := projectKeys.Load(email)
	if !ok {
		key, _ = projectKeys.LoadOrStore(email, must(rsa.GenerateKey(rand.Reader, 2048)))
	}
	return keyFile(project, email, key.(*rsa.PrivateKey), "https://oauth2.googleapis.com/token")
}

func keyFile(project, email string, key *rsa.PrivateKey, tokenURI string) string {
	private := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})
	return string(must(json.MarshalIndent(object{
		"type": "service_account", "project_id": project, "client_email": email,
		"private_key_id": "key-1", "private_key": string(private), "token_uri": tokenURI,
	}, "", "  ")))
}

type googleClaims struct {
	jwt.RegisteredClaims
	Scope string
}

// verifyJWT wants a JWT that its issuer's key has signed, and that lasts about an hour at most.
func verifyJWT(text string) (claims googleClaims, ok bool) {
	findKey := func(*jwt.Token) (any, error) {
		if claims.Issuer == Account {
			return Key().Public(), nil
		}
		if key, ok := projectKeys.Load(claims.Issuer); ok {
			return key.(*rsa.PrivateKey).Public(), nil
		}
		return nil, jwt.ErrTokenUnverifiable
	}
	_, err := jwt.ParseWithClaims(text, &claims, findKey,
		jwt.WithValidMethods([]string{"RS256"}), jwt.WithExpirationRequired())
	return claims, err == nil && claims.IssuedAt != nil && claims.ExpiresAt.Sub(claims.IssuedAt.Time) <= 65*time.Minute
}

// GoogleGrant is like Grant for the bearer token of a request to one of Google's APIs, which may be a self-signed JWT.
func (c *Clouds) GoogleGrant(r *http.Request) Grant {
	token, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	claims, ok := verifyJWT(token)
	audience := strings.Join(claims.Audience, " ")
	switch {
	case !ok || claims.Subject != claims.Issuer:
		return c.Grant(token)
	case audience == "":
		return Grant{claims.Issuer, claims.Scope, time.Hour}
	case audience == "https://"+r.Host+"/":
		return Grant{claims.Issuer, cloudPlatform, time.Hour}
	}
	return Grant{}
}

func (c *Clouds) bearer(w http.ResponseWriter, account, scopes string) {
	token := c.issue(Grant{account, scopes, time.Hour})
	reply(w, http.StatusOK, object{"token_type": "Bearer", "expires_in": 3599, "access_token": token})
}

func (c *Clouds) googleToken(w http.ResponseWriter, r *http.Request) {
	claims, ok := verifyJWT(r.PostFormValue("assertion"))
	switch {
	case r.PostFormValue("grant_type") != "urn:ietf:params:oauth:grant-type:jwt-bearer":
		refuse(w, r, "unsupported_grant_type", "Invalid grant_type.")
	case !ok || !slices.Contains(claims.Audience, "https://"+r.Host+"/token"):
		refuse(w, r, "invalid_grant", "Invalid JWT.")
	case claims.Scope == "" || strings.Contains(claims.Scope, ","):
		refuse(w, r, "invalid_scope", "Invalid OAuth scope.")
	default:
		c.bearer(w, claims.Issuer, claims.Scope)
	}
}

func (c *Clouds) exchangeToken(w http.ResponseWriter, r *http.Request) {
	if r.PostFormValue("grant_type") != "urn:ietf:params:oauth:grant-type:token-exchange" || r.PostFormValue("subject_token") != Federated || r.PostFormValue("audience") == "" {
		refuse(w, r, "invalid_grant", "Invalid subject token.")
		return
	}
	c.bearer(w, Account, r.PostFormValue("scope"))
}

func (c *Clouds) metadataToken(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Metadata-Flavor") != "Google" {
		http.Error(w, "Missing Metadata-Flavor:Google header.", http.StatusForbidden)
		return
	}
	c.bearer(w, Account, r.FormValue("scopes"))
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
