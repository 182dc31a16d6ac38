package broker

import (
	"context"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
)

// beginLogin comes before each call that shows a root to the cloud. It fails while the
// broker is backing off from that root, unless force is set. done must get the call's outcome.
func (b *Broker) beginLogin(ctx context.Context, e *entry, keys root.Root, force bool) (done func(error) error, _ error) {
	authenticator, ok := e.minter.(provider.Authenticator)
	if !ok {
		return func(err error) error { return err }, nil
	}
	return b.loader.logins.Begin(ctx, authenticator.Login(keys), force)
}

// withLogin makes a call between beginLogin and its done.
func (b *Broker) withLogin(ctx context.Context, e *entry, keys root.Root, force bool, call func() error) error {
	done, err := b.beginLogin(ctx, e, keys, force)
	if err != nil {
		return err
	}
	return done(shielded(call))
}
