package resolve

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providerspec"
)

func disagrees(f *providerspec.Field, doc *config.Credential) *fault.Error {
	if f.Role == providerspec.Subscription {
		return f.Refuse(fault.EndpointNotPaired,
			"is not the one that Credential %q names; "+
				"have the operator set spec.azure.subscriptionID, or leave it empty", doc.Name)
	}
	if f.Role == providerspec.ProjectID || f.Role == providerspec.ProjectName {
		return f.Refuse(fault.EndpointNotPaired,
			"is not the project of Credential %q; leave it empty, or have the operator add a Credential for it",
			doc.Name)
	}
	if f.Role == providerspec.Region {
		return f.Refuse(fault.EndpointNotPaired,
			"is not paired with Credential %q; choose a region that is, or have the operator pair it", doc.Name)
	}
	return f.Refuse(fault.EndpointNotPaired,
		"steers the connection, and does not agree with Credential %q; leave it empty", doc.Name)
}

func isOff(f *providerspec.Field) bool {
	on, err := strconv.ParseBool(f.Text.Reveal())
	return f.Role == providerspec.Insecure && err == nil && !on
}

// steer checks each field that steers the connection, and writes the Credential's endpoint into the spec.
func (r *resolver) steer() *fault.Error {
	for _, f := range r.spec.Fields {
		if !r.isCredential(f) && !f.Text.Empty() && !r.cloud.agrees(r, f) {
			return r.whyNot(f)
		}
	}
	return r.cloud.steer(r)
}

// server returns the first endpoint that has the host and the port which the given fields name. A field may be nil.
func (r *resolver) server(fields ...*providerspec.Field) (endpoint.URL, bool) {
	for _, url := range r.Credential.Endpoints {
		host, port := hostAndPort(url)
		differs := func(f *providerspec.Field) bool {
			switch {
			case f == nil || f.Text.Empty():
				return false
			case f.Role == providerspec.Port:
				return f.Text.Reveal() != port
			}
			return !strings.EqualFold(f.Text.Reveal(), host)
		}
		if !slices.ContainsFunc(fields, differs) {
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

// steerServer is for a provider whose spec names a server. It need not have a field for the port.
func (r *resolver) steerServer() *fault.Error {
	server, port := r.field(providerspec.Server), r.field(providerspec.Port)
	if r.behindPreset() {
		r.note("the agent sets only the password's variable, so give the controller the endpoint and any " +
			"user name yourself")
	}
	if r.Unmodified && port != nil && port.Text.Empty() {
		r.spec.Set(port, r.spec.Provider.DefaultPort)
	}
	url, ok := r.server(server, port)
	if !ok {
		return r.whyNot(cmp.Or(port, server))
	}
	host, number := hostAndPort(url)
	r.Endpoint = url
	r.set(providerspec.Server, host)
	r.set(providerspec.Port, number)
	r.set(providerspec.Insecure, "false")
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
	if len(p.pending) == 0 {
		return nil
	}
	known := cloudOf(p.Credential.Provider()).described(description)
	for _, f := range p.pending {
		if !slices.Contains(known[f.Role], f.Text.Reveal()) {
			return disagrees(&f, p.Credential)
		}
	}
	return nil
}
