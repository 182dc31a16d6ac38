package broker

import (
	"time"

	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/store"
)

// sweepStaged removes the data whose time is over, and later its record.
func (b *Broker) sweepStaged() {
	ctx, cancel := withOwnTimeout(b.life, stageTimeout)
	defer cancel()
	records, _ := b.store.ClaimDue(ctx, stageTimeout) // The poll reports a store that is away.
	_ = eachStaged(records, func(r store.Staged) error {
		forget := !time.Now().Before(b.forgetAt(r))
		if r.Removed.IsZero() || !forget {
			line := audit.Entry{Action: "SweepBootData", Tenant: r.Tenant, Machine: r.Machine, StagedID: r.ID, Storage: r.Storage}
			err := b.removeStaged(ctx, r)
			if err != nil && b.life.Err() == nil {
				b.logger.Warn("boot data could not be removed", "tenant", r.Tenant, "place", r.Place, "giving_up", forget, "error", fault.From(err).Cause())
			} else if err == nil && r.Removed.IsZero() {
				_ = b.record(&line, nil) // Nothing is released.
			}
		}
		if forget {
			return b.store.Forget(ctx, r.ID)
		}
		return nil
	})
}
