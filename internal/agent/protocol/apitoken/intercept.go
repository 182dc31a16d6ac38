package apitoken

import (
	"net/http"
	"slices"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/wire"
)

var _ protocol.Interceptor = (*server)(nil)

// Intercept relays a request that has a placeholder in a header that carries tokens at this host.
// Authorization always counts, so that a client with the wrong header is refused, and its placeholder does not stray.
func (s *server) Intercept(r *http.Request, at protocol.Host) (protocol.Handler, bool) {
	id, found := protocol.FindPlaceholder(r.Header, slices.Concat(at.TokenHeaders, []string{"Authorization"})...)
	if !found {
		return protocol.Handler{}, false
	}
	serve := func(w http.ResponseWriter, r *http.Request) error {
		return s.Relay.ByPlaceholder(w, r, wire.Placeholder{ID: id}, at.Destination(r))
	}
	return protocol.Handler{Serve: serve, WriteError: errorWriter(at.Origin.Host())}, true
}
