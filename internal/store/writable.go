package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/hex"
	"time"
)

// CheckWrite commits what a mint commits, with a lease that is larger by padding
// bytes, and leaves no row behind. A smaller write could succeed where a lease fails.
func CheckWrite(ctx context.Context, s *Store, padding int) error {
	random := make([]byte, padding/2) // PostgreSQL would compress anything else.
	rand.Read(random)
	now := time.Now()
	trial := &Lease{ID: NewLeaseID(now), Created: now, Expires: now, MintedBefore: now}
	trial.Endpoint = hex.EncodeToString(random)
	return s.inTransaction(ctx, func(tx *sql.Tx) error {
		if _, err := s.lockGeneration(ctx, tx); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, insertLease, trial.mintValues()...); err != nil {
			return err
		}
		_, err := tx.ExecContext(ctx, `DELETE FROM leases WHERE id = $1`, trial.ID)
		return err
	})
}
