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
	"github.com/credbroker/credbroker/internal/store"
)

// ErrNoGrant is a Minter's answer to the zero Grant, or one for another Credential.
var ErrNoGrant = errors.New("a mint was asked for without a grant for its Credential")

// A Provider is a cloud.
type Provider interface {
	// Prepare checks a Credential and reports its problems. The document may
	// already have errors. If it has any, the Minter is not used.
	Prepare(*config.Credential, *config.Report) Minter
	// DenyPolicy returns what an operator can apply by hand to end one role's
	// revoked sessions, and how many of them it covers.
	DenyPolicy(revoked []store.Lease) (policy string, covered int)
}

// A Minter makes the sessions of one Credential.
type Minter interface {
	// Fields lists what the root consists of.
	Fields() []root.Field
	// Mint tries once. It returns a *fault.Error, with RetryAfter set if the
	// failure may pass. No error may hold any part of the root.
	Mint(context.Context, authz.Grant, root.Root) (*Session, error)

	// Role names where the Credential's sessions can be denied, and says whether Deny can do it.
	Role() (role string, canDeny bool)
	// Deny replaces the role's policy of that name with one that denies the revoked
	// sessions, or removes it if there are none. It returns those that it covers,
	// which may come with an error about the rest.
	Deny(ctx context.Context, r root.Root, name string, revoked []store.Lease) ([]store.Lease, error)
}

// A Session is a short-lived credential. It never changes once it is minted.
type Session struct {
	// KeyID and Name find the session in the cloud's own logs.
	KeyID, Name string
	// Principal is what a policy can deny the session by.
	Principal string
	// MintedBefore is a time at most a second after the reply, by the cloud's clock.
	MintedBefore time.Time
	Expires      time.Time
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
