package apitoken

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/outbound"
	"github.com/credbroker/credbroker/internal/text/printable"
)

var (
	probeUnavailable = fault.New(fault.UpstreamUnavailable,
		"the API is unreachable, failing or throttling").Retry(time.Second)
	probeRefused = fault.New(fault.UpstreamRefused, "the API refused the probe")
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
		r.Get(token).Reveal(), r.Get(username).Reveal(), r.Get(password).Reveal())
	return provider.Login{ID: id, Password: spec.Auth == "basic", Scope: target.Path()}
}

// Probe takes only the status from the reply, since any text could quote the token.
func (m *minter) Probe(ctx context.Context, s *provider.Session) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, m.ProbeURL(), http.NoBody)
	if err != nil {
		return err
	}
	req.Header.Set("User-Agent", "credbroker")
	req.Header.Set(s.Header.Name, s.Header.Value.Reveal())
	reply, err := m.Transport().RoundTrip(req) // A transport follows no redirect.
	if err != nil {
		return probeUnavailable.Because("GET %s failed: %s", req.URL, whyNoReply(err))
	}
	defer reply.Body.Close()

	const answered = "GET %s was answered with HTTP %d"
	switch status := reply.StatusCode; {
	case status/100 == 2:
		return nil
	case outbound.Transient(status):
		return probeUnavailable.Because(answered, req.URL, status)
	case status == http.StatusUnauthorized:
		return provider.LoginRefused(probeRefused.Because(answered+"; check the token and spec.http.auth", req.URL,
			status))
	case status/100 == 3:
		return probeRefused.Because(answered+"; no redirect is followed, so set spec.http.probe to the final path",
			req.URL, status)
	default:
		return probeRefused.Because(answered+"; check spec.http.probe, and that the token may read it", req.URL, status)
	}
}

// whyNoReply leaves net/http's own text out, since that quotes a reply which it cannot parse.
func whyNoReply(err error) string {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "the API's certificate is not trusted, or is not for that host; check spec.caBundle"
	}
	if errors.Is(err, outbound.ErrProxy) {
		return err.Error()
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return printable.Clip(network.Error(), 300)
	}
	return "the reply did not come in time, broke off, or is not HTTP"
}
