package lockout

import (
	"context"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
)

// BeginFor is begin for the login that a minter makes with a root.
// It must come before each call that shows a root to the cloud.
func (l *Logins) BeginFor(
	ctx context.Context, minter provider.Minter, keys root.Root, force bool,
) (done func(error) error, _ error) {
	authenticator, ok := minter.(provider.Authenticator)
	if !ok {
		return func(err error) error { return err }, nil
	}
	return l.begin(ctx, authenticator.Login(keys), force)
}
