package resolve

import (
	"encoding/base64"

	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providerspec"
)

// checkTenantsOwn checks a spec in which own is a part of the tenant's credential.
func (r *resolver) checkTenantsOwn(own *providerspec.Field) *fault.Error {
	if platforms := r.find(func(f *providerspec.Field) bool { return f.EnvRef != "" }); platforms != nil {
		return own.Refuse(fault.SpecRefused,
			"is the tenant's, and %s is the platform's; a credential must be wholly one or the other", platforms.Path)
	}
	whole := false
	for _, f := range r.spec.Fields {
		if f.Set == 0 || f.Text.Empty() {
			continue
		}
		gap := r.find(func(other *providerspec.Field) bool {
			return other.Set == f.Set && other.Text.Empty() && r.isCredential(other)
		})
		if gap != nil && r.spec.IsOverridden(f) {
			r.spec.Set(f, "")
			continue
		}
		if gap != nil {
			return gap.Refuse(fault.SpecRefused,
				"is empty though %s is set, and the controller would fill it from its environment; "+
					"set both, or neither", f.Path)
		}
		whole = true
		if f.Role == providerspec.Kubeconfig {
			if denial := r.checkOwnKubeconfig(f); denial != nil {
				return denial
			}
		}
	}
	if !whole {
		return own.Refuse(fault.SpecRefused,
			"is no whole credential, and the controller would add the rest from its environment; "+
				"give a whole one, or none")
	}
	if r.Unmodified {
		return r.cloud.checkOwnBehindAgent(r, own)
	}
	return nil
}

func (r *resolver) checkOwnKubeconfig(f *providerspec.Field) *fault.Error {
	if problem := checkKubeconfig(f.Text); problem != "" {
		return f.Refuse(fault.SpecRefused, "%s", problem)
	}
	if _, err := base64.StdEncoding.DecodeString(f.Text.Reveal()); err != nil && r.Unmodified {
		return f.Refuse(fault.SpecRefused, "is not in base64, which the controller demands of a value; encode it")
	}
	return nil
}
