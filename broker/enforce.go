package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/store"
)

const (
	// A claim on a role outlasts the calls that are made under it.
	claimLife   = 12 * time.Second
	denyTimeout = 8 * time.Second
	retryDenial = 10 * time.Second
	// rewriteEvery mends a policy that somebody removed, or that a late write replaced.
	rewriteEvery = 5 * time.Minute
	// clockAllowance is the most that the cloud's clock can be behind ours, with mints still working.
	clockAllowance = 6 * time.Minute
	rolesAtOnce    = 8
)

var errNoRevoker = errors.New("no Credential of this role has spec.aws.revokerRoleARN")

// awaitDenial waits until this replica or another has tried the cloud, and returns what went wrong.
func (b *Broker) awaitDenial(ctx context.Context, role string, leases []*store.Lease) string {
	for ctx.Err() == nil {
		b.enforce(role)
		tried, failure, err := b.store.LastAttempt(ctx, role)
		if err != nil || tried < leases[0].RevokedIn {
			sleep(ctx, 100*time.Millisecond)
			continue
		}
		if b.refresh(ctx, leases) != nil {
			break
		}
		return failure
	}
	return "the cloud has not confirmed the policy yet; 'credctl leases' shows when it has"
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
	var covered []store.Lease
	err := shielded(func() (err error) {
		covered, err = b.callRevoker(ctx, role, name, revoked)
		return err
	})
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
	ctx, cancel := context.WithTimeout(ctx, denyTimeout)
	defer cancel()
	// The root that has leaked may be switched off by now, so each Credential of the role is tried.
	err = errNoRevoker
	for _, e := range b.state.Load().revokers[role] {
		keys, sourceErr := b.readRoot(e)
		if sourceErr != nil {
			err = fmt.Errorf("the root of Credential %q: %s", e.doc.Name, fault.From(sourceErr).Cause())
		} else if covered, err = e.minter.(provider.Denier).Deny(ctx, keys, name, revoked); err == nil || len(covered) > 0 || ctx.Err() != nil {
			break
		}
	}
	return covered, err
}
