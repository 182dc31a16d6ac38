package broker

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/store"
)

const (
	// maxBatchOfRows is the most rows that a replica adds for a tenant between two counts.
	maxBatchOfRows = 500
	// recountFullAfter is how long a tenant that is at its limit is refused without a new count.
	recountFullAfter = 5 * time.Second
	forgetQuotaAfter = 24 * time.Hour
)

var errOverQuota = errors.New("the tenant's records are all live, and at their limit")

// A quota bounds each tenant's rows in one table. To keep writes fast, a replica counts the rows
// only once for a batch of them. So a tenant can exceed its limit by one batch for each other replica.
type quota struct {
	trim       func(context.Context, store.Trim) (deleted, left int, err error)
	allowances sync.Map // by quotaKey
}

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

// reserve makes room for one row, by deleting the tenant's oldest dead ones if it must.
func (q *quota) reserve(ctx context.Context, tenant string, limit int) error {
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
		return errOverQuota
	}
	a.rows--
	return nil
}

// forgetIdle drops the allowances of tenants that may be gone. Any other gets a new count.
func (q *quota) forgetIdle() {
	for key, a := range q.allowances.Range {
		if time.Since(time.Unix(a.(*allowance).counted.Load(), 0)) > forgetQuotaAfter {
			q.allowances.Delete(key)
		}
	}
}

// leaseLimit is 50,000 at the default rate, and grows for operators who let their tenants mint faster.
func leaseLimit(tenantRate float64) int { return int(2500 * min(max(tenantRate, 20), 100_000)) }

// trimLeases spares leases that a deny policy may still be made from.
func (b *Broker) trimLeases(ctx context.Context, t store.Trim) (deleted, left int, err error) {
	return b.store.TrimLeases(ctx, t, time.Now().Add(-clockAllowance))
}

// reserveLease comes before a mint, so that none is made that has no room.
func (b *Broker) reserveLease(ctx context.Context, tenant string) *fault.Error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	err := b.leaseQuota.reserve(ctx, tenant, b.tenantLeases)
	if errors.Is(err, errOverQuota) {
		return fault.New(fault.RateLimited, "the tenant is at its limit of %d live leases; "+
			"wait until some expire, or raise --tenant-rate, which the limit follows", b.tenantLeases).Retry(time.Second)
	}
	if err != nil {
		return storeAway.Because("%v", err)
	}
	return nil
}

// bootRecordLimit leaves room for the records of removed data, by which a replayed ticket is known.
func bootRecordLimit(maxStaged int) int { return 100 + 10*maxStaged }
