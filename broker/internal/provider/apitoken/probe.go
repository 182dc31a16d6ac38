package apitoken

import (
	"context"
	"net/http"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
)

var _ interface {
	provider.Prober
	provider.Authenticator
} = (*minter)(nil)

func (m *minter) ProbeURL() string { return m.doc.ProbeTarget().String() }

func (*minter) ProbeMethod() string { return http.MethodGet }

// Login is that of the probe. Basic authentication may be a person's account, which can be locked.
func (m *minter) Login(r root.Root) provider.Login {
	spec, target := m.doc.Spec.HTTP, m.doc.ProbeTarget()
	id := provider.NewLoginID("http", target.Endpoint.Origin(), spec.Auth, spec.Header, spec.Scheme,
		r.Get(m.token).Reveal(), r.Get(username).Reveal(), r.Get(password).Reveal())
	return provider.Login{ID: id, Password: spec.Auth == "basic", Scope: target.Path()}
}

func (m *minter) Probe(ctx context.Context, s *provider.Session) error {
	return provider.GetProbe{
		URL:            m.ProbeURL(),
		IfUnauthorized: "check the token and spec.http.auth",
		IfRedirected:   "set spec.http.probe to the final path",
		IfRefused:      "check spec.http.probe, and that the token may read it",
	}.Send(ctx, m.Transport(), s.Header)
}
