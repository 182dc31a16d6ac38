package provider

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"time"

	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/outbound"
)

var (
	probeUnavailable = fault.New(fault.UpstreamUnavailable,
		"the API is unreachable, failing or throttling").Retry(time.Second)
	probeRefused = fault.New(fault.UpstreamRefused, "the API refused the probe")
)

// A GetProbe is a harmless GET that needs the root.
type GetProbe struct {
	URL string
	// These tell an operator what to do after a 401, a redirect and any other refusal.
	IfUnauthorized, IfRedirected, IfRefused string
}

// Send takes only the status from the reply, since any text could quote the root. The header may be nil.
func (p GetProbe) Send(ctx context.Context, transport http.RoundTripper, header *Header) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, p.URL, http.NoBody)
	if err != nil {
		return err
	}
	req.Header.Set("User-Agent", "credbroker")
	if header != nil {
		req.Header.Set(header.Name, header.Value.Reveal())
	}
	reply, err := transport.RoundTrip(req) // A transport follows no redirect.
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
		return LoginRefused(probeRefused.Because(answered+"; %s", req.URL, status, p.IfUnauthorized))
	case status/100 == 3:
		return probeRefused.Because(answered+"; no redirect is followed, so %s", req.URL, status, p.IfRedirected)
	default:
		return probeRefused.Because(answered+"; %s", req.URL, status, p.IfRefused)
	}
}

func whyNoReply(err error) string {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "the API's certificate is not trusted, or is not for that host; check spec.caBundle"
	}
	const other = "the reply did not come in time, broke off, or is not HTTP"
	return NoReply{IfSlow: other, Otherwise: other}.Why(err)
}
