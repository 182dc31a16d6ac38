package resolve

import (
	"encoding/base64"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/cloud/azurename"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/providerspec"
)

// This file has where an unmodified controller behind the agent differs from one that calls the resolver.

const stuck = "the Machine can be neither created nor deleted"

func (r *resolver) behindPreset() bool { return r.Unmodified && !r.Intercepted }

// readAsController empties each field that the controller ignores, or that has what its environment has anyway.
func (r *resolver) readAsController() {
	for _, f := range r.spec.Fields {
		if f.EnvRef != "" {
			r.note("%s has an env-ref, which the controller does not know and takes for empty", f.Name())
			r.spec.Set(f, "")
		}
	}
	for _, f := range r.spec.Fields {
		if r.spec.IsOverridden(f) {
			r.spec.Set(f, "")
		}
	}
	r.cloud.forgetUnused(r)
	for _, f := range r.spec.Fields {
		if r.Intercepted && isPlaceholder(f) {
			r.note("%s holds a placeholder, which is taken to be the Credential's", f.Name())
			r.spec.Set(f, "")
		}
	}
}

// isPlaceholder reports whether a field has a part of a placeholder, as when the platform has copied its Secret
// into the tenant's cluster.
func isPlaceholder(f *providerspec.Field) bool {
	if !f.Role.IsCredential() {
		return false
	}
	text := f.Text.Reveal()
	decoded, _ := base64.StdEncoding.DecodeString(text) // A key for Google may be in base64.
	_, found := placeholder.Find(text + " " + string(decoded))
	return found || placeholder.HasIdentifier(text) || azurename.IsPlaceholderClientID(text)
}

// checkRelayedCalls refuses a caller whose profiles let it make no machine, or delete none.
func (r *resolver) checkRelayedCalls(profiles []string) *fault.Error {
	doc := r.Credential
	for _, operation := range r.spec.Provider.Operations {
		lists := func(profile string) bool { return doc.ProfileAllows(profile, operation) }
		if len(profiles) > 0 && !slices.ContainsFunc(profiles, lists) {
			return fault.New(fault.RequestNotAllowed,
				"%s is not in the caller's profile in Credential %q, which is %s; "+
					"give it the profile machine-controller",
				operation, doc.Name, strings.Join(profiles, " and "))
		}
	}
	if doc.Spec.Rules != nil {
		r.note("the Credential's rules were not checked; ask 'credctl explain' about a call")
	}
	return nil
}

func (r *resolver) whyNot(f *providerspec.Field) *fault.Error {
	switch {
	case !r.Unmodified:
		return disagrees(f, r.Credential)
	case f.Role == providerspec.Keystone && r.Intercepted:
		return f.Refuse(fault.EndpointNotPaired,
			"is not the authURL of Credential %q, so that server gets only a placeholder, and the login fails; "+
				"%s until the field is corrected or removed", r.Credential.Name, stuck)
	case f.Role == providerspec.Keystone:
		return f.Refuse(fault.EndpointNotPaired,
			"is set, so the controller bypasses the agent and sends its placeholder there, where the login fails; "+
				"%s until the field is removed", stuck)
	case f.Role == providerspec.Directory:
		return f.Refuse(fault.EndpointNotPaired,
			"is not the id of an Entra tenant, so the server that it leads to gets only a placeholder; "+
				"%s until the field is corrected or removed", stuck)
	case f.Role == providerspec.ProjectID && r.Credential.Spec.GCP != nil: // The agent would not stop its calls.
		return disagrees(f, r.Credential)
	}
	return f.Refuse(fault.EndpointNotPaired,
		"is not paired with Credential %q, so the Machine cannot be created, and can no longer be deleted; "+
			"pair it, or delete the Machine first", r.Credential.Name)
}
