package resolve

import (
	"encoding/json"
	"slices"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providerspec"
)

type openStack struct{ generic }

// applicationCredentialSet is the Set of the keys of an application credential, which has its own project.
const applicationCredentialSet = 2

func (openStack) relayedByPresets() bool { return true }

func (openStack) agrees(r *resolver, f *providerspec.Field) bool {
	text, spec := f.Text.Reveal(), r.Credential.Spec.OpenStack
	stated := map[providerspec.Role]string{
		providerspec.Domain:      spec.DomainName,
		providerspec.ProjectName: spec.ProjectName,
		providerspec.ProjectID:   spec.ProjectID,
	}
	switch {
	case f.Role == providerspec.Keystone:
		return !r.Unmodified && (&config.OpenStack{AuthURL: text}).Keystone() == spec.Keystone()
	case f.Role != providerspec.Region && r.Unmodified: // The agent ignores a login's scope.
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

func (openStack) checkOwnBehindAgent(r *resolver, _ *providerspec.Field) *fault.Error {
	if keystone := r.field(providerspec.Keystone); keystone.Text.Empty() {
		serving := slices.DeleteFunc(r.listed(), func(doc *config.Credential) bool { return !r.serves(doc) })
		if len(serving) != 1 {
			return keystone.Refuse(fault.SpecRefused,
				"is empty, and the agent has no Keystone, or several, to send the tenant's own login to; %s", stuck)
		}
	}
	givesProject := func(f *providerspec.Field) bool {
		isProject := f.Role == providerspec.ProjectName || f.Role == providerspec.ProjectID
		return (isProject || f.Set == applicationCredentialSet) && !f.Text.Empty()
	}
	if r.find(givesProject) == nil {
		return r.field(providerspec.ProjectName).Refuse(fault.SpecRefused,
			"is empty, so the tenant's own login would ask for the agent's placeholder project; %s", stuck)
	}
	return nil
}
