package sessions

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/quota"
	"github.com/credbroker/credbroker/broker/internal/revocation"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/broker/internal/storestatus"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/retry"
	"github.com/credbroker/credbroker/internal/store"
)

// errOvertaken says that a revocation in the same tenant came between a mint and its
// lease. The cloud may deny the new session along with the old.
var errOvertaken = errors.New("a revoke overtook the mint")

// mintAndLease mints a session, and stores its lease before anyone can have it.
func (c *Cache) mintAndLease(ctx context.Context, e *snapshot.Entry, grant authz.Grant) (*Session, *fault.Error) {
	ctx, cancel := context.WithTimeout(ctx, c.longestMint()+storestatus.WriteTimeout)
	defer cancel()
	for {
		if err := c.opts.StoreStatus.Err(); err != nil {
			return nil, storestatus.Unavailable(err)
		}
		revocations := c.opts.Revocations.Latest()
		if denial := revocations.Check(grant); denial != nil {
			return nil, denial
		}
		if failure := c.reserveLease(ctx, e.Doc.Tenant); failure != nil {
			return nil, failure
		}
		retry.Sleep(ctx, min(time.Until(revocations.NextMint(e.Doc.Tenant)), revocation.MintGap))

		minted, failure := c.mintOrShare(ctx, e, grant)
		if failure != nil {
			return nil, failure
		}
		// The wait above went by another replica's clock. This check goes by the cloud's alone.
		if revocations.Denies(minted.Session) {
			retry.Sleep(ctx, revocation.MintGap)
			continue
		}
		lease := newLease(e, grant, minted)
		c.kept.noteLease(minted, lease.ID)
		err := c.addLease(ctx, lease, grant, revocations)
		if errors.Is(err, errOvertaken) {
			continue
		}
		if err != nil {
			c.opts.Logger.Warn("a lease could not be recorded, so its session is discarded",
				"credential", e.Doc.Name, "error", err)
			c.opts.StoreStatus.WriteFailed()
			return nil, storestatus.Unavailable(err)
		}
		minted.LeaseID = lease.ID
		return minted, nil
	}
}

func newLease(e *snapshot.Entry, grant authz.Grant, s *Session) *store.Lease {
	doc, now := e.Doc, time.Now()
	role := doc.Provider() + ":" + doc.Name
	if denier, ok := e.Minter.(provider.Denier); ok {
		role, _ = denier.Role()
	}
	if e.Role != "" { // It is kept apart from the role's sessions that are handed out, and that a policy must deny.
		role += ":" + e.Role
	}
	return &store.Lease{
		ID: store.NewLeaseID(now), Tenant: doc.Tenant, Credential: doc.Name, Provider: doc.Provider(),
		Source: doc.SourceName(), RootVersion: s.RootVersion.String(),
		Issuer: grant.Caller().Issuer(), Subject: grant.Caller().Subject(), Endpoint: grant.Endpoint().String(),
		KeyID: s.KeyID, SessionName: s.Name, Role: role, Principal: s.Principal,
		Created: now, Expires: s.Expires, MintedBefore: cmp.Or(s.MintedBefore, now),
	}
}

// addLease stores a lease. The store takes it only if this replica knows of every order,
// so that none is missed that came after the mint began.
func (c *Cache) addLease(ctx context.Context, l *store.Lease, grant authz.Grant, atStart *revocation.List) error {
	ctx, cancel := context.WithTimeout(ctx, storestatus.WriteTimeout)
	defer cancel()
	known := atStart
	for {
		if err := c.opts.Store.Add(ctx, l, known.Generation()); !errors.Is(err, store.ErrOutOfDate) {
			return err
		}
		if err := c.opts.Revocations.Sync(ctx); err != nil {
			return err
		}
		known = c.opts.Revocations.Latest()
		if known.RevokedSince(atStart, l.Tenant) || known.Check(grant) != nil {
			return errOvertaken
		}
	}
}

// leaseLimit is 50,000 at the default rate, and grows for operators who let their tenants mint faster.
func leaseLimit(tenantRate float64) int { return int(2500 * min(max(tenantRate, 20), 100_000)) }

// reserveLease comes before a mint, so that none is made that has no room.
func (c *Cache) reserveLease(ctx context.Context, tenant string) *fault.Error {
	ctx, cancel := context.WithTimeout(ctx, storestatus.WriteTimeout)
	defer cancel()
	most := leaseLimit(c.opts.TenantRate)
	err := c.leaseQuota.Reserve(ctx, tenant, most)
	if errors.Is(err, quota.ErrFull) {
		return fault.New(fault.RateLimited, "the tenant is at its limit of %d live leases; "+
			"wait until some expire, or raise --tenant-rate, which the limit follows", most).Retry(time.Second)
	}
	if err != nil {
		return storestatus.Unavailable(err)
	}
	return nil
}

// trimLeases spares leases that a deny policy may still be made from.
func (c *Cache) trimLeases(ctx context.Context, t store.Trim) (deleted, left int, err error) {
	return store.TrimLeases(ctx, c.opts.Store, t, time.Now().Add(-revocation.ClockAllowance))
}

func (c *Cache) prune(running context.Context) {
	c.leaseQuota.ForgetIdle()
	ctx, cancel := context.WithTimeout(running, storestatus.QueryTimeout)
	defer cancel()
	// A deny policy is made from leases, so they must outlast it.
	before := time.Now().Add(-max(c.opts.Retention, revocation.ClockAllowance))
	err := c.opts.Store.Prune(ctx, before)
	if err != nil && running.Err() == nil && c.opts.StoreStatus.Err() == nil {
		c.opts.Logger.Warn("old leases could not be pruned", "error", err)
	}
}
