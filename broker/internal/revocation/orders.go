package revocation

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/record"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/broker/internal/storestatus"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/store"
)

const maxReason = 500

var errNotStored = fault.New(fault.StoreUnavailable, "the broker cannot write to its database, "+
	"so the order has no effect; try again, or set spec.suspended in the Credential").Retry(time.Second)

// An Order is an operator's request to revoke, suspend or resume.
type Order struct {
	Selector
	Reason string
	DryRun bool
}

// A Result is what came of an Order.
type Result struct {
	// Leases are those that matched and had not expired, newest first.
	Leases []store.Lease
	Roles  []RoleOutcome
	// Credentials is how many the selector fits.
	Credentials int
}

// Revoke makes every replica drop the selected sessions, and stops them at the cloud if it can.
func (s *Service) Revoke(ctx context.Context, call snapshot.Call, o Order) (Result, error) {
	return s.revoke(ctx, call, o, false)
}

// Suspend revokes, and refuses new requests until Resume.
func (s *Service) Suspend(ctx context.Context, call snapshot.Call, o Order) (Result, error) {
	return s.revoke(ctx, call, o, true)
}

func (s *Service) revoke(ctx context.Context, call snapshot.Call, o Order, suspend bool) (Result, error) {
	var result Result
	scope, err := s.execute(ctx, call, o, func(ctx context.Context, scope authz.Scope, line *audit.Entry) error {
		if suspend && o.LeaseID != "" {
			return fault.New(fault.InvalidRequest, "a lease cannot be suspended; select its subject and Credential")
		}
		selector, err := s.widen(ctx, o.Selector, scope)
		if selector == nil {
			return err
		}
		result.Credentials = selector.countMatches(call.State, scope)
		change := store.Revocation{
			Filter:  store.Filter{Selector: selector.Selector, Tenants: scope.Tenants(), Live: true},
			CanDeny: func(role string) bool { return call.State.Revokers(role) != nil },
		}
		if suspend {
			change.Suspensions = suspensionsOf(o, scope, call.Caller)
		}
		if o.DryRun {
			line.Detail = "dry run"
			result.Leases, err = s.opts.Store.Leases(ctx, change.Filter, "", math.MaxInt32)
			for i, l := range result.Leases {
				result.Leases[i].DenyBefore = l.MintedBefore
			}
		} else {
			result.Leases, err = s.opts.Store.Revoke(ctx, change)
		}
		line.Count = len(result.Leases)
		return err
	})
	if err != nil {
		return Result{}, err
	}

	// The audit line comes before the cloud, which may be slow. What is owed there is in the store.
	result.Roles = s.outcomes(ctx, call.State, result.Leases, o.DryRun)
	ofAnotherTenant := func(e *snapshot.Entry) bool { return !scope.Has(e.Doc.Tenant) }
	for i, outcome := range result.Roles {
		if outcome.Detail != "" && slices.ContainsFunc(call.State.Revokers(outcome.Role), ofAnotherTenant) {
			result.Roles[i].Detail = "the deny policy is not written yet; an operator of all tenants can see why"
		}
	}
	return result, nil
}

// Resume lifts the suspensions with the order's selector, and returns those and the rest.
func (s *Service) Resume(
	ctx context.Context, call snapshot.Call, o Order,
) (lifted, remaining []store.Suspension, _ error) {
	scope, err := s.execute(ctx, call, o, func(ctx context.Context, scope authz.Scope, line *audit.Entry) (err error) {
		if o.LeaseID != "" {
			return fault.New(fault.InvalidRequest, "a lease cannot be resumed; 'credctl status' shows the suspensions")
		}
		lifted, err = s.opts.Store.Resume(ctx, o.Selector.Selector, scope.Tenants())
		line.Count = len(lifted)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	return lifted, s.Latest().SuspensionsFor(call.State, scope), nil
}

// A storeStep is the part of an order that changes the store.
type storeStep func(context.Context, authz.Scope, *audit.Entry) error

// execute checks an order, carries it out, and records it. It returns the operator's scope.
func (s *Service) execute(ctx context.Context, call snapshot.Call, o Order, step storeStep) (authz.Scope, error) {
	line := call.Line
	scope, err := call.State.Policy.Scope(call.Caller, config.VerbRevoke)
	if err == nil {
		err = s.checkOrder(o, scope, &line)
	}
	if err == nil {
		err = s.apply(ctx, scope, &line, step)
	}
	recordErr := s.opts.Recorder.Outcome(&line, err)

	switch {
	case err != nil && fault.From(err).Reason == fault.OutcomeUnknown: // That matters more than the audit log's failure.
		s.opts.Logger.Error("an order may have taken effect",
			"request_id", line.RequestID, "action", line.Action, "selector", o.String())
		return scope, err
	case err == nil && recordErr != nil && !o.DryRun:
		s.opts.Logger.Error("an order took effect with no audit line",
			"request_id", line.RequestID, "action", line.Action, "caller", line.Caller, "selector", o.String())
		return scope, fault.New(fault.AuditUnavailable,
			"the order has taken effect, but the audit log could not record it; the broker's own log has it")
	}
	return scope, recordErr
}

// checkOrder adds a well-formed order to the line, and refuses one that may not be carried out.
func (s *Service) checkOrder(o Order, scope authz.Scope, line *audit.Entry) error {
	if o.Selector == (Selector{}) {
		return fault.New(fault.InvalidRequest, "the selector is empty; give a tenant, Credential, subject, source or lease")
	}
	if err := errors.Join(CheckSelector(o.Selector), record.CheckText("reason", o.Reason, maxReason)); err != nil {
		return err
	}
	line.Selector, line.Note, line.Tenant, line.Credential = o.String(), o.Reason, o.Tenant, o.Credential
	if o.Tenant != "" && !scope.Has(o.Tenant) {
		return fault.New(fault.NotAllowed, "the caller's Operator documents do not have that tenant")
	}
	if s.opts.Recorder.Log.Err() != nil {
		return record.ErrAuditDown
	}
	return nil
}

// apply changes the store under the sender's context. So an order whose sender has stopped
// waiting is dropped, and cannot take effect long after it was seen to fail.
func (s *Service) apply(ctx context.Context, scope authz.Scope, line *audit.Entry, step storeStep) error {
	ctx, cancel := storestatus.WithTimeout(ctx, storestatus.QueryTimeout)
	defer cancel()
	if err := step(ctx, scope, line); err != nil {
		return s.orderFailure(ctx, err)
	}
	_ = s.Sync(ctx) // If this fails, the next poll brings the order to this replica.
	return nil
}

// orderFailure tells the operator whether an order that has failed can still take effect.
func (s *Service) orderFailure(ctx context.Context, err error) *fault.Error {
	if refusal, ok := errors.AsType[*fault.Error](err); ok {
		return refusal
	}
	if errors.Is(err, store.ErrOutcomeUnknown) {
		return fault.UnknownOutcome("the database did not confirm it").Because("%v", err)
	}
	if failure := storestatus.Failure(ctx, err); failure.Reason == fault.Canceled {
		return failure
	}
	s.opts.Tasks.Go(func(context.Context) { s.opts.StoreStatus.WriteFailed() })
	return errNotStored.Because("%v", err)
}

// widen turns a selector of one lease into one of that lease's caller and Credential, since a
// cloud cannot tell those sessions apart. It returns nil if there is no such lease.
func (s *Service) widen(ctx context.Context, selector Selector, scope authz.Scope) (*Selector, error) {
	if selector.LeaseID == "" {
		return &selector, nil
	}
	filter := store.Filter{Selector: selector.Selector, ID: selector.LeaseID, Tenants: scope.Tenants()}
	found, err := s.opts.Store.Leases(ctx, filter, "", 1)
	if len(found) == 0 {
		return nil, err
	}
	l := found[0]
	return &Selector{Selector: store.Selector{Credential: l.Credential, Issuer: l.Issuer, Subject: l.Subject}}, nil
}

// suspensionsOf returns one suspension for all tenants, or else one for each tenant that the operator has.
func suspensionsOf(o Order, scope authz.Scope, operator authz.Caller) (out []store.Suspension) {
	tenants := scope.Tenants()
	if scope.All() {
		tenants = []string{""}
	} else if o.Tenant != "" {
		tenants = []string{o.Tenant}
	}
	for _, tenant := range tenants {
		out = append(out, store.Suspension{
			Selector: o.Selector.Selector, OnlyFor: tenant, Operator: operator.Subject(), Created: time.Now(),
			Reason: placeholder.Redact(o.Reason), // Operators who may not read placeholders can read this.
		})
	}
	return out
}
