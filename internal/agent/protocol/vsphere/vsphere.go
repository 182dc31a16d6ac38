// Package vsphere answers at a vCenter's real host name. It answers the logins of both APIs with placeholder sessions,
// and relays the calls that have one.
package vsphere

import (
	"bytes"
	"io"
	"net/http"
	"strings"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/cloud/vimsoap"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/wire"
)

// Definition describes this protocol to the agent.
var Definition = protocol.Definition{
	Provider: "vsphere",
	New:      func(services protocol.Services) protocol.Protocol { return &server{Services: services} },
}

type server struct {
	protocol.InterceptOnly
	protocol.Services
	ended    endedLogins
	journals journals
}

var _ protocol.Interceptor = (*server)(nil)

// Intercept takes a login with a placeholder, and any call with a placeholder session.
func (s *server) Intercept(r *http.Request, at protocol.Host) (protocol.Handler, bool) {
	path := r.URL.Path
	tokens := vimsoap.Tokens(r.Header, path)
	token := firstPlaceholder(tokens...)
	switch {
	case vimsoap.IsREST(path):
		return s.interceptREST(r, at, token)
	case r.Method == http.MethodPost && !vimsoap.IsFile(path):
		return s.interceptSOAP(r, at, token, len(tokens) > 0)
	}
	serve := func(w http.ResponseWriter, r *http.Request) error { return s.relay(w, r, at, token) }
	return protocol.Handler{Serve: serve, WriteError: protocol.WriteError}, token != ""
}

// firstPlaceholder returns the first text that has a part of a placeholder, or "".
func firstPlaceholder(texts ...string) string {
	for _, text := range texts {
		if _, found := placeholder.Find(text); found {
			return text
		}
	}
	return ""
}

func (s *server) interceptSOAP(
	r *http.Request, at protocol.Host, token string, hasCookie bool,
) (protocol.Handler, bool) {
	body, whole := protocol.Peek(r, protocol.MaxBody)
	if token == "" && firstPlaceholder(string(body)) == "" {
		return protocol.Handler{}, false
	}
	c := &call{body: body}
	parsed, parseErr := vimsoap.Parse(body, c.visit)
	c.Call = parsed
	if token == "" { // The policy service and some others take the session in the body.
		token = firstPlaceholder(c.Cookie.Text)
	}

	var serve func(http.ResponseWriter, *http.Request) error
	switch {
	case whole && c.Is("Login") && firstPlaceholder(c.user, c.password) != "":
		serve = func(w http.ResponseWriter, r *http.Request) error { return s.logInToSOAP(w, r, at, c) }
	case token == "" && (hasCookie || parseErr == nil):
		return protocol.Handler{}, false // A tenant's own session may write a placeholder into a VM's user data.
	case !whole:
		serve = failWith(refusal.Malformed("the call broke off, or is over the limit of %d KiB for all but uploads",
			protocol.MaxBody>>10))
	case token == "":
		serve = failWith(refusal.Malformed("the call has a placeholder, and its body %v", parseErr))
	default: // If the body cannot be read, the broker says so, and records it.
		serve = func(w http.ResponseWriter, r *http.Request) error { return s.serveSOAP(w, r, at, token, c) }
	}
	return protocol.Handler{Serve: serve, WriteError: writeFault}, true
}

func failWith(err error) func(http.ResponseWriter, *http.Request) error {
	return func(http.ResponseWriter, *http.Request) error { return err }
}

// A call is a SOAP request.
type call struct {
	vimsoap.Call
	body []byte
	// user and password are those of a login.
	user, password string
	// added and removed are the objects that a call puts in a ListView, and takes out.
	added, removed []member
}

func (c *call) visit(parsed *vimsoap.Call, e vimsoap.Element) {
	switch {
	case e.Parent != "":
	case e.Name == "userName":
		c.user = e.Text
	case e.Name == "password":
		c.password = e.Text
	case parsed.Is("CreateListView"), parsed.Is("ModifyListView") && e.Name == "add":
		c.added = append(c.added, member{e.Type, e.Text})
	case parsed.Is("ModifyListView"):
		c.removed = append(c.removed, member{e.Type, e.Text})
	}
}

func (s *server) serveSOAP(w http.ResponseWriter, r *http.Request, at protocol.Host, token string, c *call) error {
	if firstPlaceholder(vimsoap.Tokens(r.Header, r.URL.Path)...) == "" {
		r.Header.Set("Cookie", vimsoap.Cookie+"="+strings.Trim(token, "\" \t\r\n"))
	}
	r.Header.Del(vimsoap.StateHeader)
	r.Header.Del(vimsoap.ObjectHeader)
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(c.body)), int64(len(c.body))
	switch {
	case s.ended.has(token):
		return errLoggedOut
	case c.Is("Logout"):
		s.ended.add(token)
		s.journals.remove(token)
		http.SetCookie(w, sessionCookie(vimsoap.Cookie, ""))
		return s.send(w, r, at, token, nil) // The broker destroys what the login has left, and logs nothing out.
	case c.Use() != 0:
		return s.relayWithObjects(w, r, at, token, c)
	}
	return s.send(w, r, at, token, nil)
}

// relay is for a request that is not SOAP.
func (s *server) relay(w http.ResponseWriter, r *http.Request, at protocol.Host, token string) error {
	if s.ended.has(token) {
		return errLoggedOut
	}
	return s.send(w, r, at, token, nil)
}

// send keeps to one replica, since each has its own session. The function onReply may be nil.
func (s *server) send(
	w http.ResponseWriter, r *http.Request, at protocol.Host, token string, onReply func(*http.Response) error,
) error {
	id, _ := placeholder.Find(token)
	to := at.Destination(r)
	to.Long, to.Pinned, to.OnReply = true, true, onReply
	return s.Relay.ByPlaceholder(w, r, wire.Placeholder{ID: id}, to)
}
