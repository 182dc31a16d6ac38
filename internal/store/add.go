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

// adds are the leases that wait for a transaction. Those that wait together
// share one, and so one wait for the disk.
type adds struct {
	mu      sync.Mutex
	waiting []*add
	writers int
}

type add struct {
	*Lease
	generation int64
	gaveUp     <-chan struct{}
	done       chan error
}

// Add records a lease durably, if the generation is still the one given. So a
// revoke either finds the lease, or is known to whoever adds it.
func (s *Store) Add(ctx context.Context, l *Lease, generation int64) error {
	own := &add{l, generation, ctx.Done(), make(chan error, 1)}
	s.adds.mu.Lock()
	if s.adds.waiting = append(s.adds.waiting, own); s.adds.writers < s.dialect.leaseWriters {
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

// next returns nil when none is waiting, and the writer must then end.
func (q *adds) next() (batch []*add) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for ; len(q.waiting) > 0 && len(batch) < maxBatch; q.waiting = q.waiting[1:] {
		select {
		case <-q.waiting[0].gaveUp:
		default:
			batch = append(batch, q.waiting[0])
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
	err = tx.QueryRowContext(ctx, `SELECT generation FROM control`+s.dialect.shareLock).Scan(&generation)
	return generation, err
}

// insert adds the leases that have the store's generation, and returns that.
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
