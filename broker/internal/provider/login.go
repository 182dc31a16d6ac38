package provider

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/credbroker/credbroker/broker/internal/root"
)

// ErrLoginRefused marks a refusal of the root itself, as opposed to one of a role or a request.
var ErrLoginRefused = errors.New("the cloud refused the login")

// LoginRefused marks a *fault.Error with ErrLoginRefused.
func LoginRefused(refusal error) error { return fmt.Errorf("%w: %w", ErrLoginRefused, refusal) }

// An Authenticator says which login a root makes, so that all who share a refused one back off together.
type Authenticator interface {
	Login(root.Root) Login
}

// A Login is what the cloud is shown to prove who the broker is.
type Login struct {
	ID LoginID
	// Password says that the cloud may lock the account after a few refusals.
	Password bool
	// Scope is what else the login asks for, if the cloud refuses that in the same way as a wrong password.
	Scope string
	// Unscoped, unless nil, logs in with no Scope. It tells a wrong password from a wrong scope.
	Unscoped func(context.Context) error
}

// A LoginID is equal for equal logins. Guesses could be tested against it, so it must never be shown or stored.
type LoginID [sha256.Size]byte

// NewLoginID takes the provider's name, where the login is sent, the account and its secret.
func NewLoginID(parts ...string) LoginID { return sha256.Sum256(fmt.Appendf(nil, "%q", parts)) }
