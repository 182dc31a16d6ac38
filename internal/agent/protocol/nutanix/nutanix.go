// Package nutanix answers for Nutanix's Prism. A client logs in with basic authentication, and gets its placeholder's
// secret back as a cookie. Every call is relayed, that one too.
package nutanix

import (
	"net/http"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/wire"
)

const loginPath = "/api/nutanix/v3/users/me"

// Definition is the protocol.
var Definition = protocol.Definition{
	Provider: "nutanix",
	New:      func(s protocol.Services) protocol.Protocol { return &server{Services: s} },
}

type server struct {
	protocol.InterceptOnly
	protocol.Services
}

// Intercept takes any call with a part of a placeholder where Prism reads a credential.
func (s *server) Intercept(r *http.Request, at protocol.Host) (protocol.Handler, bool) {
	id, found := protocol.FindPlaceholder(r.Header, "Authorization", "Cookie", "X-Ntnx-Api-Key")
	if !found {
		return protocol.Handler{}, false
	}
	session := sessionFor(r)
	return protocol.Handler{
		Serve: func(w http.ResponseWriter, r *http.Request) error {
			if session != nil {
				http.SetCookie(w, session)
			}
			return s.Relay.ByPlaceholder(w, r, wire.Placeholder{ID: id}, at.Destination(r))
		},
		WriteError: func(w http.ResponseWriter, refused refusal.Error) { writeError(w, refused, session != nil) },
	}, true
}

// sessionFor returns the cookie for a login whose user and password are of one placeholder, and otherwise nil.
// The cookie is only what the client has sent, so it needs no check: the broker verifies each call that has it.
func sessionFor(r *http.Request) *http.Cookie {
	user, password, _ := r.BasicAuth()
	usersID, found := placeholder.Find(user)
	passwordsID, _ := placeholder.Find(password)
	if r.URL.Path != loginPath || !found || usersID != passwordsID {
		return nil
	}
	return &http.Cookie{
		Name: placeholder.PrismCookie, Value: password,
		Path: "/", Secure: true, HttpOnly: true, SameSite: http.SameSiteStrictMode,
	}
}

// writeError writes Prism's form of an error. It never gives status 401, for which the client shows no message.
//
// machine-controller takes any failed login for terminal, and has the Machine's owner remove its finalizer. Its client
// goes by the state, and not by the status. So a refused login has no state, and the next call shows the cause.
func writeError(w http.ResponseWriter, refused refusal.Error, isLogin bool) {
	if refused.NeedsOperator() {
		refused.Status = http.StatusForbidden
	}
	body := map[string]any{
		"api_version": "3.1", "code": refused.Status,
		"message_list": []map[string]string{{"reason": refused.Reason, "message": refused.Message}},
	}
	if !isLogin {
		body["state"] = "ERROR"
	}
	protocol.WriteJSON(w, refused.Status, body)
}
