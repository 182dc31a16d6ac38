package authz

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/text/printable"
)

// A Question is a request that some caller might make.
type Question struct {
	Issuer, Subject string
	Ref             ref.Ref
	Endpoint        string
	// Method, if set, asks about a relayed request to the endpoint.
	Method string
	// Operation is that request's name, for a caller with a profile. It needs a Method.
	Operation string
}

// An Explanation is a decision in words.
type Explanation struct {
	// Reason is what Issue would refuse with. It is empty if Issue would allow.
	Reason     fault.Reason
	Credential string
	Rule, Fix  string
	// profiles has a space between names, since a slice would keep Explanations from being compared.
	profiles string
	// DependsOnOperation says that all else allows the request, and that the question did not show its operation.
	DependsOnOperation bool
}

// Explain runs Decide for a question, and says why it came out as it did. To an
// operator of some tenants, the Credentials of the others do not exist. A nil
// scope sees everything: it is for whoever can read the documents anyway.
func (p *Policy) Explain(scope *Scope, q Question) (Explanation, error) {
	if scope == nil {
		scope = &Scope{all: true}
	}
	if q.Issuer == "" || !validSubject(q.Subject) {
		return Explanation{}, errNoCaller
	}
	if q.Operation != "" && q.Method == "" {
		return Explanation{}, fault.New(fault.InvalidRequest, "an operation is a relayed call's; give its method too")
	}
	caller := p.supposed(q.Issuer, q.Subject)
	d := p.Decide(caller, q.Ref, q.Endpoint)
	if q.Method != "" {
		d = p.DecideRelay(caller, q.Ref, q.Method, q.Endpoint)
	}
	if d.Denial != nil && d.Denial.Reason == fault.InvalidRequest {
		return Explanation{}, d.Denial
	}
	visible := p.visible(*scope, q.Ref)
	switch {
	case p.issuerNamed(q.Issuer) == nil:
		return Explanation{
			Reason: fault.Unauthenticated,
			Rule:   fmt.Sprintf("no Issuer is named %q", printable.Clip(q.Issuer, 253)),
			Fix:    "use the metadata.name of an Issuer document, or add one",
		}, nil
	case len(visible) == 0:
		return Explanation{
			Reason: fault.NotAllowed,
			Rule:   fmt.Sprintf("no Credential that you can see has the reference %s", q.Ref),
			Fix: "correct the reference, or add a Credential with that name or source; " +
				"if a template should yield it, 'credctl status --failing' shows the Secrets that fail",
		}, nil
	case d.Credential != nil && scope.Has(d.Credential.Tenant):
		return explainEndpoint(d).withProfiles(d, q), nil
	}
	return explainSelection(d, q, visible), nil
}

func explainSelection(d Decision, q Question, visible []*config.Credential) Explanation {
	listing := slices.DeleteFunc(slices.Clone(visible),
		func(doc *config.Credential) bool { return !Lists(doc, q.Issuer, q.Subject) })
	if len(listing) > 0 {
		return Explanation{
			Reason: d.Denial.Reason,
			Rule: fmt.Sprintf("%s matches more than one Credential of this caller, among them %s", q.Ref,
				names(listing)),
			Fix: "ask for one by name, or take the caller out of the others",
		}
	}
	doc := visible[0]
	e := Explanation{
		Reason: fault.NotAllowed,
		Rule:   fmt.Sprintf("spec.callers of %s does not list the caller", names(visible)),
		Fix: fmt.Sprintf("add {issuer: %s, subject: %q} to spec.callers of Credential %q (%s)", q.Issuer, q.Subject,
			doc.Name, doc.Place()),
	}
	if len(visible) == 1 {
		e.Credential = doc.Name
	}
	if _, ok := pairedEntry(doc, d.requested); !ok {
		e.Fix += fmt.Sprintf(", and %s to its spec.endpoints", d.Endpoint)
	}
	return e
}

func explainEndpoint(d Decision) Explanation {
	doc := d.Credential
	e := Explanation{
		Credential: doc.Name,
		Rule:       fmt.Sprintf("Credential %q (%s) lists the caller as %s", doc.Name, doc.Place(), d.pattern.Subject),
	}
	if d.pattern.HasConditions() {
		e.Rule += " if its pod meets that entry's conditions"
	}
	if d.Denial == nil {
		e.Rule += fmt.Sprintf(", and pairs %s", d.Grant.endpoint)
		if d.Grant.method != "" && doc.JudgedByAction() {
			e.Rule += "; but each call is also judged by its action and parameters, which a method and a URL do not show"
		}
		return e
	}
	e.Reason = d.Denial.Reason
	switch e.Reason {
	case fault.Suspended:
		e.Rule, e.Fix = e.Rule+", but is suspended", "remove spec.suspended"
	case fault.RelayOnly:
		e.Rule, e.Fix = e.Rule+", but is only relayed", "to ask about a relayed call, give its method"
	case fault.RequestNotAllowed:
		e.Rule, e.Fix = e.Rule+", but "+d.Denial.Message, "add the method and the path to spec.rules"
	default:
		e.Rule += fmt.Sprintf(", but pairs only %v", doc.Endpoints)
		e.Fix = fmt.Sprintf("if you trust %s with this credential, add it to spec.endpoints", d.Endpoint)
	}
	return e
}

// Profiles returns the profiles that the Credential gives the caller.
func (e Explanation) Profiles() []string { return strings.Fields(e.profiles) }

// withProfiles adds to an explanation what the caller's profiles make of the request.
func (e Explanation) withProfiles(d Decision, q Question) Explanation {
	if len(d.Profiles) == 0 {
		return e
	}
	doc := d.Credential
	e.profiles = strings.Join(d.Profiles, " ")
	e.Rule += "; the caller has " + profilesInWords(d.Profiles)
	isConditional := func(entry config.Caller) bool {
		return givesProfile(entry, q.Issuer, q.Subject) && entry.HasConditions()
	}
	if slices.ContainsFunc(doc.Spec.Callers, isConditional) {
		e.Rule += " (an entry's profile counts only for a pod that meets its conditions)"
	}
	if e.Reason != "" {
		return e
	}

	operation := cmp.Or(doc.OperationOf(d.Grant.Request()), q.Operation)
	if operation == "" {
		e.DependsOnOperation = true
		e.Rule += fmt.Sprintf(", where the operation must be listed; ask with its name, or see 'credctl profiles %s'",
			doc.ProfileCloud())
		return e
	}
	if checkOperation(doc, d.Profiles, operation) != nil {
		e.Reason = fault.RequestNotAllowed
		e.Rule += ", where " + quoteOperation(operation) + " is not listed"
		e.Fix = "add the operation to spec.addToProfiles." + d.Profiles[0] + ", unless it makes or shows a credential"
		return e
	}
	e.Rule += ", where " + quoteOperation(operation) + " is listed"
	return e
}
