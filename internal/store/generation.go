package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"
)

const commitTimeout = 5 * time.Second

// ErrOutcomeUnknown says that a commit was sent and got no answer. After any other
// error, Revoke and Resume have changed nothing, and never will.
var ErrOutcomeUnknown = errors.New("the database did not confirm the commit")

// inNextGeneration runs the transaction of a revoke, suspend or resume, and raises the generation in it.
// If ctx ends before the commit starts, the transaction is rolled back. The end of ctx does not interrupt
// the commit itself, since that would hide the outcome.
func (s *Store) inNextGeneration(ctx context.Context, do func(tx *sql.Tx, generation int64) error) error {
	txCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	detach := context.AfterFunc(ctx, cancel)
	defer detach()

	var commitTimer *time.Timer
	err := s.inTransaction(txCtx, func(tx *sql.Tx) error {
		// This comes first, because its row lock makes such transactions take turns.
		const raise = `UPDATE control SET generation = generation + 1 RETURNING generation`
		var generation int64
		if err := tx.QueryRowContext(ctx, raise).Scan(&generation); err != nil {
			return err
		}
		if err := do(tx, generation); err != nil {
			return err
		}
		detached := detach()
		if !detached {
			return ctx.Err()
		}
		commitTimer = time.AfterFunc(commitTimeout, cancel)
		return nil
	})
	if commitTimer == nil { // No commit was sent.
		return err
	}
	commitTimer.Stop()
	if err != nil && !s.db.RolledBack(err) {
		return fmt.Errorf("%w: %w", ErrOutcomeUnknown, err)
	}
	return err
}
