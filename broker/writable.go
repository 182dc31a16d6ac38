package broker

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

const (
	// pollsPerWriteCheck is how rarely a healthy store gets a trial write.
	pollsPerWriteCheck = 20
	// A routine trial is as large as the largest lease. Once a write has failed, the store must
	// take much more, so that a disk with room for only a few leases does not come and go.
	routinePadding  = 4 << 10
	recoveryPadding = 256 << 10
)

// writeHealth is what trial writes have found out about the store.
type writeHealth struct {
	turn   chan struct{} // held during a trial
	latest atomic.Pointer[writeCheck]
}

type writeCheck struct {
	started time.Time
	err     error
}

// storeErr says why nothing can be recorded at present, or returns nil.
func (b *Broker) storeErr() error {
	if err := b.news.latest.Load().err; err != nil {
		return err
	}
	return b.writes.latest.Load().err
}

// checkWritesIfDue lets an idle broker notice a full disk, and any broker the end of one.
func (b *Broker) checkWritesIfDue() {
	last := b.writes.latest.Load()
	if last.err != nil || time.Since(last.started) >= pollsPerWriteCheck*b.poll {
		b.checkWrites(routinePadding)
	}
}

// writeFailed finds out whether other writes would fail too. The failure alone does not
// decide that, or one tenant's unlucky write could stop the mints of all.
func (b *Broker) writeFailed() {
	if b.storeErr() == nil {
		b.checkWrites(recoveryPadding)
	}
}

// checkWrites makes a trial write. Callers that wait together share one.
func (b *Broker) checkWrites(padding int) {
	asked, known := time.Now(), b.writes.latest.Load()
	b.writes.turn <- struct{}{}
	defer func() { <-b.writes.turn }()
	last := b.writes.latest.Load()
	if last != known && (last.err != nil || !last.started.Before(asked)) {
		return
	}
	if last.err != nil {
		padding = recoveryPadding
	}

	ctx, cancel := context.WithTimeout(b.life, writeTimeout)
	defer cancel()
	check := &writeCheck{started: time.Now()}
	err := b.store.CheckWrite(ctx, padding)
	if b.life.Err() != nil {
		return
	}
	if err != nil {
		check.err = fmt.Errorf("it cannot be written: %w", err)
	}
	b.writes.latest.Store(check)
	if err != nil && last.err == nil {
		b.logger.Error("the database cannot be written; nothing is minted or revoked until it can", "error", err)
	} else if err == nil && last.err != nil {
		b.logger.Info("the database can be written again")
	}
}
