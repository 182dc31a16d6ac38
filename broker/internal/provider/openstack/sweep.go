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
	var list struct {
		Credentials []struct {
			ID, Name  string
			ExpiresAt moment `json:"expires_at"`
		} `json:"application_credentials"`
	}
	// gophercloud's pager would take the password's token to wherever a link points.
	client := m.keystone.as(owner.value)
	if _, err := client.Get(ctx, client.ServiceURL("users", owner.User.ID, "application_credentials"), &list, nil); err != nil { //nolint:bodyclose // gophercloud closes it.
		return 0, next, listing.explain(err)
	}
	for _, c := range list.Credentials {
		if c.ExpiresAt.IsZero() || !strings.HasPrefix(c.Name, m.namePrefix()) {
			continue
		}
		if c.ExpiresAt.After(owner.IssuedAt.Time) {
			if at := owner.local(c.ExpiresAt); next.IsZero() || at.Before(next) {
				next = at
			}
			continue
		}
		found, err := m.keystone.deleteCredential(ctx, owner, c.ID)
		failure = cmp.Or(failure, err)
		if found {
			removed++
		}
	}
	return removed, next, failure
}
