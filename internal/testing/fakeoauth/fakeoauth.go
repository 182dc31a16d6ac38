// Package fakeoauth stands in for Microsoft Entra ID, AD FS and Google's token
// services. It checks requests as their references describe.
package fakeoauth

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"sync"
	"time"
)

// Federated is the token of another issuer that both clouds trust.
const Federated = "federated-marker"

// Key is what the service account, and the certificate, sign with.
var Key = sync.OnceValue(func() *rsa.PrivateKey { return must(rsa.GenerateKey(rand.Reader, 2048)) })

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func keyPEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(Key()))}))
}

// A Grant is what a token is good for.
type Grant struct {
	// Who is a client's id or an account's address, and What a resource or scopes.
	Who, What string
	Life      time.Duration
}

// Clouds is both, on any host. Its zero value is ready.
type Clouds struct{ grants sync.Map }

// Grant returns the zero Grant for a token that was not issued.
func (c *Clouds) Grant(token string) Grant {
	value, _ := c.grants.Load(token)
	grant, _ := value.(Grant)
	return grant
}

func (c *Clouds) issue(g Grant) string {
	token := "token-" + rand.Text()
	c.grants.Store(token, g)
	return token
}

type object = map[string]any

func reply(w http.ResponseWriter, status int, body object) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // The client will notice.
}

// refuse quotes the whole request, as the worst of servers would.
func refuse(w http.ResponseWriter, r *http.Request, code, description string) {
	reply(w, http.StatusBadRequest, object{"error": code, "error_description": description + " " + r.PostForm.Encode()})
}

func (c *Clouds) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, 1<<20)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{tenant}/v2.0/.well-known/openid-configuration", discovery)
	mux.HandleFunc("GET /common/discovery/instance", instanceDiscovery)
	mux.HandleFunc("POST /{tenant}/oauth2/token", c.entraTokenV1)
	mux.HandleFunc("POST /{tenant}/oauth2/v2.0/token", c.entraToken)
	mux.HandleFunc("GET /adfs/.well-known/openid-configuration", adfsDiscovery)
	mux.HandleFunc("POST /adfs/oauth2/token", c.adfsToken)
	mux.HandleFunc("POST /adfs/oauth2/token/{$}", c.adfsToken)
	mux.HandleFunc("POST /token", c.googleToken)
	mux.HandleFunc("POST /v1/token", c.exchangeToken)
	mux.HandleFunc("POST /v1/projects/-/serviceAccounts/{call}", c.generateAccessToken)
	mux.HandleFunc("GET /computeMetadata/v1/instance/service-accounts/default/token", c.metadataToken)
	mux.ServeHTTP(w, r)
}
