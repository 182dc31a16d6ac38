package revocation

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/retry"
	"github.com/credbroker/credbroker/internal/store"
)

const (
	// replyTimeout is how long the reply to an order waits for the cloud.
	replyTimeout = 15 * time.Second
	// holderTimeout is how long the replica that holds a session gets to end it, once its poll has come.
	holderTimeout = 3 * time.Second
	// recheckEvery is how often a waiting reply asks the store what other replicas have done.
	recheckEvery = 100 * time.Millisecond
)

// A RoleOutcome says whether one role's revoked sessions still work.
type RoleOutcome struct {
	Role, Provider string
	Leases         int
	CanDeny        bool
	// ValidUntil is zero if no session still works. Otherwise the rest says why, and what to apply by hand.
	ValidUntil                 time.Time
	Detail, Policy, PolicyName string
}

// outcomes tries to stop the sessions of leases that have just been revoked.
// It updates the leases, and says how it went for each role.
func (s *Service) outcomes(
	ctx context.Context, state *snapshot.State, leases []store.Lease, dryRun bool,
) []RoleOutcome {
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	byRole := map[string][]*store.Lease{}
	for i, l := range leases {
		byRole[l.Role] = append(byRole[l.Role], &leases[i])
	}
	out := make([]RoleOutcome, len(byRole))
	inParallel(store.Roles(leases), func(i int, role string) {
		own := byRole[role]
		ender := enderOf(state, *own[0])
		o := RoleOutcome{Role: role, Provider: own[0].Provider, Leases: len(own)}
		o.CanDeny = state.Revokers(role) != nil || ender != nil
		switch {
		case !o.CanDeny, dryRun:
		case ender != nil:
			o.CanDeny, o.Detail = s.awaitEnd(ctx, ender, own)
		default:
			o.Detail = s.awaitPolicy(ctx, role, own)
		}
		out[i] = s.addRemedy(o, own)
	})
	return out
}

// awaitPolicy waits until this replica or another has tried to write the deny policy, and returns what went wrong.
func (s *Service) awaitPolicy(ctx context.Context, role string, leases []*store.Lease) string {
	for ctx.Err() == nil {
		s.writePolicyIfDue(s.opts.Tasks.Context(), role) // The write goes on if the operator hangs up.
		tried, failure, err := s.opts.Store.LastAttempt(ctx, role)
		if err != nil || tried < leases[0].RevokedIn {
			retry.Sleep(ctx, recheckEvery)
			continue
		}
		if err := s.refresh(ctx, leases); err != nil {
			break
		}
		return failure
	}
	return "the cloud has not confirmed the policy yet; 'credctl leases' shows when it has"
}

// awaitEnd ends the sessions that this replica can, and gives the other replicas a moment for
// the rest. It says whether the broker goes on trying, and what to report if some still work.
func (s *Service) awaitEnd(ctx context.Context, e *snapshot.Entry, leases []*store.Lease) (trying bool, detail string) {
	working := stillWorking(leases)
	if len(working) == 0 {
		return true, ""
	}
	err := s.endSessions(ctx, e, working)
	heldElsewhere := errors.Is(err, provider.ErrNotHeld)
	deadline := time.Now().Add(s.opts.Poll + holderTimeout)
	for {
		storeErr := s.refresh(ctx, leases)
		if storeErr != nil || !heldElsewhere || stillWorking(leases) == nil || time.Now().After(deadline) {
			break
		}
		if !retry.Sleep(ctx, recheckEvery) {
			break
		}
	}
	switch {
	case err == nil:
		return true, "the database has not recorded their end yet"
	case heldElsewhere:
		return false, provider.ErrNotHeld.Error() + ", and none has; it may have been restarted"
	case isPermanent(err):
		return false, err.Error()
	}
	return true, fault.From(err).Cause()
}

// refresh copies from the store when each lease's session was stopped at the cloud.
func (s *Service) refresh(ctx context.Context, leases []*store.Lease) error {
	current, err := s.opts.Store.Revoked(ctx, leases[0].Role, time.Now().Add(-ClockAllowance))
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

// addRemedy completes an outcome with what is left for the operator to do by hand.
func (s *Service) addRemedy(o RoleOutcome, leases []*store.Lease) RoleOutcome {
	working := stillWorking(leases)
	remedy := provider.Remedy{Why: "this replica's release does not know the provider"}
	if cloud := s.opts.Providers[o.Provider]; cloud != nil && len(working) > 0 {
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
	if remedy.Policy == "" {
		return o
	}
	if remedy.Covered < len(working) {
		o.Detail += fmt.Sprintf("; a policy has room for only %d of the %d sessions", remedy.Covered, len(working))
	}
	o.Policy = remedy.Policy
	// Each policy has a name of its own, so that applying it undoes no earlier one.
	o.PolicyName = "credbroker-by-hand-" + store.NewLeaseID(time.Now())[:16]
	return o
}
