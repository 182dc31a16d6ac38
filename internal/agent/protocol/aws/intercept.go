package aws

import (
	"net/http"
	"slices"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/cloud/sigv4"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/wire"
)

// Intercept relays a request that is signed with a placeholder. It refuses one that has
// a placeholder's key id or session token in any other way, so that neither reaches AWS.
func (s *server) Intercept(r *http.Request, at protocol.Host) (protocol.Handler, bool) {
	inHeaders := slices.Concat(r.Header.Values("Authorization"), r.Header.Values(sigv4.TokenHeader))
	presigned := slices.ContainsFunc(sigv4.QueryCredentials(r.URL.Query()), isPlaceholder)
	if !presigned && !slices.ContainsFunc(inHeaders, isPlaceholder) {
		return protocol.Handler{}, false
	}
	serve := func(w http.ResponseWriter, r *http.Request) error {
		if presigned {
			return refusal.Malformed("%v", sigv4.ErrPresigned)
		}
		return s.relay(w, r, at)
	}
	return survivable(protocol.Handler{Serve: serve, WriteError: errorWriter(r, at)}), true
}

func isPlaceholder(text string) bool {
	_, found := placeholder.Find(text)
	return found || placeholder.IsSessionToken(text)
}

func (s *server) relay(w http.ResponseWriter, r *http.Request, at protocol.Host) error {
	signature, err := sigv4.Parse(r)
	if err != nil {
		return refusal.Malformed("%v, and a placeholder works with no other signature", err)
	}
	id, found := placeholder.Find(signature.KeyID)
	switch {
	case !found:
		return refusal.Malformed("the request has a part of a placeholder, and a key id that is not the placeholder's")
	case sigv4.SignsChunks(r.Header):
		return refusal.Malformed("%v", sigv4.ErrSignedChunks)
	}

	claimed := wire.Placeholder{ID: id}
	if sigv4.StatedHash(signature.Service, r.Header) == "" {
		body, whole := protocol.Peek(r, protocol.MaxBody) // The agent has set memory aside for this.
		if !whole {
			return refusal.Malformed("the body broke off, or is over the limit of %d KiB, "+
				"which only an upload to S3 may exceed", protocol.MaxBody>>10)
		}
		claimed.BodySHA256 = sigv4.Hash(body)
	}
	return s.Relay.ByPlaceholder(w, r, claimed, at.Destination(r))
}
