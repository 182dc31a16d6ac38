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

// inOrder is the transaction of a revoke, suspend or resume. The end of ctx rolls it back,
// up to the commit. It does not interrupt the commit, since that would hide the outcome.
func (s *Store) inOrder(ctx context.Context, do func(tx *sql.Tx, generation int64) error) error {
	txCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	detach := context.AfterFunc(ctx, cancel)
	defer detach()

	var commitTimer *time.Timer
	err := s.inTransaction(txCtx, func(tx *sql.Tx) error {
		// This comes first, because its lock puts orders in sequence.
		var generation int64
		err := tx.QueryRowContext(ctx, `UPDATE control SET generation = generation + 1 RETURNING generation`).Scan(&generation)
		if err != nil {
			return err
		}
		if err := do(tx, generation); err != nil {
			return err
		}
		if !detach() {
			return ctx.Err()
		}
		commitTimer = time.AfterFunc(commitTimeout, cancel)
		return nil
	})
	if commitTimer == nil {
		return err
	}
	commitTimer.Stop()
	if err != nil && !s.dialect.rolledBack(err) {
		return fmt.Errorf("%w: %w", ErrOutcomeUnknown, err)
	}
	return err
}
