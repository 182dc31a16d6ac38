package relay

import (
	"errors"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"

	"github.com/credbroker/credbroker/internal/agent/refusal"
)

// passOnTimeout is long, since without the agent an upload or a download would have no limit.
const passOnTimeout = time.Hour

// forwardingHeaders are those that a ReverseProxy removes, besides the ones that are about the connection.
var forwardingHeaders = []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"}

// PassOn sends an intercepted request to the origin that it was meant for. Unlike Direct, it keeps the
// request's Host and target as they were written, since the client may have signed them.
func (rl *Relay) PassOn(w http.ResponseWriter, r *http.Request, origin string) error {
	target := *r.URL
	target.Scheme, target.Host, _ = strings.Cut(origin, "://")
	target.User = nil
	// A URL would escape some characters of its path anew. An opaque one that begins with // names a host.
	if path, _, _ := strings.Cut(r.RequestURI, "?"); strings.HasPrefix(path, "/") && !strings.HasPrefix(path, "//") {
		target.Opaque = path
	}
	return rl.passOn(w, r, rl.direct, &target)
}

// PassToProxy is PassOn for a request for plain HTTP that was meant for a proxy.
func (rl *Relay) PassToProxy(w http.ResponseWriter, r *http.Request, proxy http.RoundTripper) error {
	return rl.passOn(w, r, proxy, r.URL)
}

// sentOnce keeps net/http from sending a request with a body again by itself. That is for the controller to decide.
type sentOnce struct{ http.RoundTripper }

func (s sentOnce) RoundTrip(r *http.Request) (*http.Response, error) {
	once := *r
	once.GetBody = nil
	return s.RoundTripper.RoundTrip(&once)
}

func (rl *Relay) passOn(w http.ResponseWriter, r *http.Request, transport http.RoundTripper, target *url.URL) error {
	release, err := rl.memory.claim(r, relayMemory, passedOn)
	if err != nil {
		return err
	}
	defer release()
	err = exchange{
		transport: sentOnce{transport},
		timeout:   passOnTimeout,
		address: func(p *httputil.ProxyRequest) {
			p.Out.URL = target
			for _, name := range forwardingHeaders {
				if values, sent := p.In.Header[name]; sent {
					p.Out.Header[name] = values
				}
			}
		},
		onReply: func(*http.Response) error {
			w.Header()["Content-Type"] = nil // Or the server would guess a missing one.
			return nil
		},
	}.run(w, r)
	if _, isRefusal := errors.AsType[refusal.Error](err); err == nil || isRefusal {
		return err
	}
	return refusal.Unreachable("the request has no placeholder, and sending it on failed: " + err.Error())
}
