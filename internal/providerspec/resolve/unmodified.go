package resolve

import (
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providerspec"
)

// This file has where an unmodified controller behind the agent differs from one that calls the resolver.

const stuck = "the Machine can be neither created nor deleted"

func (r *resolver) forgetEnvRefs() {
	for _, f := range r.spec.Fields {
		if f.EnvRef != "" {
			r.Notes = append(r.Notes,
				f.Name()+" has an env-ref, which the controller does not know and takes for empty")
			r.spec.Set(f, "")
		}
	}
}

func (r *resolver) whyNot(f *providerspec.Field) *fault.Error {
	switch {
	case !r.Unmodified:
		return disagrees(f, r.Credential)
	case f.Role == providerspec.Keystone:
		return f.Refuse(fault.EndpointNotPaired,
			"is set, so the controller bypasses the agent and sends its placeholder there, where the login fails; "+
				"%s until the field is removed", stuck)
	}
	return f.Refuse(fault.EndpointNotPaired,
		"is not paired with Credential %q, so the Machine cannot be created, and can no longer be deleted; "+
			"pair it, or delete the Machine first", r.Credential.Name)
}
