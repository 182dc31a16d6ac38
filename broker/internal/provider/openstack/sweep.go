package openstack

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/credbroker/credbroker/broker/internal/root"
)

// NeedsSweep is false for an application credential, which makes no others and may delete none.
func (*minter) NeedsSweep(r root.Root) bool { return isPassword(r) }

func (m *minter) Sweep(ctx context.Context, r root.Root) (removed int, next time.Time, failure error) {
	owner, err := m.login(ctx, r)
	if err != nil {
		return 0, next, err
	}
	listed := time.Now()
	credentials, err := listCredentials(ctx, owner, nil)
	if err != nil {
		return 0, next, err
	}
	for _, c := range credentials {
		if c.ExpiresAt.IsZero() || !strings.HasPrefix(c.Name, m.namePrefix()) {
			continue
		}
		if c.ExpiresAt.After(owner.IssuedAt.Time) && !m.abandoned.has(c.Name) {
			next = earlier(next, owner.local(c.ExpiresAt))
			continue
		}
		found, err := deleteCredential(ctx, owner, c.ID)
		failure = cmp.Or(failure, err)
		if err == nil {
			m.abandoned.forget(c.Name)
		}
		if found {
			removed++
		}
	}
	return removed, earlier(next, m.abandoned.nextLook(listed)), failure
}

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
