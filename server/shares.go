package server

import (
	"context"
	"time"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/limit"
	"github.com/credbroker/credbroker/internal/limit/budget"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	// callerBurst is how many seconds' worth of requests a caller may make at once.
	callerBurst = 2 * time.Second
	// tenantsAtFullRate is how many tenants' rates a caller has in all.
	tenantsAtFullRate = 10
)

// Anyone who can make service accounts can have any number of identities,
// so those that no document lists have one share between them.
var unlisted = budget.Holder{Kind: "the group of callers that no document lists"}

// callerOf returns whose share a call uses.
func callerOf(call *broker.Call) budget.Holder {
	caller := call.Caller()
	if !caller.Listed() {
		return unlisted
	}
	return budget.Holder{Kind: "the caller", Scope: caller.Issuer(), Name: caller.Subject()}
}

// partOf returns a holder for one use of a caller's share, which so leaves room for the other uses.
func partOf(caller budget.Holder, kind string) budget.Holder {
	return budget.Holder{Kind: kind, Scope: caller.Scope, Name: caller.Name}
}

// A callerAtTenant is a caller, whichever of its tokens it uses, in its work for one tenant.
// The tenant is empty for requests that name none of the caller's documents.
type callerAtTenant struct{ issuer, subject, tenant string }

// unproved takes the place of the tenant for requests whose placeholder is wrong. Any tenant can make a shared
// controller send those, so they must not use up the share of its other calls. No tenant's name has a space.
const unproved = "wrong placeholders"

func (r *rpc) callerAtTenant() callerAtTenant {
	return callerAtTenant{r.call.Caller().Issuer(), r.call.Caller().Subject(), r.tenant}
}

// rates limit requests a second, for each tenant of a caller and for the caller in all.
type rates struct {
	tenants *limit.Table[callerAtTenant]
	callers *limit.Table[budget.Holder]
}

func newRates(perSecond float64) rates {
	return rates{
		tenants: limit.NewTable[callerAtTenant](perSecond, callerBurst),
		callers: limit.NewTable[budget.Holder](tenantsAtFullRate*perSecond, callerBurst),
	}
}

// take asks the tenant's limit first, so that a flood past it costs the caller's other tenants nothing.
func (t rates) take(r *rpc) error {
	wait, ok := t.tenants.Take(r.callerAtTenant(), 0)
	if ok {
		wait, ok = t.callers.Take(callerOf(r.call), 0)
	}
	if !ok {
		return fault.New(
			fault.RateLimited,
			"the caller is over its limit of requests a second (--caller-rate); reuse a credential until its renew_at",
		).Retry(wait)
	}
	return nil
}

// documentOf returns which of the caller's documents a request names, and that document's tenant.
func (c *chain) documentOf(r *rpc, request any) (tenant string, document budget.Holder) {
	call := r.call
	document.Kind = "the Credential"
	switch named := request.(type) {
	case *pb.RelayRequest:
		r.exchange = new(exchangeOf(named))
		tenant, document.Name = c.broker.Owner(call, *r.exchange)
	case *pb.CheckLoginRequest:
		tenant, document.Name = c.broker.Owner(call, loginOf(named))
	case interface{ GetRef() *pb.Ref }:
		tenant, document.Name = c.broker.Owner(call, wire.Ref(named.GetRef()))
	case interface{ GetBootstrap() string }:
		document.Kind = "the Bootstrap"
		tenant, document.Name = c.broker.Owner(call, broker.StageRequest{Bootstrap: named.GetBootstrap()})
	}
	return tenant, document
}

// assign charges a call to the tenant and the document that its request names.
func (c *chain) assign(ctx context.Context, r *rpc, request any) error {
	var document budget.Holder
	r.tenant, document = c.documentOf(r, request)
	claim, mayClaim := request.(interface{ GetPlaceholderId() string })
	if r.tenant == "" && mayClaim && claim.GetPlaceholderId() != "" {
		r.tenant = unproved
	}
	if err := c.rates.take(r); err != nil {
		return err
	}

	caller := callerOf(r.call)
	holders := []budget.Holder{caller, {Kind: "the tenant", Name: r.tenant}, document}
	switch r.tenant {
	case "":
		holders = []budget.Holder{caller, partOf(caller, "the caller, with its calls that name no Credential,")}
	case unproved:
		holders = []budget.Holder{caller, partOf(caller, "the caller, with its wrong placeholders,")}
	}
	work := workMemory(request)
	r.mu.Lock()
	defer r.mu.Unlock()
	size := r.headers + r.window + r.message
	r.holders, r.work, r.assigned = holders, work, true
	if r.claim.Set(ctx, 0, size+work, holders...) == nil {
		return nil
	}
	// Calls that wait have a share of their own, beside that of the work that they wait for.
	// Nesting it twice makes it small enough that any one of them can start once the work is done.
	queue, inner := holders[1], holders[1]
	queue.Scope, inner.Scope = "queue of "+queue.Scope, "inside the queue of "+inner.Scope
	if err := r.claim.Set(ctx, 0, size, caller, queue, inner); err != nil {
		return err
	}
	return r.claim.Set(ctx, budgetTimeout, size+work, holders...)
}

// claimWork has the call's claim cover so much work, in place of what it covered before.
func (r *rpc) claimWork(ctx context.Context, memory int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.work = memory
	return r.claim.Set(ctx, budgetTimeout, r.headers+r.window+r.message+r.work, r.holders...)
}

// addWork counts memory that the call has taken already. It is for work that must not fail half-way.
func (r *rpc) addWork(memory int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.work += memory
	r.claim.Add(memory)
}

// claimMessage has the call's claim cover the message that is being read, in place of the one before.
func (r *rpc) claimMessage(ctx context.Context, memory int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	previous := r.message
	r.message = memory
	if r.claim == nil || max(previous, memory) <= smallMessageMemory {
		return nil
	}
	if r.loggedIn && !r.assigned { // Until now the connection's owner has paid, who may be another caller.
		caller := callerOf(r.call)
		r.holders = []budget.Holder{caller, partOf(caller, "the caller, with its large messages,")}
	}
	return r.claim.Set(ctx, budgetTimeout, r.headers+r.window+r.message+r.work, r.holders...)
}
