package apitoken

import (
	"encoding/base64"
	"net/http"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/wire"
)

var _ protocol.Interceptor = (*server)(nil)

// Intercept relays a request that has a placeholder in a header that carries tokens at this host.
// Authorization always counts, so that a client with the wrong header is refused, and its placeholder does not stray.
func (s *server) Intercept(r *http.Request, at protocol.Host) (protocol.Handler, bool) {
	id, found := findPlaceholder(r.Header, slices.Concat(at.TokenHeaders, []string{"Authorization"}))
	if !found {
		return protocol.Handler{}, false
	}
	serve := func(w http.ResponseWriter, r *http.Request) error {
		return s.Relay.ByPlaceholder(w, r, wire.Placeholder{ID: id}, at.Destination(r))
	}
	return protocol.Handler{Serve: serve, WriteError: errorWriter(at.Origin.Host())}, true
}

// findPlaceholder returns the id of the first placeholder, or part of one, in the named headers.
func findPlaceholder(header http.Header, names []string) (id string, found bool) {
	for _, name := range names {
		for _, value := range header.Values(name) {
			if id, found := placeholder.Find(value + " " + decodeBasic(value)); found {
				return id, true
			}
		}
	}
	return "", false
}

// decodeBasic returns as much of a value of basic authentication as can be decoded.
func decodeBasic(value string) string {
	scheme, encoded, _ := strings.Cut(value, " ")
	if !strings.EqualFold(scheme, "Basic") {
		return ""
	}
	decoded, _ := base64.RawStdEncoding.DecodeString(strings.Trim(encoded, " =")) // An error leaves the good start.
	return string(decoded)
}
