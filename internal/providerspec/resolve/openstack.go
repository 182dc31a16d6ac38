package resolve

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providerspec"
)

type openStack struct{ generic }

func (openStack) relayedByPresets() bool { return true }

func (openStack) agrees(r *resolver, f *providerspec.Field) bool {
	text, spec := f.Text.Reveal(), r.Credential.Spec.OpenStack
	stated := map[providerspec.Role]string{
		providerspec.Domain:      spec.DomainName,
		providerspec.ProjectName: spec.ProjectName,
		providerspec.ProjectID:   spec.ProjectID,
	}
	if r.Intercepted { // The placeholder's user is in any domain, but its project is not.
		stated[providerspec.Domain] = spec.ProjectDomainName
		if spec.ProjectName+spec.ProjectID != "" { // Or else the root may give its project a domain.
			stated[providerspec.Domain] = cmp.Or(spec.ProjectDomainName, spec.DomainName)
		}
	}
	switch {
	case f.Role == providerspec.Keystone:
		return !r.behindPreset() && (&config.OpenStack{AuthURL: text}).Keystone() == spec.Keystone()
	case f.Role != providerspec.Region && r.behindPreset(): // A preset ignores a login's scope.
		return true
	case f.Role == providerspec.Domain && r.Intercepted && hasProjectID(r): // The scope then has no domain.
		return true
	case f.Role == providerspec.Region && spec.Regions != nil:
		return slices.Contains(spec.Regions, text)
	case stated[f.Role] != "":
		return text == stated[f.Role]
	}
	r.pending = append(r.pending, *f)
	return true
}

func (openStack) steer(r *resolver) *fault.Error {
	keystone, f := r.Credential.Spec.OpenStack.Keystone(), r.field(providerspec.Keystone)
	if !slices.ContainsFunc(r.Credential.Endpoints, func(url endpoint.URL) bool { return url.Covers(keystone) }) {
		return f.Refuse(fault.EndpointNotPaired,
			"would be the authURL of Credential %q, where the controller reads regions, and its endpoints "+
				"do not list that",
			r.Credential.Name)
	}
	r.Endpoint = keystone
	r.spec.Set(f, keystone.String())
	return nil
}

func (openStack) described(description []byte) map[providerspec.Role][]string {
	type named struct{ ID, Name string }
	var body struct {
		Token struct {
			User    struct{ Domain named }
			Project named
			Catalog []struct {
				Type      string
				Endpoints []struct {
					Region   string
					RegionID string `json:"region_id"`
				}
			}
		}
	}
	_ = json.Unmarshal(description, &body) // What cannot be read confirms nothing.
	token := body.Token
	known := map[providerspec.Role][]string{
		providerspec.Domain:      {token.User.Domain.Name, token.User.Domain.ID},
		providerspec.ProjectName: {token.Project.Name},
		providerspec.ProjectID:   {token.Project.ID},
	}
	for _, service := range token.Catalog {
		if service.Type == "identity" && len(token.Catalog) > 1 { // One Keystone is often listed in every region.
			continue
		}
		for _, e := range service.Endpoints {
			known[providerspec.Region] = append(known[providerspec.Region], e.Region, e.RegionID)
		}
	}
	return known
}

// forgetUnused drops the secret of an application credential that has no id, unless the placeholder may supply one.
func (openStack) forgetUnused(r *resolver) {
	hasOwnUser := !r.named("username").Text.Empty()
	if r.named("applicationCredentialID").Text.Empty() && (hasOwnUser || r.behindPreset()) {
		r.spec.Set(r.named("applicationCredentialSecret"), "")
	}
}

func hasProjectID(r *resolver) bool {
	isGiven := func(f *providerspec.Field) bool { return f.Role == providerspec.ProjectID && !f.Text.Empty() }
	return r.find(isGiven) != nil
}

func (openStack) checkOwnBehindAgent(r *resolver, _ *providerspec.Field) *fault.Error {
	isPassword := r.named("applicationCredentialID").Text.Empty()
	if r.Intercepted { // The Keystone, the project and the domain that the login inherits are the real ones.
		if isPassword {
			r.note("if the platform's Secret has an application credential, " +
				"the controller uses that and not this password")
		}
		return nil
	}
	if keystone := r.field(providerspec.Keystone); keystone.Text.Empty() && len(r.serving()) != 1 {
		return keystone.Refuse(fault.SpecRefused,
			"is empty, and the agent has no Keystone, or several, to send the tenant's own login to; %s", stuck)
	}
	// The preset's OS_PROJECT_NAME comes before a tenantName.
	if name := r.named("projectName"); isPassword && name.Text.Empty() && !hasProjectID(r) {
		return name.Refuse(fault.SpecRefused,
			"is empty, so the tenant's own login would ask for the agent's placeholder project, "+
				"whatever tenantName says; %s", stuck)
	}
	return nil
}
