package agent

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/agent/tunnel"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/placeholder"
)

// serveInterceptedPort answers a request that the controller's hosts file has led to the agent.
func (a *Agent) serveInterceptedPort(w http.ResponseWriter, r *http.Request) {
	if proxy, isForProxy := a.interception.ProxyFor(r); isForProxy {
		a.answer(w, r, plainly(func(w http.ResponseWriter, r *http.Request) error { return a.serveProxy(w, r, proxy) }))
		return
	}
	origin, err := a.interception.OriginOf(r)
	if err != nil {
		a.refuse(w, err, protocol.WriteError)
		return
	}
	a.serveOrigin(w, r, origin)
}

// plainly returns a Handler whose errors are in no cloud's format.
func plainly(serve func(http.ResponseWriter, *http.Request) error) protocol.Handler {
	return protocol.Handler{Serve: serve, WriteError: protocol.WriteError}
}

// serveProxy answers in the place of the controller's proxy.
func (a *Agent) serveProxy(w http.ResponseWriter, r *http.Request, proxy http.RoundTripper) error {
	switch {
	case r.Method == http.MethodConnect:
		return a.interceptConnect(w, r)
	case holdsSecret(r):
		return strayPlaceholder
	default:
		return a.relay.PassToProxy(w, r, proxy)
	}
}

// interceptConnect reads a tunnel's requests itself if its origin is paired, and passes any other on.
func (a *Agent) interceptConnect(w http.ResponseWriter, r *http.Request) error {
	origin, err := endpoint.Parse("https://" + r.URL.Host)
	config, paired := a.interception.TunnelConfig(origin)
	if err != nil || !paired {
		return a.passTunnel(w, r)
	}
	answer := func(w http.ResponseWriter, r *http.Request) { a.serveOrigin(w, r, origin) }
	tunnel.Serve(a.proxy.ctx, w, config, a.inTunnel(origin, answer, protocol.WriteError))
	return nil
}

// serveOrigin answers a request that the controller believes it is sending to origin.
func (a *Agent) serveOrigin(w http.ResponseWriter, r *http.Request, origin endpoint.URL) {
	// A protocol may read the body to look for a placeholder, so memory is claimed for that first.
	release, err := a.relay.ClaimReading(r, protocol.MaxBody)
	if err != nil {
		a.refuse(w, err, protocol.WriteError)
		return
	}
	release = sync.OnceFunc(release)
	defer release()
	request := r.WithContext(r.Context()) // A protocol may replace the body, and the server must keep its own.
	handler := a.handlerAt(request, a.interception.Host(origin))
	if request.Body == r.Body { // No protocol has read any of it.
		release()
	}
	a.answer(w, request, handler)
}

// handlerAt asks each protocol that serves a host whether a request carries one of its placeholders. If none claims
// the request, a stray placeholder has it refused. Otherwise it goes to a preset, or on to the cloud.
func (a *Agent) handlerAt(r *http.Request, at protocol.Host) protocol.Handler {
	for i, definition := range definitions {
		interceptor, intercepts := a.protocols[i].(protocol.Interceptor)
		if !intercepts || !slices.Contains(at.Providers, definition.Provider) {
			continue
		}
		if handler, claimed := interceptor.Intercept(r, at); claimed {
			return handler
		}
	}
	if holdsSecret(r) {
		return plainly(func(http.ResponseWriter, *http.Request) error { return strayPlaceholder })
	}
	if handler, planned := a.plan.Load().Intercept[at.Origin]; planned { // It looks for the preset's placeholder.
		return handler
	}
	return plainly(func(w http.ResponseWriter, r *http.Request) error {
		return a.relay.PassOn(w, r, at.Origin.String())
	})
}

var strayPlaceholder = refusal.New(http.StatusForbidden, "STRAY_PLACEHOLDER",
	"the request has a placeholder where this host takes no credential, so it was not sent; "+
		"check that the placeholder is for this cloud, and that its Credential lists this endpoint")

// holdsSecret reports whether a request's URL or headers hold a placeholder's secret.
func holdsSecret(r *http.Request) bool {
	unescaped, _ := url.PathUnescape(r.RequestURI)
	user, password, _ := r.BasicAuth()
	if slices.ContainsFunc([]string{r.RequestURI, unescaped, user, password}, placeholder.HoldsSecret) {
		return true
	}
	for name, values := range r.Header {
		if placeholder.HoldsSecret(strings.ToLower(name)) || slices.ContainsFunc(values, placeholder.HoldsSecret) {
			return true
		}
	}
	return false
}
