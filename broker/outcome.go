package broker

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/store"
)

// replyPatience is how long a revoke's reply waits for the cloud.
const replyPatience = 15 * time.Second

// A RoleOutcome says whether one role's revoked sessions still work.
type RoleOutcome struct {
	Role, Provider string
	Leases         int
	CanDeny        bool
	// ValidUntil is zero if none does. Otherwise the rest says why, and what to apply by hand.
	ValidUntil                 time.Time
	Detail, Policy, PolicyName string
}

// outcomes tries to end leases that have just been revoked. It updates them, and says how it went.
func (b *Broker) outcomes(ctx context.Context, s *state, leases []store.Lease, dryRun bool) []RoleOutcome {
	ctx, cancel := context.WithTimeout(ctx, replyPatience)
	defer cancel()
	byRole := map[string][]*store.Lease{}
	for i, l := range leases {
		byRole[l.Role] = append(byRole[l.Role], &leases[i])
	}
	out := make([]RoleOutcome, len(byRole))
	var group errgroup.Group
	group.SetLimit(rolesAtOnce)
	for i, role := range store.Roles(leases) {
		group.Go(func() error {
			own := byRole[role]
			ender := s.ender(*own[0])
			o := RoleOutcome{Role: role, Provider: own[0].Provider, Leases: len(own), CanDeny: s.revokers[role] != nil || ender != nil}
			switch {
			case !o.CanDeny, dryRun:
			case ender != nil:
				o.CanDeny, o.Detail = b.awaitEnd(ctx, ender, own)
			default:
				o.Detail = b.awaitDenial(ctx, role, own)
			}
			out[i] = b.byHand(o, own)
			return nil
		})
	}
	_ = group.Wait() // None fails.
	return out
}

// refresh copies what the store says of the leases' denial.
func (b *Broker) refresh(ctx context.Context, leases []*store.Lease) error {
	current, err := b.store.Revoked(ctx, leases[0].Role, time.Now().Add(-clockAllowance))
	if err != nil {
		return err
	}
	denied := make(map[string]time.Time, len(current))
	for _, l := range current {
		denied[l.ID] = l.Denied
	}
	for _, l := range leases {
		l.Denied = denied[l.ID]
	}
	return nil
}

func stillWorking(leases []*store.Lease) (working []store.Lease) {
	for _, l := range leases {
		if l.Denied.IsZero() {
			working = append(working, *l)
		}
	}
	return working
}

// byHand completes an outcome with what is left for the operator to do.
func (b *Broker) byHand(o RoleOutcome, leases []*store.Lease) RoleOutcome {
	working := stillWorking(leases)
	remedy := provider.Remedy{Why: "this replica's release does not know the provider"}
	if cloud := b.loader.providers[o.Provider]; cloud != nil && len(working) > 0 {
		remedy = cloud.Remedy(working)
	}
	if len(working) == 0 || remedy.Why == "" {
		o.Detail = ""
		return o
	}
	for _, l := range working {
		if l.Expires.After(o.ValidUntil) {
			o.ValidUntil = l.Expires
		}
	}
	if !o.CanDeny && o.Detail == "" {
		o.Detail = remedy.Why
	}
	if len(working) < len(leases) {
		o.Detail += fmt.Sprintf("; %d of them are denied", len(leases)-len(working))
	}
	if o.Policy = remedy.Policy; o.Policy != "" {
		if remedy.Covered < len(working) {
			o.Detail += fmt.Sprintf("; a policy has room for only %d of the %d sessions", remedy.Covered, len(working))
		}
		// Each has a name of its own, so that applying it undoes no earlier one.
		o.PolicyName = "credbroker-by-hand-" + store.NewLeaseID(time.Now())[:16]
	}
	return o
}
