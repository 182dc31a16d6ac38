package broker

import (
	"context"

	"github.com/credbroker/credbroker/broker/internal/revocation"
	"github.com/credbroker/credbroker/internal/store"
)

type (
	// A Selector is what an operator means to list, revoke or suspend.
	Selector = revocation.Selector
	// An Order is an operator's request to revoke, suspend or resume.
	Order = revocation.Order
	// A Revocation is what came of an Order.
	Revocation = revocation.Result
	// A RoleOutcome says whether one role's revoked sessions still work.
	RoleOutcome = revocation.RoleOutcome
)

// Revoke makes every replica drop the selected sessions, and ends them at the cloud if it can.
func (b *Broker) Revoke(ctx context.Context, call *Call, o Order) (Revocation, error) {
	defer b.sessions.LogOutRevoked()
	return b.revocations.Revoke(ctx, call.loggedIn(), o)
}

// Suspend revokes, and refuses new requests until Resume.
func (b *Broker) Suspend(ctx context.Context, call *Call, o Order) (Revocation, error) {
	defer b.sessions.LogOutRevoked()
	return b.revocations.Suspend(ctx, call.loggedIn(), o)
}

// Resume lifts the suspensions with the order's selector, and returns those and the rest.
func (b *Broker) Resume(ctx context.Context, call *Call, o Order) (lifted, remaining []store.Suspension, err error) {
	return b.revocations.Resume(ctx, call.loggedIn(), o)
}
