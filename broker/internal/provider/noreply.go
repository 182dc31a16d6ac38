package provider

import (
	"context"
	"crypto/tls"
	"errors"
	"net"

	"github.com/credbroker/credbroker/internal/outbound"
	"github.com/credbroker/credbroker/internal/text/printable"
)

// NoReply has a provider's words for a call to its cloud that got no usable reply.
type NoReply struct {
	// IfUntrusted tells an operator what to do about a certificate that is refused.
	IfUntrusted string
	// IfSlow is for a call that ran out of time, and Otherwise for any other cause.
	IfSlow, Otherwise string
}

// Why says what went wrong. It leaves net/http's own text out, since that quotes a reply which it cannot parse.
func (n NoReply) Why(err error) string {
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return printable.Clip(untrusted.Error(), 300) + "; " + n.IfUntrusted
	}
	if errors.Is(err, outbound.ErrProxy) {
		return printable.Clip(err.Error(), 500) // It has nothing of a reply but the status.
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return printable.Clip(network.Error(), 300)
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return n.IfSlow
	}
	return n.Otherwise
}
