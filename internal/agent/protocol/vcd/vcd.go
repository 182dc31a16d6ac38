// Package vcd answers for VMware Cloud Director. A client logs in with a password or an API token, and gets its
// placeholder's secret back as the bearer token.
//
// A login is relayed like any call, and the broker answers it. So it fails during a suspension, or with no root.
// It must, since go-vcloud-director reports any failure of its next call as an organization that does not exist.
package vcd

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/wire"
)

const sessionsPath = "/cloudapi/1.0.0/sessions"

// Definition is the protocol.
var Definition = protocol.Definition{
	Provider: "vcd",
	New:      func(s protocol.Services) protocol.Protocol { return &server{Services: s} },
}

type server struct {
	protocol.InterceptOnly
	protocol.Services
}

// Intercept takes a form for OAuth that has a placeholder, and any call with a part of one as its credential.
func (s *server) Intercept(r *http.Request, at protocol.Host) (protocol.Handler, bool) {
	if r.Method == http.MethodPost && strings.HasPrefix(r.URL.Path, "/oauth/") {
		body, whole := protocol.Peek(r, protocol.MaxBody)
		form, _ := url.ParseQuery(string(body) + "&" + r.URL.RawQuery) // An error leaves the good parts.
		id, found := placeholder.Find(string(body) + " " + form.Encode())
		if found || !whole { // The rest might have a placeholder.
			serve := func(w http.ResponseWriter, r *http.Request) error {
				if !whole {
					return refusal.Malformed("the login broke off, or is over the limit of %d KiB", protocol.MaxBody>>10)
				}
				return s.logInWithToken(w, r, at, id, form)
			}
			return protocol.Handler{Serve: serve, WriteError: writeJSONError}, true
		}
	}
	id, found := protocol.FindPlaceholder(r.Header, "Authorization", placeholder.DirectorHeader, "X-Vcloud-Authorization")
	if !found {
		return protocol.Handler{}, false
	}
	_, password, isBasic := r.BasicAuth()
	isLogin := isBasic && r.Method == http.MethodPost && strings.HasPrefix(r.URL.Path, sessionsPath)
	to := at.Destination(r)
	if isLogin {
		to.OnReply = func(reply *http.Response) error {
			reply.Header.Set(placeholder.DirectorHeader, password)
			return nil
		}
	}
	serve := func(w http.ResponseWriter, r *http.Request) error {
		return s.Relay.ByPlaceholder(w, r, wire.Placeholder{ID: id}, to)
	}
	return protocol.Handler{Serve: serve, WriteError: errorWriter(r, isLogin)}, true
}

// logInWithToken relays the login with its token in a header, where the broker verifies a placeholder.
func (s *server) logInWithToken(
	w http.ResponseWriter, r *http.Request, at protocol.Host, id string, form url.Values,
) error {
	if form.Get("grant_type") != "refresh_token" || len(form["refresh_token"]) != 1 {
		return refusal.NotAllowed("a placeholder is only for the grant refresh_token, and makes no other token")
	}
	token := url.QueryEscape(form.Get("refresh_token")) // This changes no placeholder, and makes any text fit a header.
	login := r.Clone(r.Context())
	login.Header = http.Header{"Authorization": {"Bearer " + token}}
	login.Body, login.ContentLength, login.URL.RawQuery = http.NoBody, 0, ""
	return s.Relay.ByPlaceholder(w, login, wire.Placeholder{ID: id}, at.Destination(r))
}
