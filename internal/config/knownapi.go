package config

import (
	"cmp"
	"strings"

	"github.com/credbroker/credbroker/internal/cloud/knownapi"
)

// applyKnownAPI fills in the fields of spec.http that spec.http.api stands for.
func (c *Credential) applyKnownAPI(r *Report) {
	spec := c.Spec.HTTP
	if spec == nil || spec.API == "" {
		return
	}
	api := knownapi.Named(spec.API)
	if api == nil {
		r.Errorf(c.Origin, "spec.http.api", "must be one of %s; for any other API, set auth in its place",
			strings.Join(knownapi.Names(), ", "))
		return
	}
	if spec.Auth+spec.Header+spec.Scheme != "" {
		r.Errorf(c.Origin, "spec.http.api", "says how the token is sent; remove auth, header and scheme")
	}
	for _, url := range c.Endpoints {
		if url.Path() != "" && !strings.HasPrefix(url.Path()+"/", api.Base+"/") {
			r.Errorf(c.Origin, "spec.endpoints",
				"has a path that does not begin with %s, where the broker could not tell which calls to refuse; "+
					"write https://%s%[1]s", api.Base, api.Host)
		}
	}
	spec.Auth, spec.Header, spec.Scheme = api.Auth, api.Header, api.Scheme
	spec.Env = cmp.Or(spec.Env, api.Env)
	if spec.Probe != "" {
		return
	}
	spec.Probe = api.Probe
	if c.ProbeTarget().String() == "" { // The endpoints are narrower than the API.
		spec.Probe = ""
	}
}

// RootForm returns the name under which package rootform knows the Credential's root.
func (c *Credential) RootForm() string {
	spec := c.Spec.HTTP
	if spec == nil {
		return c.Provider()
	}
	if api := knownapi.Named(spec.API); api != nil && api.KeyPair {
		return "scaleway"
	}
	if spec.Auth == "basic" {
		return "http-basic"
	}
	return "http"
}
