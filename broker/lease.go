package broker

import (
	"context"
	"errors"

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
	Page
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
		err = errors.Join(err, revocation.CheckSelector(q.Selector), record.CheckText("access key id", q.KeyID, 256))
		if err != nil {
			return LeasePage{}, err
		}
		if q.Token != "" && !store.IsLeaseID(q.Token) {
			return LeasePage{}, fault.New(fault.InvalidRequest, "the page token is not one that a list has given")
		}
		line.Selector = q.String()
		ctx, cancel := storestatus.WithTimeout(ctx, storestatus.QueryTimeout)
		defer cancel()
		filter := store.Filter{
			Selector: q.Selector.Selector, ID: q.LeaseID, KeyID: q.KeyID, Tenants: scope.Tenants(), Live: q.LiveOnly,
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
