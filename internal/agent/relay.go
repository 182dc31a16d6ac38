package agent

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/credbroker/credbroker/internal/agent/links"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/limit/budget"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// relayTime is a little over the broker's limit, whose error says more.
const relayTime = 130 * time.Second

// A route is where a request to the agent is really meant for.
type route struct {
	origin string
	path   string // escaped
	// local, unless nil, turns a link in the reply into one at the agent.
	local func(link string) string
}

func (t route) url(r *http.Request) (*url.URL, error) {
	to, err := url.Parse(t.origin + t.path)
	if err != nil || t.path != "" && t.path[0] != '/' {
		return nil, malformed("the path is not one of a URL")
	}
	to.RawQuery = r.URL.RawQuery
	return to, nil
}

// relay has the broker make a request, within the Credential's share of the agent's memory.
func (a *Agent) relay(w http.ResponseWriter, r *http.Request, credential string, t route) error {
	release, err := a.memory.claim(r, relayMemory, budget.Holder{Kind: "the Credential", Name: credential})
	if err != nil {
		return err
	}
	defer release()
	return forward(w, r, a.broker.Relay(credential), t)
}

// forward sends a request on through a transport, and streams the reply back.
func forward(w http.ResponseWriter, r *http.Request, transport http.RoundTripper, t route) (failure error) {
	to, err := t.url(r)
	if err != nil {
		return err
	}
	if !r.ProtoAtLeast(1, 1) {
		return malformed("use HTTP/1.1; under HTTP/1.0 a reply that breaks off looks whole")
	}
	control := http.NewResponseController(w)
	// Otherwise an early reply makes the server discard parts of the body that is still being sent on.
	if err := control.EnableFullDuplex(); err != nil {
		return err
	}
	if r.ContentLength != 0 {
		// The reply may end with the body unread, or still being read. The server would then read the next request at the same time, and panic.
		w.Header().Set("Connection", "close")
	}
	deadline := time.Now().Add(relayTime)
	_, _ = control.SetReadDeadline(deadline), control.SetWriteDeadline(deadline) // Without them the server's own hold.
	ctx, cancel := context.WithDeadline(r.Context(), deadline)
	defer cancel()
	(&httputil.ReverseProxy{
		Transport: transport, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite:      func(p *httputil.ProxyRequest) { p.Out.URL, p.Out.Host = to, "" },
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) { failure = err },
		ModifyResponse: func(reply *http.Response) error {
			if t.local != nil {
				localize(reply, t.local)
			}
			return nil
		},
	}).ServeHTTP(w, r.WithContext(ctx))
	return failure
}

var linkTarget = regexp.MustCompile(`<[^<>]*>`)

func localize(reply *http.Response, local func(string) string) {
	if location, err := reply.Location(); err == nil {
		reply.Header.Set("Location", local(location.String()))
	}
	for i, value := range reply.Header["Link"] {
		reply.Header["Link"][i] = linkTarget.ReplaceAllStringFunc(value, func(target string) string { return "<" + local(target[1:len(target)-1]) + ">" })
	}
	isStored := reply.Header.Get("X-Trans-Id") != "" // Swift returns what a user has stored.
	if strings.Contains(reply.Header.Get("Content-Type"), "json") && reply.Header.Get("Content-Encoding") == "" && !isStored {
		reply.Header.Del("Content-Length")
		reply.ContentLength = -1
		reply.Body = struct {
			io.Reader
			io.Closer
		}{links.Rewrite(reply.Body, local), reply.Body}
	}
}

// splitLink returns a link's origin, and all that follows it. The origin is zero if there is none.
func splitLink(link string) (origin endpoint.URL, rest string) {
	_, after, absolute := strings.Cut(link, "://")
	if end := strings.IndexAny(after, "/?#"); end >= 0 {
		rest = after[end:]
	}
	if absolute {
		origin, _ = endpoint.Parse(strings.TrimSuffix(link, rest))
	}
	return origin, rest
}

func originsOf(info *pb.CredentialInfo) (origins []endpoint.URL) {
	for _, url := range info.GetEndpoints() {
		origin, _ := splitLink(url)
		origins = append(origins, origin)
	}
	return origins
}
