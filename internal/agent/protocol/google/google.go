// Package google serves a controller whose placeholder is a service account key that Google has never seen.
// With the broker's placeholder, the agent answers at Google's own hosts and relays the calls. With a key that the
// agent has made, whose token_uri is the agent, it hands out access tokens.
package google

import (
	"context"
	"crypto/rsa"
	"encoding/base64"
	"net/http"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/protocol/oauth"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/cloud/googlename"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	provider       = "gcp"
	tokenPath      = "/google/token"
	assertionGrant = "urn:ietf:params:oauth:grant-type:jwt-bearer"
)

// Definition describes this protocol to the agent.
var Definition = protocol.Definition{
	Provider: provider,
	New:      func(services protocol.Services) protocol.Protocol { return &server{Services: services} },
	Withheld: regexp.MustCompile(
		`^(GOOGLE_(APPLICATION_CREDENTIALS|OAUTH_ACCESS_TOKEN)|\w+_KEYFILE_JSON|CLOUDSDK_AUTH_\w+)$`),
	SidecarFile: protocol.SidecarFile{
		Flag:  "google-key-file",
		Usage: "as a sidecar, keep a placeholder service account key in this `FILE`",
	},
}

type server struct {
	protocol.Services
	// publicKey is that of the placeholder. It is nil until FileContent has made one.
	publicKey atomic.Pointer[rsa.PublicKey]
}

func (s *server) Routes() []protocol.Route {
	handler := protocol.Handler{Serve: s.serveToken, WriteError: oauth.WriteError}
	return []protocol.Route{{Path: tokenPath, Handler: handler}}
}

func (s *server) Plan(credentials []*pb.CredentialInfo) protocol.Plan {
	return protocol.Plan{Prefetch: oauth.Prefetch(credentials)}
}

func (s *server) SetUp(ctx context.Context, command *protocol.Command) error {
	key, err := s.FileContent(ctx, command.AgentURL, nil)
	if err != nil || key == nil {
		return err
	}
	file, err := command.WriteFile("google-key.json", key)
	if err != nil {
		return err
	}
	if s.Preset == protocol.MachineController { // It takes a key only from a variable.
		command.Setenv("GOOGLE_SERVICE_ACCOUNT", base64.StdEncoding.EncodeToString(key))
	} else {
		command.Setenv("GOOGLE_APPLICATION_CREDENTIALS", file)
	}
	return nil
}

// serveToken takes nothing from the assertion but its signature. The scopes are the operator's.
func (s *server) serveToken(w http.ResponseWriter, r *http.Request) error {
	r.Body = http.MaxBytesReader(w, r.Body, protocol.MaxBody)
	if r.PostFormValue("grant_type") != assertionGrant {
		return refusal.Malformed("the agent answers only a POST of the JWT bearer grant here, of at most %d KiB",
			protocol.MaxBody>>10)
	}
	if err := s.checkAssertion(r); err != nil {
		return err
	}
	token, err := oauth.Token(r.Context(), s.Services, provider, "")
	if err != nil {
		return err
	}
	if token.GCP == nil {
		return oauth.ChangedCloud
	}
	writeToken(w, token.GCP.AccessToken.Reveal(), oauth.ExpiresIn(token))
	return nil
}

func writeToken(w http.ResponseWriter, token string, expiresIn int) {
	w.Header().Set("Cache-Control", "no-store")
	protocol.WriteJSON(w, http.StatusOK, map[string]any{
		"access_token": token, "token_type": "Bearer", "expires_in": expiresIn,
	})
}

// checkAssertion wants a JWT that the placeholder key has signed, and that asks for a plain access token.
func (s *server) checkAssertion(r *http.Request) error {
	key := s.publicKey.Load()
	if key == nil {
		return refusal.WrongPlaceholder
	}
	claims := jwt.MapClaims{}
	_, err := jwt.ParseWithClaims(r.PostFormValue("assertion"), claims,
		func(*jwt.Token) (any, error) { return key, nil },
		jwt.WithValidMethods([]string{"RS256"}), jwt.WithExpirationRequired(), jwt.WithLeeway(time.Minute),
		// Some libraries name Google as the audience, whatever the key's token_uri is.
		jwt.WithAudience("http://"+r.Host+tokenPath, googlename.TokenURL))
	if err != nil {
		return refusal.WrongPlaceholder
	}
	subject, _ := claims["sub"].(string)
	if claims["target_audience"] != nil || subject != "" && subject != claims["iss"] {
		return refusal.Malformed("the agent gives neither ID tokens nor tokens for another user")
	}
	return nil
}
