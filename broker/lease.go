package broker

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/store"
)

const writeTimeout = 4 * time.Second

// errOvertaken says that a revoke in the same tenant came between a mint and its
// record. The cloud may deny the new session along with the old.
var errOvertaken = errors.New("a revoke overtook the mint")

// lease mints a session, and records it durably before anyone can have it.
func (b *Broker) lease(e *entry, grant authz.Grant) (*session, *fault.Error) {
	ctx, cancel := context.WithTimeout(b.life, mintTimeout+writeTimeout)
	defer cancel()
	for {
		if err := b.storeErr(); err != nil {
			return nil, storeAway.Because("%v", err)
		}
		known := b.news.latest.Load()
		if denial := known.check(grant); denial != nil {
			return nil, denial
		}
		if failure := b.reserveLease(ctx, e.doc.Tenant); failure != nil {
			return nil, failure
		}
		sleep(ctx, min(time.Until(known.tenants[e.doc.Tenant].settled), settleAfterMint))

		minted, failure := b.mint(ctx, e, grant)
		if failure != nil {
			return nil, failure
		}
		// The wait goes by another replica's clock. This goes by the cloud's alone.
		if minted.Principal != "" && !minted.MintedBefore.After(known.deniedBefore[minted.Principal]) {
			sleep(ctx, settleAfterMint)
			continue
		}
		err := b.addLease(ctx, newLease(e, grant, minted), grant, known.controls)
		if err == nil {
			return minted, nil
		} else if !errors.Is(err, errOvertaken) {
			b.logger.Warn("a lease could not be recorded, so its session is discarded", "credential", e.doc.Name, "error", err)
			b.writeFailed()
			return nil, storeAway.Because("%v", err)
		}
	}
}

func newLease(e *entry, grant authz.Grant, s *session) *store.Lease {
	role := e.doc.Provider() + ":" + e.doc.Name
	if denier, ok := e.minter.(provider.Denier); ok {
		role, _ = denier.Role()
	}
	now := time.Now()
	s.leaseID = store.NewLeaseID(now)
	return &store.Lease{
		ID: s.leaseID, Tenant: e.doc.Tenant, Credential: e.doc.Name, Provider: e.doc.Provider(), Source: e.doc.SourceName(),
		Issuer: grant.Caller().Issuer(), Subject: grant.Caller().Subject(), Endpoint: grant.Endpoint().String(),
		KeyID: s.KeyID, SessionName: s.Name, RootVersion: s.rootVersion.String(), Role: role, Principal: s.Principal,
		Created: now, Expires: s.Expires, MintedBefore: cmp.Or(s.MintedBefore, now),
	}
}

// addLease records a lease whose mint began under the given controls.
func (b *Broker) addLease(ctx context.Context, l *store.Lease, grant authz.Grant, began *controls) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	for c := began; ; {
		if err := b.store.Add(ctx, l, c.generation); !errors.Is(err, store.ErrOutOfDate) {
			return err
		}
		if err := b.sync(ctx); err != nil {
			return err
		}
		c = b.news.latest.Load().controls
		if c.tenants[l.Tenant].generation > began.tenants[l.Tenant].generation || c.check(grant) != nil {
			return errOvertaken
		}
	}
}

func (b *Broker) prune(retention time.Duration) {
	b.leaseQuota.forgetIdle()
	b.bootQuota.forgetIdle()
	ctx, cancel := context.WithTimeout(b.life, storeTimeout)
	defer cancel()
	// A deny policy is made from leases, so they must outlast it.
	before := time.Now().Add(-max(retention, clockAllowance))
	if err := b.store.Prune(ctx, before); err != nil && b.life.Err() == nil && b.storeErr() == nil {
		b.logger.Warn("old leases could not be pruned", "error", err)
	}
}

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
		if err := errors.Join(err, q.check(), checkText("access key id", q.KeyID, 256)); err != nil {
			return LeasePage{}, err
		} else if q.Token != "" && !store.IsLeaseID(q.Token) {
			return LeasePage{}, fault.New(fault.InvalidRequest, "the page token is not one that a list has given")
		}
		line.Selector = q.String()
		ctx, cancel := withOwnTimeout(ctx, storeTimeout)
		defer cancel()
		filter := store.Filter{Selector: q.Selector.Selector, ID: q.LeaseID, KeyID: q.KeyID, Tenants: scope.Tenants(), Live: q.LiveOnly}
		leases, err := b.store.Leases(ctx, filter, q.Token, size+1)
		if err != nil {
			return LeasePage{}, storeFailure(ctx, err)
		}
		if len(leases) > size {
			return LeasePage{leases[:size], leases[size-1].ID}, nil
		}
		return LeasePage{Leases: leases}, nil
	})
}
