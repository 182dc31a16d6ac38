// Package quota keeps one tenant from filling the database with leases or records of boot data.
package quota

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/credbroker/credbroker/internal/store"
)

const (
	// maxBatchOfRows is the most rows that a replica adds for a tenant between two counts.
	maxBatchOfRows = 500
	// recountFullAfter is how long a tenant that is at its limit is refused without a new count.
	recountFullAfter = 5 * time.Second
	forgetQuotaAfter = 24 * time.Hour
)

// ErrFull says that no room can be made for another row.
var ErrFull = errors.New("the tenant's records are all live, and at their limit")

// A Quota bounds each tenant's rows in one table. To keep writes fast, a replica counts the rows
// only once for a batch of them. So a tenant can exceed its limit by one batch for each other replica.
type Quota struct {
	trim       TrimFunc
	allowances sync.Map // by quotaKey
}

// A TrimFunc deletes a tenant's oldest rows that are no longer needed, and counts the rest.
type TrimFunc func(context.Context, store.Trim) (deleted, left int, err error)

// New returns the Quota of the table that trim works on.
func New(trim TrimFunc) *Quota { return &Quota{trim: trim} }

type quotaKey struct {
	tenant string
	limit  int
}

// An allowance is what is left of a tenant's batch.
type allowance struct {
	turn      chan struct{} // guards rows and fullUntil
	rows      int
	fullUntil time.Time
	counted   atomic.Int64 // in seconds since 1970
}

// Reserve makes room for one row, by deleting the tenant's oldest dead ones if it must.
func (q *Quota) Reserve(ctx context.Context, tenant string, limit int) error {
	value, _ := q.allowances.LoadOrStore(quotaKey{tenant, limit}, &allowance{turn: make(chan struct{}, 1)})
	a := value.(*allowance)
	select {
	case a.turn <- struct{}{}:
		defer func() { <-a.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if a.rows == 0 && !time.Now().Before(a.fullUntil) {
		batch := min(max(limit/10, 1), maxBatchOfRows)
		deleted, left, err := q.trim(ctx, store.Trim{Tenant: tenant, Keep: limit - batch, AtMost: 2 * batch})
		if err != nil {
			return err
		}
		// A tenant that is over its limit, as after an upgrade, goes on while it shrinks.
		a.rows = min(max(limit-left, deleted/2), batch)
		a.counted.Store(time.Now().Unix())
		if a.rows == 0 {
			a.fullUntil = time.Now().Add(recountFullAfter)
		}
	}
	if a.rows == 0 {
		return ErrFull
	}
	a.rows--
	return nil
}

// ForgetIdle drops the allowances of tenants that may be gone. Any other gets a new count.
func (q *Quota) ForgetIdle() {
	for key, a := range q.allowances.Range {
		if time.Since(time.Unix(a.(*allowance).counted.Load(), 0)) > forgetQuotaAfter {
			q.allowances.Delete(key)
		}
	}
}
