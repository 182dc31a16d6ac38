package broker

import (
	"context"

	"github.com/credbroker/credbroker/broker/internal/staging"
	"github.com/credbroker/credbroker/internal/secret"
)

type (
	// A BootEndpoint is where machines reach [Broker.Fetch].
	BootEndpoint = staging.Endpoint
	// A StageRequest is one machine's boot data.
	StageRequest = staging.Request
	// A SecretFile is a file for a machine, with the content of a Secret's key.
	SecretFile = staging.SecretFile
	// A Stub is the user data for what was staged.
	Stub = staging.Stub
)

// Stage stores boot data, and returns a stub that fetches it. The endpoint is nil if the server has none.
func (b *Broker) Stage(ctx context.Context, call *Call, req StageRequest, boot *BootEndpoint) (Stub, error) {
	return b.staging.Stage(ctx, call.loggedIn(), req, boot)
}

// Fetch returns the boot data of a ticket, which is all the login that the call has.
// Unless the error has a RetryAfter, trying again will not help.
func (b *Broker) Fetch(ctx context.Context, call *Call, ticket secret.Value) ([]byte, error) {
	return b.staging.Fetch(ctx, call.line(), ticket)
}

// ReleaseMachine removes all that a tenant has staged for a machine, and says how many stagings that was.
func (b *Broker) ReleaseMachine(ctx context.Context, call *Call, bootstrap, machine string) (int, error) {
	return b.staging.RemoveMachine(ctx, call.loggedIn(), bootstrap, machine)
}
