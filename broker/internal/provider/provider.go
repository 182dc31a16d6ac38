// Package provider is what the broker asks of a cloud.
package provider

import (
	"context"
	"errors"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/secret"
)

// ErrNoGrant is a Minter's answer to the zero Grant, or one for another Credential.
var ErrNoGrant = errors.New("a mint was asked for without a grant for its Credential")

// A Provider checks a Credential, reports its problems, and prepares its mints.
// The document may already have errors. If it has any, the Minter is not used.
type Provider func(*config.Credential, *config.Report) Minter

// A Minter makes the sessions of one Credential.
type Minter interface {
	// Fields lists what the root consists of.
	Fields() []root.Field
	// Mint tries once. It returns a *fault.Error, with RetryAfter set if the
	// failure may pass. No error may hold any part of the root.
	Mint(context.Context, authz.Grant, root.Root) (*Session, error)
}

// A Session is a short-lived credential. It never changes once it is minted.
type Session struct {
	// KeyID and Name find the session in the cloud's own logs.
	KeyID, Name string
	Expires     time.Time
	// Warning says how the session differs from what the document asks for.
	Warning string

	AWS *AWS
}

// AWS is the rest of an STS session.
type AWS struct {
	SecretAccessKey, SessionToken secret.Value
	ARN, UserID                   string
	// Regions has the region to use with each of the Credential's endpoints.
	Regions map[endpoint.URL]string
}
