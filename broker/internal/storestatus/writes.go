package storestatus

import (
	"context"
	"fmt"
	"time"

	"github.com/credbroker/credbroker/internal/retry"
	"github.com/credbroker/credbroker/internal/store"
)

const (
	// pollsPerWriteCheck is how rarely a healthy store gets a trial write.
	pollsPerWriteCheck = 20
	// A routine trial is as large as the largest lease. Once a write has failed, the store must
	// take much more, so that a disk with room for only a few leases does not come and go.
	routinePadding  = 4 << 10
	recoveryPadding = 256 << 10
)

// Run makes trial writes until ctx ends. They let an idle broker notice a full disk,
// and any broker notice that the disk has room again.
func (s *Status) Run(ctx context.Context) {
	retry.Every(ctx, max(s.poll, time.Second), func() {
		last := s.lastWrite.Load()
		if last.err != nil || time.Since(last.started) >= pollsPerWriteCheck*s.poll {
			s.checkWrites(ctx, routinePadding)
		}
	})
}

// WriteFailed finds out whether other writes would fail too. The failure alone does not
// decide that, or one tenant's unlucky write could stop the mints of all.
func (s *Status) WriteFailed() {
	if s.Err() == nil {
		s.checkWrites(s.tasks.Context(), recoveryPadding)
	}
}

// checkWrites makes a trial write. Callers that wait together share one.
func (s *Status) checkWrites(ctx context.Context, padding int) {
	asked, known := time.Now(), s.lastWrite.Load()
	s.writing <- struct{}{}
	defer func() { <-s.writing }()
	last := s.lastWrite.Load()
	if last != known && (last.err != nil || !last.started.Before(asked)) {
		return
	}
	if last.err != nil {
		padding = recoveryPadding
	}

	writeCtx, cancel := context.WithTimeout(ctx, WriteTimeout)
	defer cancel()
	trial := &attempt{started: time.Now()}
	err := store.CheckWrite(writeCtx, s.store, padding)
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		trial.err = fmt.Errorf("it cannot be written: %w", err)
	}
	s.lastWrite.Store(trial)
	if err != nil && last.err == nil {
		s.logger.Error("the database cannot be written; nothing is minted or revoked until it can", "error", err)
	} else if err == nil && last.err != nil {
		s.logger.Info("the database can be written again")
	}
}
