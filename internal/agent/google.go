package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/golang-jwt/jwt/v5"

	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const googlePath = "/google/token"

func googleOf(c *catalog) []*pb.CredentialInfo { return c.google }

// GoogleKey returns a placeholder service account key, whose token_uri is the agent
// at url, and accepts its signatures from now on. It returns nil if no Credential is
// for Google. If old is such a key, the new one has its private key.
func (a *Agent) GoogleKey(ctx context.Context, url string, old []byte) ([]byte, error) {
	if c := a.catalog.Load(); c == nil || len(c.google) == 0 {
		return nil, nil
	}
	var before struct {
		PEM     string `json:"private_key"`
		ID      string `json:"private_key_id"`
		Email   string `json:"client_email"`
		Project string `json:"project_id"`
	}
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if len(old) > 0 {
		if json.Unmarshal(old, &before) != nil || before.ID != "credbroker-placeholder" {
			return nil, errors.New("the file is not a placeholder of the agent's, and is left as it is; remove it, or choose another")
		}
		key, err = jwt.ParseRSAPrivateKeyFromPEM([]byte(before.PEM))
	}
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	// machine-controller takes its project, and its machines' service account, from the key.
	email, project := before.Email, before.Project
	if held, err := a.bearer(ctx, googleOf, ""); err == nil && held.GCP != nil {
		email, project = held.GCP.ServiceAccount, held.GCP.ProjectID
	} else if email == "" {
		return nil, fmt.Errorf("the placeholder key must name the real project, which comes with Google's first token: %w", cmp.Or[error](err, changedCloud))
	}
	a.googleKey.Store(&key.PublicKey)
	return json.MarshalIndent(map[string]string{
		"type": "service_account", "project_id": project, "client_email": email, "token_uri": url + googlePath,
		"private_key_id": "credbroker-placeholder", "private_key": string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})),
	}, "", "  ")
}

// serveGoogleToken takes nothing from the assertion but its signature. The scopes are the operator's.
func (a *Agent) serveGoogleToken(w http.ResponseWriter, r *http.Request) error {
	r.Body = http.MaxBytesReader(w, r.Body, maxBody)
	if r.PostFormValue("grant_type") != "urn:ietf:params:oauth:grant-type:jwt-bearer" {
		return malformed("the agent answers only a POST of the JWT bearer grant here, of at most %d KiB", maxBody>>10)
	}
	key, claims := a.googleKey.Load(), jwt.MapClaims{}
	if key == nil {
		return wrongPlaceholder
	} else if _, err := jwt.ParseWithClaims(r.PostFormValue("assertion"), claims, func(*jwt.Token) (any, error) { return key, nil },
		jwt.WithValidMethods([]string{"RS256"}), jwt.WithExpirationRequired(), jwt.WithLeeway(time.Minute),
		jwt.WithAudience("http://"+r.Host+googlePath, "https://oauth2.googleapis.com/token")); err != nil { // Some libraries always name Google.
		return wrongPlaceholder
	} else if sub, _ := claims["sub"].(string); claims["target_audience"] != nil || sub != "" && sub != claims["iss"] {
		return malformed("the agent gives neither ID tokens nor tokens for another user")
	}
	c, err := a.bearer(r.Context(), googleOf, "")
	if err != nil {
		return err
	} else if c.GCP == nil {
		return changedCloud
	}
	w.Header().Set("Cache-Control", "no-store")
	writeJSON(w, http.StatusOK, map[string]any{"access_token": c.GCP.AccessToken.Reveal(), "token_type": "Bearer", "expires_in": secondsLeft(c)})
	return nil
}
