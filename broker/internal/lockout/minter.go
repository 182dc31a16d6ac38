package lockout

import (
	"context"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
)

// BeginFor waits until the login that a minter makes with a root may be tried, or returns why it may not.
// It must come before each call that shows a root to the cloud, and done must get that call's outcome.
func (l *Logins) BeginFor(
	ctx context.Context, minter provider.Minter, keys root.Root, force bool,
) (done func(error) error, _ error) {
	authenticator, ok := minter.(provider.Authenticator)
	if !ok {
		return func(err error) error { return err }, nil
	}
	return l.begin(ctx, authenticator.Login(keys), force)
}
