package broker

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/store"
)

const (
	pollTimeout  = 2 * time.Second
	storeTimeout = 20 * time.Second
	// settleAfterMint is how long after a revoked mint the next may start. The
	// cloud tells sessions of one name apart only by the second of their mint.
	settleAfterMint = 1100 * time.Millisecond
)

// controls is what operators have revoked and suspended, as of one generation of
// the store. It never changes, so a cache hit needs no lock and no query.
type controls struct {
	generation   int64
	revoked      map[string]bool      // by lease id
	deniedBefore map[string]time.Time // by principal
	// unended says that some of them are not a role's to deny, and may need ending.
	unended bool
	// tenants has, for each that has a revoked lease, the latest revoke.
	tenants map[string]tenantRevoke

	suspensions []store.Suspension
	suspended   map[target]*store.Suspension
	// shapes has one target for each combination of fields that a suspension uses.
	shapes []target

	replaced chan struct{} // closed when there are newer controls
}

type tenantRevoke struct {
	generation int64
	settled    time.Time
}

// A target is what a suspension names: tenant, Credential, source, issuer, subject, and the tenant that it is only for.
type target [6]string

// news is this replica's contact with the store.
type news struct {
	turn   chan struct{} // held by the one that is asking
	latest atomic.Pointer[contact]
}

type contact struct {
	*controls
	heard time.Time // when the controls were last known to be current
	err   error     // why they may not be since
}

// controls returns an error once they are too old to be relied on.
func (b *Broker) controls() (*controls, error) {
	c := b.news.latest.Load()
	if c.err != nil && time.Since(c.heard) > b.grace {
		return nil, storeAway.Because("%v", c.err)
	}
	return c.controls, nil
}

// sync brings the controls up to date.
func (b *Broker) sync(ctx context.Context) error {
	select {
	case b.news.turn <- struct{}{}:
		defer func() { <-b.news.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	old, asked := b.news.latest.Load(), time.Now()
	c, err := b.readControls(ctx, old)
	switch {
	case err != nil && (old == nil || ctx.Err() != nil):
	case err != nil:
		b.news.latest.Store(&contact{old.controls, old.heard, err})
		if old.err == nil {
			b.logger.Error("the database is away; nothing is minted, and cached sessions are served for a while", "for", b.grace, "error", err)
		}
	default:
		b.news.latest.Store(&contact{controls: c, heard: asked})
		if old != nil && old.controls != c {
			close(old.replaced)
		}
		if old != nil && old.err != nil {
			b.logger.Info("the database is back")
		}
	}
	return err
}

func (b *Broker) readControls(ctx context.Context, old *contact) (*controls, error) {
	quick, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	generation, err := b.store.Generation(quick)
	if err != nil {
		return nil, err
	}
	// After an outage the database may be a restored one, which reuses generations.
	if old != nil && old.err == nil && old.generation == generation {
		return old.controls, nil
	}

	ctx, cancel = context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	revoked, err := b.store.Revoked(ctx, "", time.Now())
	if err != nil {
		return nil, err
	}
	suspensions, err := b.store.Suspensions(ctx)
	if err != nil {
		return nil, err
	}
	return newControls(generation, revoked, suspensions), nil
}

func newControls(generation int64, revoked []store.Lease, suspensions []store.Suspension) *controls {
	c := &controls{
		generation: generation, revoked: make(map[string]bool, len(revoked)), tenants: map[string]tenantRevoke{}, deniedBefore: map[string]time.Time{},
		suspensions: suspensions, suspended: map[target]*store.Suspension{}, replaced: make(chan struct{}),
	}
	lastMint := map[int64]time.Time{} // of each revoke, whose leases share one time to deny before
	for _, l := range revoked {
		if c.revoked[l.ID] = true; l.Created.After(lastMint[l.RevokedIn]) {
			lastMint[l.RevokedIn] = l.Created
		}
	}
	for _, l := range revoked {
		if l.DenyBefore.After(c.deniedBefore[l.Principal]) {
			c.deniedBefore[l.Principal] = l.DenyBefore
		}
		c.unended = c.unended || l.Principal == "" && l.Denied.IsZero()
		t := c.tenants[l.Tenant]
		if settled := lastMint[l.RevokedIn].Add(settleAfterMint); settled.After(t.settled) {
			t.settled = settled
		}
		t.generation = max(t.generation, l.RevokedIn)
		c.tenants[l.Tenant] = t
	}
	for i, s := range suspensions {
		t := target{s.Tenant, s.Credential, s.Source, s.Issuer, s.Subject, s.OnlyFor}
		c.suspended[t] = &suspensions[i]
		if shape := t.pick(target{"x", "x", "x", "x", "x", "x"}); !slices.Contains(c.shapes, shape) {
			c.shapes = append(c.shapes, shape)
		}
	}
	return c
}

// pick returns the fields of from that t has too.
func (t target) pick(from target) target {
	for i := range t {
		if t[i] == "" {
			from[i] = ""
		}
	}
	return from
}

// suspension returns one that holds for a caller of a Credential, or nil.
func (c *controls) suspension(doc *config.Credential, issuer, subject string) *store.Suspension {
	return c.match(target{doc.Tenant, doc.Name, doc.SourceName(), issuer, subject, doc.Tenant})
}

func (c *controls) match(t target) *store.Suspension {
	for _, shape := range c.shapes {
		if s := c.suspended[shape.pick(t)]; s != nil {
			return s
		}
	}
	return nil
}

func (c *controls) check(grant authz.Grant) *fault.Error {
	return c.checkCaller(grant.Credential(), grant.Caller())
}

func (c *controls) checkCaller(doc *config.Credential, caller authz.Caller) *fault.Error {
	s := c.suspension(doc, caller.Issuer(), caller.Subject())
	if s == nil {
		return nil
	}
	return fault.New(fault.Suspended, "an operator has suspended this caller's use of Credential %q", doc.Name).
		Because("%s has suspended %s", s.Operator, Selector{Selector: s.Selector})
}
