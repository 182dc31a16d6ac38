package google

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

	"github.com/golang-jwt/jwt/v5"

	"github.com/credbroker/credbroker/internal/agent/protocol/oauth"
)

// placeholderKeyID tells a file of the agent's from a real key.
const placeholderKeyID = "credbroker-placeholder"

// keyFile is what the agent reads back from a service account key.
type keyFile struct {
	PEM     string `json:"private_key"`
	ID      string `json:"private_key_id"`
	Email   string `json:"client_email"`
	Project string `json:"project_id"`
}

// FileContent returns a placeholder service account key, and accepts its signatures from now on.
// If old is such a key, the new one has the same private key.
func (s *server) FileContent(ctx context.Context, agentURL string, old []byte) ([]byte, error) {
	if len(oauth.HandedOut(s.Inventory.Current().Served(provider))) == 0 {
		return nil, nil
	}
	before, key, err := loadOrMakeKey(old)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	// machine-controller takes its project, and its machines' service account, from the key.
	email, project := before.Email, before.Project
	token, err := oauth.Token(ctx, s.Services, provider, "")
	if err == nil && token.GCP != nil {
		email, project = token.GCP.ServiceAccount, token.GCP.ProjectID
	} else if email == "" {
		return nil, fmt.Errorf("the placeholder key must name the real project, "+
			"which comes with Google's first token: %w", cmp.Or[error](err, oauth.ChangedCloud))
	}
	s.publicKey.Store(&key.PublicKey)
	return json.MarshalIndent(map[string]string{
		"type":           "service_account",
		"project_id":     project,
		"client_email":   email,
		"token_uri":      agentURL + tokenPath,
		"private_key_id": placeholderKeyID,
		"private_key":    string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})),
	}, "", "  ")
}

// loadOrMakeKey returns the fields and the private key of an old file, or a new private key if there is no file.
func loadOrMakeKey(old []byte) (keyFile, *rsa.PrivateKey, error) {
	var file keyFile
	if len(old) == 0 {
		key, err := rsa.GenerateKey(rand.Reader, 2048)
		return file, key, err
	}
	if err := json.Unmarshal(old, &file); err != nil || file.ID != placeholderKeyID {
		return file, nil, errors.New(
			"the file is not a placeholder of the agent's, and is left as it is; remove it, or choose another")
	}
	key, err := jwt.ParseRSAPrivateKeyFromPEM([]byte(file.PEM))
	return file, key, err
}
