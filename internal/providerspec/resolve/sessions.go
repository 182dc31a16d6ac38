package resolve

import (
	"strings"

	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providerspec"
)

// checkIntercepted is for a provider whose logins only an intercepting agent answers.
func (r *resolver) checkIntercepted() *fault.Error {
	if !r.behindPreset() || r.Credential.Spec.HTTP != nil {
		return nil
	}
	return r.spec.Fields[0].Refuse(fault.NotAllowed,
		"is empty, and no preset serves Credential %q; use the agent with --intercept", r.Credential.Name)
}

type nutanix struct{ generic }

func (nutanix) steer(r *resolver) *fault.Error {
	if denial := r.checkIntercepted(); denial != nil {
		return denial
	}
	return r.steerServer()
}

// byURL is for a provider whose spec names its one server by a whole URL.
type byURL struct {
	generic
	// suffix is a path that the controller adds only if it is missing.
	suffix string
}

func (b byURL) agrees(r *resolver, f *providerspec.Field) bool {
	if f.Role != providerspec.Server {
		return isOff(f)
	}
	text := f.Text.Reveal()
	url, err := endpoint.Parse(strings.TrimSuffix(text, b.suffix))
	return err == nil && url == r.Credential.Endpoints[0] && strings.Contains(text, "://")
}

func (byURL) steer(r *resolver) *fault.Error {
	r.Endpoint = r.Credential.Endpoints[0]
	r.set(providerspec.Server, r.Endpoint.String())
	r.set(providerspec.Insecure, "false")
	return r.checkIntercepted()
}
