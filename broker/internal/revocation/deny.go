package revocation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/store"
)

const (
	// claimLife is how long one replica has a role to itself. It outlasts the calls that are made under the claim.
	claimLife = 12 * time.Second
	// rewriteEvery mends a policy that somebody removed, or that a late write replaced.
	rewriteEvery = 5 * time.Minute
)

var errNoRevoker = errors.New("no Credential of this role has spec.aws.revokerRoleARN")

// writeDuePolicies writes the deny policies that are owed, whichever replica took their orders.
func (s *Service) writeDuePolicies(ctx context.Context) {
	query, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	roles, _ := s.opts.Store.DueRoles(query) // Sync reports a store that is unavailable.
	inParallel(roles, func(_ int, role string) { s.writePolicyIfDue(ctx, role) })
}

// writePolicyIfDue makes a role's deny policy say what the store says. It does nothing
// if that is not due, or if another replica has claimed the role.
func (s *Service) writePolicyIfDue(running context.Context, role string) {
	ctx, cancel := context.WithTimeout(running, claimLife)
	defer cancel()
	claim, err := s.opts.Store.ClaimRole(ctx, role, claimLife)
	if err != nil || claim == nil {
		return
	}
	revoked, err := s.opts.Store.Revoked(ctx, role, time.Now().Add(-ClockAllowance))
	if err == nil {
		revoked = slices.DeleteFunc(revoked, func(l store.Lease) bool { return time.Now().After(surelyExpired(l)) })
		attempt := s.writePolicy(ctx, role, revoked)
		err = s.opts.Store.Finish(ctx, claim, attempt)
	}
	if err != nil && running.Err() == nil {
		s.opts.Logger.Warn("the state of a deny policy could not be stored; it will be written again",
			"role", role, "error", err)
	}
}

// surelyExpired is when a session has expired even by a cloud whose clock is behind ours.
func surelyExpired(l store.Lease) time.Time {
	return l.Expires.Add(max(l.Created.Sub(l.MintedBefore), 0) + 2*time.Second)
}

// writePolicy denies the revoked sessions, or removes the policy if there are none.
// It returns which sessions are newly denied, and when to write again.
func (s *Service) writePolicy(ctx context.Context, role string, revoked []store.Lease) (attempt store.Attempt) {
	// The policy has this installation's name, so it overwrites nobody else's.
	name := "credbroker-revoked-" + s.opts.Store.Installation()
	var covered []store.Lease
	err := provider.Recovered(func() (err error) {
		covered, err = s.callDenier(ctx, role, name, revoked)
		return err
	})
	for _, l := range covered {
		if l.Denied.IsZero() {
			attempt.Denied = append(attempt.Denied, l.ID)
		}
	}
	line := audit.Entry{Action: "DenyPolicy", Verdict: audit.Allow, Reference: role, Count: len(covered)}
	switch {
	case err == nil && len(revoked) == 0:
		line.Detail = "removed " + name
	case err == nil:
		line.Detail = "wrote " + name
		first := slices.MinFunc(revoked, func(x, y store.Lease) int { return surelyExpired(x).Compare(surelyExpired(y)) })
		attempt.Next = time.Now().Add(min(rewriteEvery, max(time.Until(surelyExpired(first)), 0)+time.Second))
	case errors.Is(err, errNoRevoker) && len(revoked) == 0:
		s.opts.Logger.Warn("a deny policy is no longer needed, and no Credential is left to remove it; delete it by hand",
			"role", role, "policy", name)
		return attempt
	case len(revoked) == 0: // A policy that denies only expired sessions does no harm.
		attempt.Failure, attempt.Next = err.Error(), time.Now().Add(rewriteEvery)
	default:
		attempt.Failure, attempt.Next = err.Error(), time.Now().Add(retryFailed)
	}
	if err != nil {
		line.Verdict, line.Detail = audit.Error, attempt.Failure
		s.opts.Logger.Warn("a deny policy was not written in full; trying again", "role", role, "error", err)
	}
	s.recordCloudWrite(line)
	return attempt
}

// callDenier tries each Credential of the role, since the root that has leaked may be switched off by now.
func (s *Service) callDenier(
	ctx context.Context, role, name string, revoked []store.Lease,
) (covered []store.Lease, err error) {
	ctx, cancel := context.WithTimeout(ctx, policyTimeout)
	defer cancel()
	err = errNoRevoker
	for _, e := range s.opts.Documents.Current().Revokers(role) {
		keys, sourceErr := e.Root.Read(ctx)
		if sourceErr != nil {
			err = fmt.Errorf("the root of Credential %q: %s", e.Doc.Name, fault.From(sourceErr).Cause())
			continue
		}
		covered, err = e.Minter.(provider.Denier).Deny(ctx, keys, name, revoked)
		if err == nil || len(covered) > 0 || ctx.Err() != nil {
			break
		}
	}
	return covered, err
}
