package agent

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/credbroker/credbroker/internal/agent/tunnel"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
)

const maxTunnels = 1024

// ownOrigins returns where the agent has to read requests.
func (a *Agent) ownOrigins(c *catalog) []endpoint.URL {
	origins := a.authorities(c)
	for _, info := range c.tokens {
		origins = append(origins, originsOf(info)...)
	}
	return origins
}

// authorities returns where a controller that takes only a client secret logs in to Azure.
func (a *Agent) authorities(c *catalog) (origins []endpoint.URL) {
	for _, info := range c.azure {
		if origin, _ := splitLink(info.GetAzureAuthorityHost()); a.Preset.keysOnly {
			origins = append(origins, origin)
		}
	}
	return origins
}

// StartProxy makes the agent answer CONNECT, and returns the CA that the
// controller must trust. It returns nil if no Credential needs a proxy at present.
func (a *Agent) StartProxy() (ca []byte, err error) {
	var hosts []string
	if c := a.catalog.Load(); c != nil {
		for _, origin := range a.ownOrigins(c) {
			hosts = append(hosts, origin.Host())
		}
	}
	if hosts == nil {
		return nil, nil
	}
	authority, err := tunnel.NewAuthority(slices.Compact(slices.Sorted(slices.Values(hosts))))
	if err != nil {
		return nil, fmt.Errorf("making the proxy's CA: %w", err)
	}
	a.authority.Store(authority)
	return authority.PEM, nil
}

func (a *Agent) serveConnect(w http.ResponseWriter, r *http.Request) error {
	authority := a.authority.Load()
	if authority == nil {
		return refusal{forbidden, "NOT_A_PROXY", "the agent is a proxy only for a controller that has its CA; see --ca-bundle-file", ""}
	}
	origin, err := endpoint.Parse("https://" + r.URL.Host)
	if err == nil && slices.Contains(a.ownOrigins(a.catalog.Load()), origin) {
		if authority.Covers(origin.Host()) {
			authority.Serve(a.ctx, w, origin.Host(), a.tunnelHandler(origin))
			return nil
		}
		a.Logger.Warn("a host was paired after the proxy's CA was made, so it gets the placeholder; restart the agent and the controller", "host", origin.Host())
	}
	return a.passTunnel(w, r)
}

// passTunnel joins a CONNECT to its target, unread.
func (a *Agent) passTunnel(w http.ResponseWriter, r *http.Request) error {
	defer a.tunnels.Add(-1)
	if a.tunnels.Add(1) > maxTunnels {
		return refusal{passing, string(fault.RateLimited), fmt.Sprintf("the agent is over its limit of %d open tunnels", maxTunnels), ""}
	}
	release, err := a.memory.claim(r, tunnelMemory, passedOn)
	if err != nil {
		return err
	}
	defer release()
	target, err := a.Dialer.DialContext(r.Context(), "tcp", r.URL.Host)
	if errors.Is(err, tunnel.ErrLinkLocal) {
		return refusal{forbidden, "LINK_LOCAL", err.Error(), ""}
	} else if err != nil {
		return refusal{broken, "UNREACHABLE", err.Error(), ""}
	}
	tunnel.Pass(a.ctx, w, target)
	return nil
}

func (a *Agent) tunnelHandler(origin endpoint.URL) http.Handler {
	writeError, isLogin := writeAPIError, slices.Contains(a.authorities(a.catalog.Load()), origin)
	if isLogin {
		writeError = writeOAuthError
	}
	return a.handler(writeError, func(w http.ResponseWriter, r *http.Request) error {
		if named, err := endpoint.Parse("https://" + r.Host); err != nil || named != origin || r.Method == http.MethodConnect {
			return refusal{misdirected, "WRONG_HOST", "the Host header must name " + origin.String() + ", as the tunnel does", ""}
		} else if isLogin {
			return a.serveAzureLogin(w, r, origin)
		}
		return a.serveAPI(w, r, a.catalog.Load().tokens, route{origin: origin.String(), path: r.URL.EscapedPath()})
	})
}
