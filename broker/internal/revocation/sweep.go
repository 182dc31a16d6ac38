package revocation

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/fault"
)

const (
	// sweepEvery finds what a replica left that has since crashed.
	sweepEvery = time.Hour
	// sweepsPerRound keeps a start with many Credentials from flooding the cloud.
	sweepsPerRound = 32
	// sweepMargin is how long after a session's expiry its sweep begins.
	sweepMargin = 2 * time.Second
)

// sweepDue removes what mints have left at the cloud. Each Credential is due when
// it is loaded, when one of its sessions has expired, and about every hour.
func (s *Service) sweepDue(ctx context.Context) {
	var due []*snapshot.Entry
	now := time.Now()
	for e := range s.opts.Documents.Current().Sweepers() {
		next := now.Add(sweepEvery/2 + rand.N(sweepEvery)) //nolint:gosec // Jitter.
		claimed := e.Health.ClaimSweep(now.Add(-sweepMargin), next)
		if claimed {
			due = append(due, e)
		}
		if len(due) == sweepsPerRound {
			break
		}
	}
	inParallel(due, func(_ int, e *snapshot.Entry) {
		next := s.sweep(ctx, e)
		if !next.IsZero() {
			e.Health.SweepBy(next)
		}
	})
}

// sweep returns when to come back, if that is known.
func (s *Service) sweep(running context.Context, e *snapshot.Entry) (next time.Time) {
	keys, err := e.Root.Read(running)
	if err != nil {
		return time.Now().Add(time.Minute) // The failure is in the log already.
	}
	sweeper := e.Minter.(provider.Sweeper)
	if !sweeper.NeedsSweep(keys) { // With no login, a sweep must not pass for one that was accepted.
		return time.Time{}
	}
	ctx, cancel := context.WithTimeout(running, s.opts.CloudTimeout)
	defer cancel()
	endLogin, err := s.opts.Logins.BeginFor(ctx, e.Minter, keys, false)
	if err != nil {
		e.Health.NoteRefusedLogin(keys.Version, err)
		return time.Now().Add(retryRefused) // No call was made, so there is nothing to record.
	}
	line := audit.Entry{Action: "Sweep", Verdict: audit.Allow, Tenant: e.Doc.Tenant, Credential: e.Doc.Name}
	err = provider.Recovered(func() (err error) {
		line.Count, next, err = sweeper.Sweep(ctx, keys)
		return err
	})
	err = endLogin(err)
	e.Health.NoteRefusedLogin(keys.Version, err)
	if err != nil && running.Err() == nil {
		line.Verdict, line.Detail = audit.Error, fault.From(err).Cause()
		s.opts.Logger.Warn("what has expired at the cloud was not all removed",
			"credential", e.Doc.Name, "error", line.Detail)
		if fault.From(err).RetryAfter > 0 {
			next = time.Now().Add(time.Minute)
		}
	}
	if line.Count > 0 || line.Verdict == audit.Error {
		_ = s.opts.Recorder.Log.Write(line) // No caller is given anything.
	}
	return next
}
