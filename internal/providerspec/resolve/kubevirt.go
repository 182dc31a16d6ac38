package resolve

import (
	"encoding/base64"

	"github.com/credbroker/credbroker/internal/cloud/kubeconfig"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providerspec"
)

// kubeVirt has its server in the kubeconfig, so nothing in a spec steers the connection.
type kubeVirt struct{ generic }

func (kubeVirt) steer(r *resolver) *fault.Error {
	if r.behindPreset() {
		return r.spec.Fields[0].Refuse(fault.SpecRefused,
			"is empty, and no preset gives the controller a kubeconfig; use a placeholder and an intercepting agent")
	}
	r.Endpoint = r.Credential.Endpoints[0]
	return nil
}

// checkOwnBehindAgent refuses a kubeconfig that needs TLS with the server itself, where the agent answers instead.
func (kubeVirt) checkOwnBehindAgent(r *resolver, own *providerspec.Field) *fault.Error {
	text, _ := base64.StdEncoding.DecodeString(own.Text.Reveal()) // That has been checked.
	login, _ := kubeconfig.Read(text)                             // With an error, it names no server.
	server, _ := endpoint.Parse(login.Server)
	if !r.Intercepted || login.CA == "" && login.Certificate == "" {
		return nil
	}
	for _, doc := range r.serving() {
		if doc.Endpoints[0].Host() == server.Host() {
			return own.Refuse(fault.SpecRefused, "has a CA or a client certificate for the host of Credential %q, "+
				"where the agent answers; use a token and no CA, or another name of that server", doc.Name)
		}
	}
	return nil
}
