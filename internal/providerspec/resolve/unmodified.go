package resolve

import (
	"slices"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providerspec"
)

// This file has where an unmodified controller behind the agent differs from one that calls the resolver.

const stuck = "the Machine can be neither created nor deleted"

func (r *resolver) forgetEnvRefs() {
	for _, f := range r.spec.Fields {
		if f.EnvRef != "" {
			r.Notes = append(r.Notes, f.Name()+" has an env-ref, which the controller does not know and takes for empty")
			r.spec.Set(f, "")
		}
	}
}

func (r *resolver) ownBehindAgent(own *providerspec.Field) *fault.Error {
	switch r.spec.Provider.Kind {
	case "aws":
		return own.Refuse(fault.SpecRefused, "is the tenant's own, and the agent refuses to assume a role for those keys (FOREIGN_KEYS); %s", stuck)
	case "openstack":
		if keystone := r.field(providerspec.Keystone); keystone.Text.Empty() &&
			len(slices.DeleteFunc(r.listed(), func(doc *config.Credential) bool { return !r.serves(doc) })) != 1 {
			return keystone.Refuse(fault.SpecRefused, "is empty, and the agent has no Keystone, or several, to send the tenant's own login to; %s", stuck)
		}
		hasProject := r.find(func(f *providerspec.Field) bool {
			return (f.Role == providerspec.ProjectName || f.Role == providerspec.ProjectID || f.Set == 2) && !f.Text.Empty()
		}) != nil
		if !hasProject {
			return r.field(providerspec.ProjectName).Refuse(fault.SpecRefused, "is empty, so the tenant's own login would ask for the agent's placeholder project; %s", stuck)
		}
	}
	return nil
}

func (r *resolver) whyNot(f *providerspec.Field) *fault.Error {
	switch {
	case !r.Unmodified:
		return disagrees(f, r.Credential)
	case f.Role == providerspec.Keystone:
		return f.Refuse(fault.EndpointNotPaired, "is set, so the controller bypasses the agent and sends its placeholder there, where the login fails; %s until the field is removed", stuck)
	}
	return f.Refuse(fault.EndpointNotPaired, "is not paired with Credential %q, so the Machine cannot be created, and can no longer be deleted; pair it, or delete the Machine first", r.Credential.Name)
}
