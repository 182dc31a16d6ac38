package broker

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/store"
)

const maxReason = 500

var orderNotStored = fault.New(fault.StoreUnavailable,
	"the broker cannot write to its database, so the order has no effect; try again, or set spec.suspended in the Credential").Retry(time.Second)

// An Order is an operator's wish to revoke, suspend or resume.
type Order struct {
	Selector
	Reason string
	DryRun bool
}

// A Revocation is what came of an Order.
type Revocation struct {
	// Leases are those that matched and had not expired, newest first.
	Leases      []store.Lease
	Roles       []RoleOutcome
	Credentials int
}

// Revoke makes every replica drop the selected sessions, and ends them at the cloud if it can.
func (b *Broker) Revoke(ctx context.Context, call *Call, o Order) (Revocation, error) {
	return b.revoke(ctx, call, o, false)
}

// Suspend revokes, and refuses new requests until Resume.
func (b *Broker) Suspend(ctx context.Context, call *Call, o Order) (Revocation, error) {
	return b.revoke(ctx, call, o, true)
}

func (b *Broker) revoke(ctx context.Context, call *Call, o Order, suspend bool) (Revocation, error) {
	var own authz.Scope
	r, err := ordered(ctx, b, call, o, func(ctx context.Context, scope authz.Scope, line *audit.Entry) (Revocation, error) {
		if own = scope; suspend && o.LeaseID != "" {
			return Revocation{}, fault.New(fault.InvalidRequest, "a lease cannot be suspended; select its subject and Credential")
		}
		selector, err := b.widen(ctx, o.Selector, scope)
		if selector == nil {
			return Revocation{}, err
		}
		r := Revocation{Credentials: selector.countMatches(call.state, scope)}
		change := store.Revocation{
			Filter:  store.Filter{Selector: selector.Selector, Tenants: scope.Tenants(), Live: true},
			CanDeny: func(role string) bool { return call.state.revokers[role] != nil },
		}
		if suspend {
			change.Suspensions = suspensionsOf(o, scope, call.caller)
		}
		if o.DryRun {
			line.Detail = "dry run"
			r.Leases, err = b.store.Leases(ctx, change.Filter, "", math.MaxInt32)
			for i, l := range r.Leases {
				r.Leases[i].DenyBefore = l.MintedBefore
			}
		} else {
			r.Leases, err = b.store.Revoke(ctx, change)
		}
		line.Count = len(r.Leases)
		return r, err
	})
	if err != nil {
		return Revocation{}, err
	}
	// The audit line comes before the cloud, which may be slow. What is owed there is in the store.
	r.Roles = b.outcomes(ctx, call.state, r.Leases, o.DryRun)
	for i, outcome := range r.Roles {
		if outcome.Detail != "" && slices.ContainsFunc(call.state.revokers[outcome.Role], func(e *entry) bool { return !own.Has(e.doc.Tenant) }) {
			r.Roles[i].Detail = "the deny policy is not written yet; an operator of all tenants can see why"
		}
	}
	return r, nil
}

// ordered checks an order, carries it out, and records it. An order whose sender has stopped
// waiting is dropped, so that it cannot take effect long after it was seen to fail.
func ordered[T any](ctx context.Context, b *Broker, call *Call, o Order, do func(context.Context, authz.Scope, *audit.Entry) (T, error)) (T, error) {
	var done bool
	var unknown error
	result, err := operated(b, call, config.VerbRevoke, func(scope authz.Scope, line *audit.Entry) (result T, err error) {
		if o.Selector == (Selector{}) {
			return result, fault.New(fault.InvalidRequest, "the selector is empty; give a tenant, Credential, subject, source or lease")
		}
		if err := errors.Join(o.check(), checkText("reason", o.Reason, maxReason)); err != nil {
			return result, err
		}
		line.Selector, line.Note, line.Tenant, line.Credential = o.String(), o.Reason, o.Tenant, o.Credential
		if o.Tenant != "" && !scope.Has(o.Tenant) {
			return result, fault.New(fault.NotAllowed, "the caller's Operator documents do not have that tenant")
		}
		if b.audit.Err() != nil {
			return result, auditDown
		}
		ctx, cancel := withOwnTimeout(ctx, storeTimeout)
		defer cancel()
		result, err = do(ctx, scope, line)
		if err != nil {
			failure := b.orderFailure(ctx, err)
			if failure.Reason == fault.OutcomeUnknown {
				unknown = failure
			}
			return result, failure
		}
		done = !o.DryRun
		_ = b.sync(ctx) // If this fails, the next poll brings the order to this replica.
		return result, nil
	})
	if unknown != nil { // That matters more than a failure of the audit log.
		b.logger.Error("an order may have taken effect", "request_id", call.id, "action", call.action, "selector", o.String())
		return result, unknown
	}
	if done && err != nil {
		b.logger.Error("an order took effect with no audit line", "request_id", call.id, "action", call.action, "caller", call.caller.Subject(), "selector", o.String())
		err = fault.New(fault.AuditUnavailable, "the order has taken effect, but the audit log could not record it; the broker's own log has it")
	}
	return result, err
}

// orderFailure tells the operator whether an order that has failed can still take effect.
func (b *Broker) orderFailure(ctx context.Context, err error) *fault.Error {
	if refusal, ok := errors.AsType[*fault.Error](err); ok {
		return refusal
	}
	if errors.Is(err, store.ErrOutcomeUnknown) {
		return fault.UnknownOutcome("the database did not confirm it").Because("%v", err)
	}
	if failure := storeFailure(ctx, err); failure.Reason == fault.Canceled {
		return failure
	}
	b.background.Go(b.writeFailed)
	return orderNotStored.Because("%v", err)
}

// widen turns a lease into its caller and Credential. It returns nil if there is no such lease.
func (b *Broker) widen(ctx context.Context, s Selector, scope authz.Scope) (*Selector, error) {
	if s.LeaseID == "" {
		return &s, nil
	}
	found, err := b.store.Leases(ctx, store.Filter{Selector: s.Selector, ID: s.LeaseID, Tenants: scope.Tenants()}, "", 1)
	if len(found) == 0 {
		return nil, err
	}
	return &Selector{Selector: store.Selector{Credential: found[0].Credential, Issuer: found[0].Issuer, Subject: found[0].Subject}}, nil
}

func suspensionsOf(o Order, scope authz.Scope, operator authz.Caller) (out []store.Suspension) {
	tenants := scope.Tenants()
	if scope.All() {
		tenants = []string{""}
	} else if o.Tenant != "" {
		tenants = []string{o.Tenant}
	}
	for _, tenant := range tenants {
		out = append(out, store.Suspension{
			Selector: o.Selector.Selector, OnlyFor: tenant, Operator: operator.Subject(), Reason: o.Reason, Created: time.Now(),
		})
	}
	return out
}

// Resume lifts the suspensions with the order's selector, and returns those and the rest.
func (b *Broker) Resume(ctx context.Context, call *Call, o Order) (lifted, remaining []store.Suspension, err error) {
	var own authz.Scope
	lifted, err = ordered(ctx, b, call, o, func(ctx context.Context, scope authz.Scope, line *audit.Entry) ([]store.Suspension, error) {
		if own = scope; o.LeaseID != "" {
			return nil, fault.New(fault.InvalidRequest, "a lease cannot be resumed; 'credctl status' shows the suspensions")
		}
		lifted, err := b.store.Resume(ctx, o.Selector.Selector, scope.Tenants())
		line.Count = len(lifted)
		return lifted, err
	})
	if err != nil {
		return nil, nil, err
	}
	return lifted, b.suspensionsFor(call.state, own), nil
}

// suspensionsFor returns the suspensions that bear on a scope's tenants.
func (b *Broker) suspensionsFor(st *state, scope authz.Scope) []store.Suspension {
	all := slices.Clone(b.news.latest.Load().suspensions)
	if scope.All() {
		return all
	}
	own := slices.DeleteFunc(slices.Clone(st.set.Credentials), func(doc *config.Credential) bool { return !scope.Has(doc.Tenant) })
	return slices.DeleteFunc(all, func(s store.Suspension) bool {
		if s.OnlyFor != "" {
			return !scope.Has(s.OnlyFor)
		}
		return !scope.Has(s.Tenant) && !slices.ContainsFunc(own, Selector{Selector: s.Selector}.matches)
	})
}
