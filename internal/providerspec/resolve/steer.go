package resolve

import (
	"cmp"
	"encoding/json"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/credbroker/credbroker/internal/cloud/awsname"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providerspec"
)

const nutanixPort = "9440"

func disagrees(f *providerspec.Field, doc *config.Credential) *fault.Error {
	if f.Role == providerspec.Subscription {
		return f.Refuse(fault.EndpointNotPaired, "is not the one that Credential %q names; have the operator set spec.azure.subscriptionID, or leave it empty", doc.Name)
	}
	if f.Role == providerspec.Region {
		return f.Refuse(fault.EndpointNotPaired, "is not paired with Credential %q; choose a region that is, or have the operator pair it", doc.Name)
	}
	return f.Refuse(fault.EndpointNotPaired, "steers the connection, and does not agree with Credential %q; leave it empty", doc.Name)
}

func isOff(f *providerspec.Field) bool {
	on, err := strconv.ParseBool(f.Text.Reveal())
	return f.Role == providerspec.Insecure && err == nil && !on
}

// steer checks each field that steers the connection, and writes the Credential's endpoint into the spec.
func (r *resolver) steer() *fault.Error {
	for _, f := range r.spec.Fields {
		if !f.Role.IsCredential() && !f.Text.Empty() && !r.agrees(f) {
			return r.whyNot(f)
		}
	}
	switch doc := r.Credential; {
	case doc.Spec.AWS != nil:
		return r.steerAWS()
	case doc.Spec.OpenStack != nil:
		return r.steerOpenStack()
	case r.field(providerspec.Server) != nil:
		return r.steerServer()
	}
	var paired bool
	// The agent asks for Google's token in the name of the first endpoint, whatever that is.
	if r.Endpoint, paired = r.api(r.Credential); !paired && r.Unmodified && r.Credential.Spec.GCP == nil {
		return r.spec.Fields[0].Refuse(fault.EndpointNotPaired, "is empty, so the controller calls %s, which Credential %q does not pair", r.spec.Provider.API, r.Credential.Name)
	}
	return nil
}

// agrees says no to every role that it does not know.
func (r *resolver) agrees(f *providerspec.Field) bool {
	text, spec := f.Text.Reveal(), r.Credential.Spec
	switch {
	case spec.AWS != nil && f.Role == providerspec.Region:
		url, err := endpoint.Parse(awsname.EC2(text))
		return err == nil && awsname.IsRegion(text) && slices.Contains(r.Credential.Endpoints, url)
	case spec.AWS != nil && f.Role == providerspec.RoleARN:
		return text == spec.AWS.RoleARN
	case spec.AWS != nil && f.Role == providerspec.ExternalID:
		return text == spec.AWS.ExternalID || r.Unmodified // The agent ignores it.
	case spec.Azure != nil && f.Role == providerspec.Subscription && spec.Azure.SubscriptionID != "":
		return strings.EqualFold(text, spec.Azure.SubscriptionID) || r.Unmodified // The agent never sees it.
	case spec.Azure != nil && f.Role == providerspec.Subscription:
		if !r.Unmodified {
			r.pending = append(r.pending, *f)
		}
		return true
	case spec.OpenStack != nil:
		return r.agreesWithOpenStack(f, spec.OpenStack)
	case f.Role == providerspec.Server, f.Role == providerspec.Port:
		_, ok := r.server(f)
		return ok
	}
	return isOff(f)
}

func (r *resolver) steerAWS() *fault.Error {
	// The session is the role's already, and could not assume it again.
	r.spec.Set(r.field(providerspec.RoleARN), "")
	r.spec.Set(r.field(providerspec.ExternalID), "")
	f := r.field(providerspec.Region)
	if r.Unmodified && f.Text.Empty() {
		return f.Refuse(fault.SpecRefused, "is empty, and the controller demands one")
	}
	for _, url := range r.Credential.Endpoints {
		region := awsname.ParseHost(url.Host()).Region
		if url.String() == awsname.EC2(region) && region == cmp.Or(f.Text.Reveal(), region) {
			r.Endpoint = url
			r.spec.Set(f, region)
			return nil
		}
	}
	return f.Refuse(fault.EndpointNotPaired, "is empty, and Credential %q pairs no https://ec2.REGION.amazonaws.com to take it from", r.Credential.Name)
}

func (r *resolver) agreesWithOpenStack(f *providerspec.Field, spec *config.OpenStack) bool {
	text := f.Text.Reveal()
	stated := map[providerspec.Role]string{providerspec.Domain: spec.DomainName, providerspec.ProjectName: spec.ProjectName, providerspec.ProjectID: spec.ProjectID}[f.Role]
	switch {
	case f.Role == providerspec.Keystone:
		return !r.Unmodified && (&config.OpenStack{AuthURL: text}).Keystone() == spec.Keystone()
	case f.Role != providerspec.Region && r.Unmodified: // The agent ignores a login's scope.
		return true
	case f.Role == providerspec.Region && spec.Regions != nil:
		return slices.Contains(spec.Regions, text)
	case stated != "":
		return text == stated
	}
	r.pending = append(r.pending, *f)
	return true
}

func (r *resolver) steerOpenStack() *fault.Error {
	keystone, f := r.Credential.Spec.OpenStack.Keystone(), r.field(providerspec.Keystone)
	if r.Endpoint = keystone; !slices.ContainsFunc(r.Credential.Endpoints, func(url endpoint.URL) bool { return url.Covers(keystone) }) {
		return f.Refuse(fault.EndpointNotPaired, "would be the authURL of Credential %q, where the controller reads regions, and its endpoints do not list that", r.Credential.Name)
	}
	r.spec.Set(f, keystone.String())
	return nil
}

// server returns the first endpoint that has the host and the port which the given fields name.
func (r *resolver) server(fields ...*providerspec.Field) (endpoint.URL, bool) {
	for _, url := range r.Credential.Endpoints {
		host, port := hostAndPort(url)
		if !slices.ContainsFunc(fields, func(f *providerspec.Field) bool {
			return !f.Text.Empty() && !strings.EqualFold(f.Text.Reveal(), map[providerspec.Role]string{providerspec.Server: host, providerspec.Port: port}[f.Role])
		}) {
			return url, true
		}
	}
	return endpoint.URL{}, false
}

func hostAndPort(url endpoint.URL) (host, port string) {
	_, authority, _ := strings.Cut(url.Origin(), "://")
	_, port, _ = net.SplitHostPort(authority)
	return url.Host(), cmp.Or(port, "443")
}

func (r *resolver) steerServer() *fault.Error {
	server, port := r.field(providerspec.Server), r.field(providerspec.Port)
	if r.Unmodified {
		r.Notes = append(r.Notes, "the agent sets only the password's variable, so give the controller the endpoint and any user name yourself")
	}
	if r.Unmodified && port.Text.Empty() {
		r.spec.Set(port, nutanixPort)
	}
	url, ok := r.server(server, port)
	if !ok {
		return r.whyNot(port)
	}
	host, number := hostAndPort(url)
	r.Endpoint = url
	r.spec.Set(server, host)
	r.spec.Set(port, number)
	r.spec.Set(r.field(providerspec.Insecure), "false")
	return nil
}

// Pending names the fields that the documents say nothing of. Confirm must check them before anything is released.
func (p Plan) Pending() (names []string) {
	for _, f := range p.pending {
		names = append(names, f.Name())
	}
	return names
}

// Confirm checks the pending fields against the session's description.
func (p Plan) Confirm(description []byte) *fault.Error {
	type named struct{ ID, Name string }
	var body struct {
		SubscriptionID string
		Token          struct {
			User    struct{ Domain named }
			Project struct{ ID, Name string }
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
	known := map[providerspec.Role][]string{
		providerspec.Domain: {body.Token.User.Domain.Name, body.Token.User.Domain.ID}, providerspec.ProjectName: {body.Token.Project.Name}, providerspec.ProjectID: {body.Token.Project.ID},
	}
	known[providerspec.Subscription] = []string{strings.ToLower(body.SubscriptionID), strings.ToUpper(body.SubscriptionID)}
	for _, service := range body.Token.Catalog {
		if service.Type == "identity" && len(body.Token.Catalog) > 1 { // One Keystone is often listed in every region.
			continue
		}
		for _, e := range service.Endpoints {
			known[providerspec.Region] = append(known[providerspec.Region], e.Region, e.RegionID)
		}
	}
	for _, f := range p.pending {
		if !slices.Contains(known[f.Role], f.Text.Reveal()) {
			return disagrees(&f, p.Credential)
		}
	}
	return nil
}
