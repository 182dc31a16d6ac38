package broker

import (
	"context"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/fault"
)

const (
	// sweepEvery finds what a replica left that has since crashed.
	sweepEvery = time.Hour
	// sweepsARound keeps a start with many Credentials from flooding the cloud.
	sweepsARound = 32
	sweepMargin  = 2 * time.Second
)

// sweepDue removes what mints have left at the cloud. Each Credential is due when
// it is loaded, when one of its sessions has expired, and every so often.
func (b *Broker) sweepDue() {
	var group errgroup.Group
	group.SetLimit(rolesAtOnce)
	started := 0
	for _, e := range b.state.Load().sweepers {
		h := e.health
		h.mu.Lock()
		due := time.Since(h.sweepAt) > sweepMargin
		if due {
			h.sweepAt = time.Now().Add(sweepEvery/2 + rand.N(sweepEvery)) //nolint:gosec // Jitter.
		}
		h.mu.Unlock()
		if !due {
			continue
		}
		group.Go(func() error {
			next := b.sweep(e)
			h.mu.Lock()
			defer h.mu.Unlock()
			if !next.IsZero() && next.Before(h.sweepAt) {
				h.sweepAt = next
			}
			return nil
		})
		if started++; started == sweepsARound {
			break
		}
	}
	_ = group.Wait() // None fails.
}

// sweep returns when to come back, if that is known.
func (b *Broker) sweep(e *entry) (next time.Time) {
	keys, err := b.readRoot(e)
	if err != nil {
		return time.Now().Add(time.Minute) // That is in the log already.
	}
	ctx, cancel := context.WithTimeout(b.life, mintTimeout)
	defer cancel()
	done, err := b.beginLogin(ctx, e, keys, false)
	if err != nil {
		e.health.noteRefusedLogin(keys.Version, err)
		return time.Now().Add(retryRefused) // No call was made, so there is nothing to record.
	}
	line := audit.Entry{Action: "Sweep", Verdict: audit.Allow, Tenant: e.doc.Tenant, Credential: e.doc.Name}
	err = done(shielded(func() (err error) {
		line.Count, next, err = e.minter.(provider.Sweeper).Sweep(ctx, keys)
		return err
	}))
	e.health.noteRefusedLogin(keys.Version, err)
	if err != nil && b.life.Err() == nil {
		line.Verdict, line.Detail = audit.Error, fault.From(err).Cause()
		b.logger.Warn("what has expired at the cloud was not all removed", "credential", e.doc.Name, "error", line.Detail)
		if fault.From(err).RetryAfter > 0 {
			next = time.Now().Add(time.Minute)
		}
	}
	if line.Count > 0 || line.Verdict == audit.Error {
		_ = b.audit.Write(line) // Nothing is released.
	}
	return next
}
