package resolve

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/cloud/googlename"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providerspec"
)

type gcp struct{ generic }

// statedProject is empty if only the root names the project.
func statedProject(r *resolver) string {
	spec := r.Credential.Spec.GCP
	return cmp.Or(spec.ProjectID, googlename.ProjectOf(spec.Impersonate))
}

// projectURL is where the controller makes its calls. It is zero, and so matches nothing, if project is no plain name.
func projectURL(r *resolver, project string) endpoint.URL {
	if strings.Contains(project, "/") {
		return endpoint.URL{}
	}
	url, _ := endpoint.Parse(r.spec.Provider.API + "/projects/" + project)
	return url
}

// agrees takes the Credential's project, and one that the operator has paired by its own URL.
func (gcp) agrees(r *resolver, f *providerspec.Field) bool {
	project, stated := f.Text.Reveal(), statedProject(r)
	switch {
	case slices.Contains(r.Credential.Endpoints, projectURL(r, project)):
		return true
	case stated != "":
		return project == stated
	}
	r.pending = append(r.pending, *f)
	return true
}

// steer needs a paired API only for interception. A preset asks for Google's token in the name of the first
// endpoint, whatever that is.
func (g gcp) steer(r *resolver) *fault.Error {
	if !r.Intercepted {
		r.Endpoint, _ = r.api(r.Credential)
		return nil
	}
	if denial := g.generic.steer(r); denial != nil {
		return denial
	}
	f := r.field(providerspec.ProjectID)
	project := cmp.Or(f.Text.Reveal(), statedProject(r))
	if project == "" {
		return nil
	}
	url := projectURL(r, project)
	i := slices.IndexFunc(r.Credential.Endpoints, func(paired endpoint.URL) bool { return paired.Covers(url) })
	if i < 0 {
		return f.Refuse(fault.EndpointNotPaired,
			"leads to a project that no endpoint of Credential %q covers; %s until one does", r.Credential.Name, stuck)
	}
	r.Endpoint = r.Credential.Endpoints[i]
	return nil
}

func (gcp) described(description []byte) map[providerspec.Role][]string {
	var body struct{ ProjectID string }
	_ = json.Unmarshal(description, &body) // What cannot be read confirms nothing.
	return map[providerspec.Role][]string{providerspec.ProjectID: {body.ProjectID}}
}
