package broker

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/record"
	"github.com/credbroker/credbroker/broker/internal/revocation"
	"github.com/credbroker/credbroker/broker/internal/storestatus"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/store"
)

// A LeaseQuery chooses leases to list.
type LeaseQuery struct {
	Selector
	KeyID    string
	LiveOnly bool
	// Since and Until, each of which may be zero, choose the leases that were valid at any moment between them.
	Since, Until time.Time
	Page
}

func (q LeaseQuery) checkWindow() error {
	if !q.Until.IsZero() && q.Until.Before(q.Since) {
		return fault.New(fault.InvalidRequest, "until is earlier than since; swap them")
	}
	return nil
}

// window describes Since and Until for the audit log.
func (q LeaseQuery) window() string {
	var ends []string
	if !q.Since.IsZero() {
		ends = append(ends, "since "+q.Since.UTC().Format(time.RFC3339))
	}
	if !q.Until.IsZero() {
		ends = append(ends, "until "+q.Until.UTC().Format(time.RFC3339))
	}
	return strings.Join(ends, " ")
}

// A LeasePage is some leases, newest first, and the token of the next page.
type LeasePage struct {
	Leases []store.Lease
	Next   string
}

// Leases lists those of the operator's tenants.
func (b *Broker) Leases(ctx context.Context, call *Call, q LeaseQuery) (LeasePage, error) {
	return operated(b, call, config.VerbRead, func(scope authz.Scope, line *audit.Entry) (LeasePage, error) {
		size, err := q.size()
		err = errors.Join(err, revocation.CheckSelector(q.Selector), record.CheckText("access key id", q.KeyID, 256),
			q.checkWindow())
		if err != nil {
			return LeasePage{}, err
		}
		if q.Token != "" && !store.IsLeaseID(q.Token) {
			return LeasePage{}, fault.New(fault.InvalidRequest, "the page token is not one that a list has given")
		}
		line.Selector, line.Detail = q.String(), q.window()
		ctx, cancel := storestatus.WithTimeout(ctx, storestatus.QueryTimeout)
		defer cancel()
		filter := store.Filter{
			Selector: q.Selector.Selector, ID: q.LeaseID, KeyID: q.KeyID, Tenants: scope.Tenants(), Live: q.LiveOnly,
			Since: q.Since, Until: q.Until,
		}
		leases, err := b.store.Leases(ctx, filter, q.Token, size+1)
		if err != nil {
			return LeasePage{}, storestatus.Failure(ctx, err)
		}
		if len(leases) > size {
			return LeasePage{leases[:size], leases[size-1].ID}, nil
		}
		return LeasePage{Leases: leases}, nil
	})
}
