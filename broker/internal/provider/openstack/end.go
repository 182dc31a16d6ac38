package openstack

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/store"
)

var otherOwner = refused.Because("the root is no longer the user who made a lease's application credential; " +
	"put that root back, or delete the one that 'credctl leases' names by hand")

func (m *minter) End(
	ctx context.Context, readRoot func() (root.Root, error), revoked []store.Lease,
) (ended []string, err error) {
	owner := sync.OnceValues(func() (*token, error) {
		r, err := readRoot()
		if err != nil {
			return nil, err
		} else if !isPassword(r) {
			return nil, otherOwner
		}
		return m.login(ctx, r)
	})
	var failure, notRevocable, notHeld error
	for _, l := range revoked {
		if l.SessionName == ofRoot {
			err = m.held.revoke(ctx, l.KeyID)
		} else {
			err = m.deleteLease(ctx, owner, l)
		}
		switch {
		case err == nil:
			ended = append(ended, l.ID)
		case errors.Is(err, provider.ErrNotHeld):
			notHeld = err
		case errors.Is(err, provider.ErrNotRevocable):
			notRevocable = err
		case failure == nil:
			failure = err
		}
	}
	return ended, cmp.Or(failure, notRevocable, notHeld) // A failure comes first, since another try may mend it.
}

func (m *minter) deleteLease(ctx context.Context, login func() (*token, error), l store.Lease) error {
	owner, err := login()
	if err != nil {
		return err
	}
	found, err := deleteCredential(ctx, owner, l.KeyID)
	if err == nil && !found && !strings.HasPrefix(l.SessionName, m.namePrefix()+ownerMark(owner)) {
		return otherOwner // That another user or Keystone does not have it proves nothing.
	}
	return err
}
