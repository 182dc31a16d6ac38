package vsphere

import (
	"encoding/json"
	"net/http"
	"strings"
	"sync"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/cloud/vimsoap"
	"github.com/credbroker/credbroker/internal/placeholder"
)

// These are where clients log in to the REST API, in its old form and its new one.
const (
	restSession = "/rest/com/vmware/cis/session"
	apiSession  = "/api/session"
)

// verify takes a password with its user, or a session with none.
func (s *server) verify(r *http.Request, at protocol.Host, user, proof string) error {
	id, found := placeholder.Find(proof)
	if !found {
		return errHalfPlaceholder
	}
	_, err := s.CheckLogin(r.Context(), id, at.Origin.String()+r.URL.EscapedPath(), user, proof)
	return err
}

// newSession returns a placeholder session, if the broker knows the user and the password.
func (s *server) newSession(r *http.Request, at protocol.Host, user, password string) (token string, _ error) {
	if user == "" || strings.Contains(password, ".") {
		return "", errHalfPlaceholder
	}
	return placeholder.NewLoginToken(password), s.verify(r, at, user, password)
}

// sessionCookie has the client forget its session if the token is empty.
func sessionCookie(name, token string) *http.Cookie {
	//nolint:gosec // It is not Secure, since an endpoint on loopback may be plain HTTP.
	cookie := &http.Cookie{Name: name, Value: token, Path: "/", HttpOnly: true}
	if token == "" {
		cookie.MaxAge = -1
	}
	return cookie
}

func (s *server) logInToSOAP(w http.ResponseWriter, r *http.Request, at protocol.Host, c *call) error {
	token, err := s.newSession(r, at, c.user, c.password)
	if err != nil {
		return err
	}
	_, login, _ := strings.Cut(token, ".")
	http.SetCookie(w, sessionCookie(vimsoap.Cookie, token))
	session := "<returnval>" + vimsoap.UserSession(login, c.user) + "</returnval>"
	writeSOAP(w, http.StatusOK, vimsoap.Response("Login", session))
	return nil
}

func (s *server) interceptREST(r *http.Request, at protocol.Host, token string) (protocol.Handler, bool) {
	isSession := (r.URL.Path == restSession || r.URL.Path == apiSession) && r.URL.RawQuery == ""
	user, password, _ := r.BasicAuth()
	var serve func(http.ResponseWriter, *http.Request) error
	switch {
	case isSession && r.Method == http.MethodPost && firstPlaceholder(user, password) != "":
		serve = func(w http.ResponseWriter, r *http.Request) error { return s.logInToREST(w, r, at, user, password) }
	case token == "":
		return protocol.Handler{}, false
	case isSession && r.Method == http.MethodDelete:
		serve = func(w http.ResponseWriter, r *http.Request) error { return s.logOutOfREST(w, r, at, token) }
	default:
		serve = func(w http.ResponseWriter, r *http.Request) error { return s.relay(w, r, at, token) }
	}
	return protocol.Handler{Serve: serve, WriteError: writeRESTError}, true
}

func (s *server) logInToREST(w http.ResponseWriter, r *http.Request, at protocol.Host, user, password string) error {
	token, err := s.newSession(r, at, user, password)
	if err != nil {
		return err
	}
	if r.URL.Path == apiSession {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusCreated)
		_ = json.NewEncoder(w).Encode(token) // Only the connection can fail.
		return nil
	}
	if r.Header.Get("Vmware-Use-Header-Authn") == "" {
		http.SetCookie(w, sessionCookie(strings.ToLower(vimsoap.RESTHeader), token))
	}
	protocol.WriteJSON(w, http.StatusOK, map[string]any{"value": token})
	return nil
}

func (s *server) logOutOfREST(w http.ResponseWriter, r *http.Request, at protocol.Host, token string) error {
	if err := s.verify(r, at, "", token); err != nil {
		return err
	}
	s.ended.add(token)
	if r.URL.Path == apiSession {
		w.WriteHeader(http.StatusNoContent)
	}
	return nil
}

// endedLogins has the latest sessions that were logged out, so that their clients find them ended.
// Forgetting one does no harm, since a session has the password in it.
type endedLogins struct {
	mu           sync.Mutex
	newer, older map[string]bool
}

const (
	endedAtOnce  = 512
	longestToken = 128
)

func (e *endedLogins) add(token string) {
	if !strings.Contains(token, ".") || len(token) > longestToken { // No login gave this one.
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.newer == nil || len(e.newer) == endedAtOnce {
		e.newer, e.older = map[string]bool{}, e.newer
	}
	e.newer[strings.Clone(token)] = true
}

func (e *endedLogins) has(token string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.newer[token] || e.older[token]
}

var (
	errLoggedOut       = refusal.New(http.StatusUnauthorized, "LOGGED_OUT", "this session has logged out; log in again")
	errHalfPlaceholder = refusal.Unauthorized("the login has only a part of a placeholder; " +
		"give a Machine both a user and a password of its own, or neither")
)

func writeSOAP(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", vimsoap.ContentType)
	w.WriteHeader(status)
	_, _ = w.Write(body) //nolint:gosec // It is no web page, and only the connection can fail.
}

// writeFault always gives the status 500, since govmomi shows a message with no other. Clients act on some kinds of
// fault, such as ManagedObjectNotFound, so a refusal has a kind only where it means what vCenter's does.
func writeFault(w http.ResponseWriter, refused refusal.Error) {
	kind := "RuntimeFault"
	switch refused.Reason {
	case errLoggedOut.Reason:
		kind = "NotAuthenticated"
	case errHalfPlaceholder.Reason:
		kind = "InvalidLogin"
	}
	writeSOAP(w, http.StatusInternalServerError, vimsoap.Fault(kind, refused.Message))
}

// writeRESTError gives the status 400, since govmomi shows a message with no other. It takes 401 for "log in again".
func writeRESTError(w http.ResponseWriter, refused refusal.Error) {
	status, kind := http.StatusBadRequest, "error"
	if refused.Reason == errLoggedOut.Reason {
		status, kind = http.StatusUnauthorized, "unauthenticated"
	}
	message := map[string]any{"id": "credbroker", "default_message": refused.Message, "args": []string{}}
	protocol.WriteJSON(w, status, map[string]any{
		"type": "com.vmware.vapi.std.errors." + kind, "value": map[string]any{"messages": []any{message}},
	})
}
