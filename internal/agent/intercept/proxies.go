package intercept

import (
	"net/http"
	"net/url"
	"slices"

	"github.com/credbroker/credbroker/internal/endpoint"
)

// A proxy is one of the controller's, whose name the hosts file leads to the agent.
// Otherwise the controller would ask it for a tunnel to the cloud, and never look the cloud's name up.
type proxy struct {
	name string
	port uint16
	// transport sends requests for plain HTTP on to the real proxy.
	transport *http.Transport
}

// addProxy leads a proxy's name to the agent, if it has a name.
func (s *Service) addProxy(at *url.URL, transport *http.Transport) {
	// Only for a loopback host does Parse take plain HTTP, so the scheme is left out.
	parsed, err := endpoint.Parse(at.Host)
	if err != nil || isAddress(parsed.Host()) || endpoint.IsLoopback(parsed.Host()) {
		s.logger.Warn("the proxy has no host name that a hosts file can lead to the agent, so a controller that uses "+
			"it goes round the agent; set the controller's HTTPS_PROXY to the agent's --listen address",
			"proxy", at.Host)
		return
	}
	port := portOf(parsed)
	if at.Port() == "" && at.Scheme == "http" {
		port = 80
	}
	transport.Proxy = http.ProxyURL(at)
	s.proxies = append(s.proxies, proxy{name: parsed.Host(), port: port, transport: transport})
}

func (s *Service) isProxyName(name string) bool {
	return slices.ContainsFunc(s.proxies, func(p proxy) bool { return p.name == name })
}

// ProxyFor reports whether a request at an intercepted port is meant for a proxy.
// If so, it returns a transport that leads to that proxy.
func (s *Service) ProxyFor(r *http.Request) (http.RoundTripper, bool) {
	if r.Method != http.MethodConnect && r.URL.Scheme != "http" {
		return nil, false
	}
	port := localAddr(r).Port()
	for _, p := range s.proxies {
		if p.port == port && (r.TLS == nil || canonical(r.TLS.ServerName) == p.name) {
			return p.transport, true
		}
	}
	return nil, false
}
