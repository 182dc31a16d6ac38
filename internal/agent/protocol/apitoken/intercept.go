package apitoken

import (
	"net/http"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/wire"
)

// Intercept relays a request that has a placeholder in a header that carries tokens at this host.
func (s *server) Intercept(r *http.Request, at protocol.Host) (protocol.Handler, bool) {
	for _, header := range at.TokenHeaders {
		id, found := placeholder.Find(r.Header.Get(header))
		if !found {
			continue
		}
		serve := func(w http.ResponseWriter, r *http.Request) error {
			return s.Relay.ByPlaceholder(w, r, wire.Placeholder{ID: id}, at.Destination(r))
		}
		return protocol.Handler{Serve: serve, WriteError: protocol.WriteError}, true
	}
	return protocol.Handler{}, false
}
