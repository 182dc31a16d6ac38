package agent

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/agent/tunnel"
	"github.com/credbroker/credbroker/internal/endpoint"
)

const maxTunnels = 1024

// proxy is the state of the agent as a controller's HTTPS_PROXY.
type proxy struct {
	ctx       context.Context //nolint:containedctx // A tunnel ends with the agent, not with its request.
	dialer    tunnel.Dialer
	authority atomic.Pointer[tunnel.Authority] // nil until StartProxy
	tunnels   atomic.Int32
}

// StartProxy makes the agent answer CONNECT, and returns the CA that the
// controller must trust. It returns nil if no Credential needs a proxy at present.
func (a *Agent) StartProxy() (ca []byte, err error) {
	var hosts []string
	for origin := range a.plan.Load().Intercept {
		hosts = append(hosts, origin.Host())
	}
	if hosts == nil {
		return nil, nil
	}
	slices.Sort(hosts)
	authority, err := tunnel.NewAuthority(slices.Compact(hosts))
	if err != nil {
		return nil, fmt.Errorf("making the proxy's CA: %w", err)
	}
	a.proxy.authority.Store(authority)
	return authority.PEM, nil
}

// serveConnect reads a tunnel's requests itself if a protocol intercepts its origin, and passes any other on.
func (a *Agent) serveConnect(w http.ResponseWriter, r *http.Request) error {
	if a.interception != nil {
		return a.interceptConnect(w, r)
	}
	authority := a.proxy.authority.Load()
	if authority == nil {
		return refusal.New(http.StatusForbidden, "NOT_A_PROXY",
			"the agent is a proxy only for a controller that has its CA; see --ca-bundle-file")
	}
	origin, err := endpoint.Parse("https://" + r.URL.Host)
	handler, intercepted := a.plan.Load().Intercept[origin]
	if err != nil || !intercepted {
		return a.passTunnel(w, r)
	}
	config := authority.Config(origin.Host())
	if config == nil {
		a.logger.Warn("a host was paired after the proxy's CA was made, so it gets the placeholder; "+
			"restart the agent and the controller", "host", origin.Host())
		return a.passTunnel(w, r)
	}
	answer := func(w http.ResponseWriter, r *http.Request) { a.answer(w, r, handler) }
	tunnel.Serve(a.proxy.ctx, w, config, a.inTunnel(origin, answer, handler.WriteError))
	return nil
}

// inTunnel answers the requests that a controller believes it is sending to origin, and refuses those for another host.
func (a *Agent) inTunnel(
	origin endpoint.URL, answer http.HandlerFunc, writeError func(http.ResponseWriter, refusal.Error),
) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		named, err := endpoint.Parse("https://" + r.Host)
		if err != nil || named != origin || r.Method == http.MethodConnect {
			a.refuse(w, refusal.New(http.StatusMisdirectedRequest, "WRONG_HOST",
				"the Host header must name "+origin.String()+", as the tunnel does"), writeError)
			return
		}
		answer(w, r)
	})
}

// passTunnel joins a CONNECT to its target, unread.
func (a *Agent) passTunnel(w http.ResponseWriter, r *http.Request) error {
	open := a.proxy.tunnels.Add(1)
	defer a.proxy.tunnels.Add(-1)
	if open > maxTunnels {
		return refusal.RateLimited(fmt.Sprintf("the agent is over its limit of %d open tunnels", maxTunnels))
	}
	release, err := a.relay.ClaimTunnel(r)
	if err != nil {
		return err
	}
	defer release()
	target, err := a.proxy.dialer.DialContext(r.Context(), "tcp", r.URL.Host)
	if errors.Is(err, tunnel.ErrLinkLocal) {
		return refusal.New(http.StatusForbidden, "LINK_LOCAL", err.Error())
	}
	if err != nil {
		return refusal.Unreachable(err.Error())
	}
	tunnel.Pass(a.proxy.ctx, w, target)
	return nil
}
