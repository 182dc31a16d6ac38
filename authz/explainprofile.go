package authz

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
)

// Profiles returns the caller's in the Credential.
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
		return entry.Profile != "" && entry.HasConditions() && entry.Issuer == q.Issuer &&
			matchSubject(entry.Subject, q.Subject)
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
