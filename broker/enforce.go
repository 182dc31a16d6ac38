package broker

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/store"
)

const (
	// A claim on a role outlasts the calls that are made under it.
	claimLife   = 12 * time.Second
	denyTimeout = 8 * time.Second
	// replyPatience is how long a revoke's reply waits for the cloud.
	replyPatience = 15 * time.Second
	retryDenial   = 10 * time.Second
	// rewriteEvery mends a policy that somebody removed, or that a late write replaced.
	rewriteEvery = 5 * time.Minute
	// clockAllowance is the most that the cloud's clock can be behind ours, with mints still working.
	clockAllowance = 6 * time.Minute
	rolesAtOnce    = 8
)

var errNoRevoker = errors.New("no Credential of this role has spec.aws.revokerRoleARN")

// A RoleOutcome says whether one role's revoked sessions still work.
type RoleOutcome struct {
	Role    string
	Leases  int
	CanDeny bool
	// ValidUntil is zero if the cloud denies them all. Otherwise the rest says
	// why not, and what to apply by hand.
	ValidUntil                 time.Time
	Detail, Policy, PolicyName string
}

// outcomes tries to deny leases that have just been revoked. It updates them, and says how it went.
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
			o := RoleOutcome{Role: role, Leases: len(byRole[role]), CanDeny: s.revokers[role] != nil}
			switch {
			case !o.CanDeny:
				o.Detail = errNoRevoker.Error()
			case !dryRun:
				o.Detail = b.awaitDenial(ctx, role, byRole[role])
			}
			out[i] = b.byHand(o, byRole[role])
			return nil
		})
	}
	_ = group.Wait() // None fails.
	return out
}

// awaitDenial waits until this replica or another has tried the cloud, and returns what went wrong.
func (b *Broker) awaitDenial(ctx context.Context, role string, leases []*store.Lease) string {
	for ctx.Err() == nil {
		b.enforce(role)
		tried, failure, err := b.store.LastAttempt(ctx, role)
		if err != nil || tried < leases[0].RevokedIn {
			sleep(ctx, 100*time.Millisecond)
			continue
		}
		current, err := b.store.Revoked(ctx, role, time.Now().Add(-clockAllowance))
		if err != nil {
			break
		}
		denied := make(map[string]time.Time, len(current))
		for _, l := range current {
			denied[l.ID] = l.Denied
		}
		for _, l := range leases {
			l.Denied = denied[l.ID]
		}
		return failure
	}
	return "the cloud has not confirmed the policy yet; 'credctl leases' shows when it has"
}

// byHand completes an outcome with what is left for the operator to do.
func (b *Broker) byHand(o RoleOutcome, leases []*store.Lease) RoleOutcome {
	var working []store.Lease
	for _, l := range leases {
		if l.Denied.IsZero() {
			if working = append(working, *l); l.Expires.After(o.ValidUntil) {
				o.ValidUntil = l.Expires
			}
		}
	}
	if len(working) == 0 {
		o.Detail = ""
		return o
	} else if len(working) < len(leases) {
		o.Detail += fmt.Sprintf("; %d of them are denied", len(leases)-len(working))
	}
	if cloud := b.loader.providers[working[0].Provider]; cloud != nil { // A newer replica may know more clouds.
		var covered int
		if o.Policy, covered = cloud.DenyPolicy(working); covered < len(working) {
			o.Detail += fmt.Sprintf("; a policy has room for only %d of the %d sessions", covered, len(working))
		}
		// Each has a name of its own, so that applying it undoes no earlier one.
		o.PolicyName = "credbroker-by-hand-" + store.NewLeaseID(time.Now())[:16]
	}
	return o
}

// enforceDue does the work that is owed at the cloud, whichever replica took it on.
func (b *Broker) enforceDue() {
	ctx, cancel := context.WithTimeout(b.life, pollTimeout)
	defer cancel()
	roles, _ := b.store.DueRoles(ctx) // The poll reports a store that is away.
	var group errgroup.Group
	group.SetLimit(rolesAtOnce)
	for _, role := range roles {
		group.Go(func() error {
			b.enforce(role)
			return nil
		})
	}
	_ = group.Wait() // None fails.
}

// enforce makes a role's deny policy say what the store says, if that is due. The
// policy has this installation's name, so it overwrites nobody else's.
func (b *Broker) enforce(role string) {
	ctx, cancel := context.WithTimeout(b.life, claimLife)
	defer cancel()
	claim, err := b.store.ClaimRole(ctx, role, claimLife)
	if err != nil || claim == nil {
		return
	}
	revoked, err := b.store.Revoked(ctx, role, time.Now().Add(-clockAllowance))
	if err == nil {
		revoked = slices.DeleteFunc(revoked, func(l store.Lease) bool { return time.Now().After(surelyOver(l)) })
		err = b.store.Finish(ctx, claim, b.deny(ctx, role, revoked))
	}
	if err != nil && b.life.Err() == nil {
		b.logger.Warn("the state of a deny policy could not be stored; it will be written again", "role", role, "error", err)
	}
}

// surelyOver is when a session has expired even by a cloud whose clock is behind ours.
func surelyOver(l store.Lease) time.Time {
	return l.Expires.Add(max(l.Created.Sub(l.MintedBefore), 0) + 2*time.Second)
}

func (b *Broker) deny(ctx context.Context, role string, revoked []store.Lease) (attempt store.Attempt) {
	name := "credbroker-revoked-" + b.store.Installation()
	covered, err := b.callRevoker(ctx, role, name, revoked)
	for _, l := range covered {
		if l.Denied.IsZero() {
			attempt.Denied = append(attempt.Denied, l.ID)
		}
	}
	line := audit.Entry{Action: "DenyPolicy", Verdict: audit.Allow, Reference: role, Count: len(covered), Detail: "wrote " + name}
	switch {
	case err == nil && len(revoked) == 0:
		line.Detail = "removed " + name
	case err == nil:
		soonest := slices.MinFunc(revoked, func(x, y store.Lease) int { return surelyOver(x).Compare(surelyOver(y)) })
		attempt.Next = time.Now().Add(min(rewriteEvery, max(time.Until(surelyOver(soonest)), 0)+time.Second))
	case errors.Is(err, errNoRevoker) && len(revoked) == 0:
		b.logger.Warn("a deny policy has served its time, and no Credential is left to remove it; delete it by hand", "role", role, "policy", name)
		return attempt
	case len(revoked) == 0: // A policy that denies only expired sessions does no harm.
		attempt.Failure, attempt.Next = err.Error(), time.Now().Add(rewriteEvery)
	default:
		attempt.Failure, attempt.Next = err.Error(), time.Now().Add(retryDenial)
	}
	result := "ok"
	if err != nil {
		result, line.Verdict, line.Detail = "failed", audit.Error, attempt.Failure
		b.logger.Warn("a deny policy was not written in full; trying again", "role", role, "error", err)
	}
	b.metrics.denials.WithLabelValues(result).Inc()
	_ = b.audit.Write(line) // Ending sessions does not wait for the log.
	return attempt
}

func (b *Broker) callRevoker(ctx context.Context, role, name string, revoked []store.Lease) (covered []store.Lease, err error) {
	defer func() {
		if recover() != nil { // The panic's value may hold a root.
			covered, err = nil, panicked(debug.Stack())
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, denyTimeout)
	defer cancel()
	// The root that has leaked may be switched off by now, so each Credential of the role is tried.
	err = errNoRevoker
	for _, e := range b.state.Load().revokers[role] {
		keys, sourceErr := b.readRoot(e)
		if sourceErr != nil {
			err = fmt.Errorf("the root of Credential %q: %s", e.doc.Name, fault.From(sourceErr).Cause())
		} else if covered, err = e.minter.Deny(ctx, keys, name, revoked); err == nil || len(covered) > 0 || ctx.Err() != nil {
			break
		}
	}
	return covered, err
}
