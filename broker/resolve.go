package broker

import (
	"context"
	"fmt"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providerspec/resolve"
	"github.com/credbroker/credbroker/internal/ref"
)

// A Resolution is a provider spec that may be used.
type Resolution struct {
	resolve.Plan
	// Release has no Session if the spec has the tenant's own credential, or is relayed.
	Release Release
}

// ResolveSpec is Issue, with the reference and the endpoint read from a provider spec.
func (b *Broker) ResolveSpec(ctx context.Context, call *Call, spec []byte) (Resolution, error) {
	return recorded(b, call, func(line *audit.Entry) (Resolution, error) {
		for {
			s := call.state
			plan := b.plan(resolve.Question{Policy: s.Policy, Caller: call.caller, Spec: spec}, line)
			if plan.Denial != nil {
				return Resolution{}, plan.Denial
			}
			if plan.Credential == nil || plan.Relayed && plan.Pending() == nil {
				return Resolution{Plan: plan}, nil
			}
			decide := (*authz.Policy).Decide
			if plan.Relayed {
				decide = (*authz.Policy).DecideDescribe
			}
			release, err := b.issue(ctx, call, ref.Ref{Name: plan.Credential.Name}, plan.Endpoint.String(), decide, line)
			if err != nil {
				return Resolution{}, err
			}
			if call.state != s { // The documents changed during the mint.
				continue
			}
			if denial := plan.Confirm(release.description); denial != nil {
				return Resolution{}, denial
			}
			return Resolution{plan, release}, nil
		}
	})
}

// plan adds what the store knows to the documents' answer.
func (b *Broker) plan(q resolve.Question, line *audit.Entry) resolve.Plan {
	plan := resolve.Decide(q)
	doc := plan.Credential
	if doc == nil {
		line.Detail = "the spec has the tenant's own credential"
		return plan
	}
	line.Tenant, line.Credential, line.Endpoint = doc.Tenant, doc.Name, plan.Endpoint.String()
	if plan.Denial == nil {
		if c, err := b.revocations.Current(); err != nil {
			plan.Denial = fault.From(err)
		} else {
			plan.Denial = c.CheckCaller(doc, q.Caller)
		}
	}
	return plan
}

// A SpecQuestion asks what would become of a provider spec.
type SpecQuestion struct {
	// With no Issuer and no Subject, it is about the caller itself.
	Issuer, Subject string
	Spec            []byte
	// These are as in the resolver's Question.
	Unmodified, Intercepted bool
	Only                    string
}

// ExplainSpec is ResolveSpec with no mint. A refusal is in the Plan.
func (b *Broker) ExplainSpec(call *Call, q SpecQuestion) (resolve.Plan, error) {
	question := resolve.Question{
		Policy: call.state.Policy, Caller: call.caller, Spec: q.Spec,
		Unmodified: q.Unmodified, Intercepted: q.Intercepted, Only: q.Only,
	}
	answer := func(line *audit.Entry) (resolve.Plan, error) {
		plan := b.plan(question, line)
		if plan.Denial != nil && !plan.Denial.Reason.Denial() {
			return resolve.Plan{}, plan.Denial
		}
		line.Detail = fmt.Sprintf("asked about %q of Issuer %q", question.Caller.Subject(), question.Caller.Issuer())
		return plan, nil
	}
	if q.Issuer == "" && q.Subject == "" {
		return recorded(b, call, answer)
	}
	return operated(b, call, config.VerbRead, func(scope authz.Scope, line *audit.Entry) (_ resolve.Plan, err error) {
		question.Scope = &scope
		if question.Caller, err = call.state.Policy.Suppose(q.Issuer, q.Subject); err != nil {
			return resolve.Plan{}, err
		}
		return answer(line)
	})
}
