package store

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"time"
)

const (
	maxBatch     = 256
	batchTimeout = 4 * time.Second
)

// ErrOutOfDate says that something was revoked, suspended or resumed since the caller last looked.
var ErrOutOfDate = errors.New("the generation has moved on")

// An addQueue holds the leases that wait to be written. Leases that wait together
// share one transaction, and so they wait for the disk only once.
type addQueue struct {
	mu      sync.Mutex
	waiting []*add
	writers int
}

// An add is one call of Add.
type add struct {
	*Lease
	generation int64
	canceled   <-chan struct{}
	done       chan error
}

// Add records a lease durably, or returns ErrOutOfDate if the store's generation is no longer the given one.
// So either a revoke finds the lease, or the caller of Add learns of the revoke.
func (s *Store) Add(ctx context.Context, l *Lease, generation int64) error {
	own := &add{l, generation, ctx.Done(), make(chan error, 1)}
	s.adds.mu.Lock()
	s.adds.waiting = append(s.adds.waiting, own)
	if s.adds.writers < s.db.LeaseWriters {
		s.adds.writers++
		go s.writeAdds() //nolint:gosec // It serves other callers too.
	}
	s.adds.mu.Unlock()
	select {
	case err := <-own.done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// writeAdds writes batches until the queue is empty.
func (s *Store) writeAdds() {
	for batch := s.adds.next(); batch != nil; batch = s.adds.next() {
		ctx, cancel := context.WithTimeout(context.Background(), batchTimeout)
		var generation int64
		err := s.inTransaction(ctx, func(tx *sql.Tx) (err error) {
			generation, err = s.insert(ctx, tx, batch)
			return err
		})
		cancel()
		for _, a := range batch {
			if err == nil && a.generation != generation {
				a.done <- ErrOutOfDate
			} else {
				a.done <- err
			}
		}
	}
}

// next takes a batch from the queue. It returns nil if no lease is waiting, and the writer must then end.
func (q *addQueue) next() (batch []*add) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.waiting) > 0 && len(batch) < maxBatch {
		first := q.waiting[0]
		q.waiting = q.waiting[1:]
		select {
		case <-first.canceled:
		default:
			batch = append(batch, first)
		}
	}
	if batch == nil {
		q.waiting = nil
		q.writers--
	}
	return batch
}

// lockGeneration returns the generation, and keeps it from changing until the transaction ends.
func (s *Store) lockGeneration(ctx context.Context, tx *sql.Tx) (generation int64, err error) {
	err = tx.QueryRowContext(ctx, `SELECT generation FROM control`+s.db.ShareLock).Scan(&generation)
	return generation, err
}

// insert adds the leases that have the store's generation, and returns that generation.
func (s *Store) insert(ctx context.Context, tx *sql.Tx, batch []*add) (generation int64, err error) {
	generation, err = s.lockGeneration(ctx, tx)
	if err != nil {
		return 0, err
	}
	statement, err := tx.PrepareContext(ctx, insertLease)
	if err != nil {
		return 0, err
	}
	defer statement.Close()
	for _, a := range batch {
		if a.generation != generation {
			continue
		}
		if _, err := statement.ExecContext(ctx, a.mintValues()...); err != nil {
			return 0, err
		}
	}
	return generation, nil
}
