package azure

import (
	"net/http"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/protocol/oauth"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/wire"
)

var _ protocol.Interceptor = (*server)(nil)

// tokenHeaders are where a call has its token, and those of further Entra tenants.
var tokenHeaders = []string{"Authorization", "X-Ms-Authorization-Auxiliary"}

// Intercept takes a login with any part of a placeholder, and a call with a placeholder for its token.
func (s *server) Intercept(r *http.Request, at protocol.Host) (protocol.Handler, bool) {
	if len(at.LoginURLs) > 0 {
		if login := readLogin(r); login.hasPlaceholder() {
			serve := func(w http.ResponseWriter, r *http.Request) error { return s.answerLogin(w, r, at, login) }
			return protocol.Handler{Serve: serve, WriteError: oauth.WriteError}, true
		}
	}
	id, found := findToken(r.Header)
	if !found {
		return protocol.Handler{}, false
	}
	return protocol.Handler{
		Serve: func(w http.ResponseWriter, r *http.Request) error {
			return s.Relay.ByPlaceholder(w, r, wire.Placeholder{ID: id}, at.Destination(r))
		},
		WriteError: func(w http.ResponseWriter, refused refusal.Error) { writeCallError(w, r, refused) },
	}, true
}

// findToken returns the id of a placeholder among a call's tokens. The broker refuses one that is not the only token.
func findToken(header http.Header) (id string, found bool) {
	var tokens []string
	for _, name := range tokenHeaders {
		tokens = slices.Concat(tokens, header.Values(name))
	}
	return placeholder.Find(strings.Join(tokens, " "))
}
