package kubevirt

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/credbroker/credbroker/broker/internal/mask"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/providers/profiles"
)

// maxWatchSeconds has the API server end a watch well before the relay would break it off.
const maxWatchSeconds = 100

// noSecrets is for a session with only a client certificate, whose key the server never sees.
var noSecrets = mask.New()

func (m *minter) requestOf(call *provider.Call) request {
	method, target := call.Grant.Request()
	path, _ := target.Below(m.server) // The grant is for that endpoint.
	return parseRequest(method, path)
}

// BodyLimit asks for the bodies that could lead to a token.
func (m *minter) BodyLimit(call *provider.Call) int {
	if m.bodyCheckFor(m.requestOf(call)) == nil {
		return 0
	}
	return provider.MaxBody
}

// Inspect names a call by its method and its path below the server.
func (m *minter) Inspect(call *provider.Call) (provider.Operation, error) {
	r := m.requestOf(call)
	named := provider.Operation{Name: profiles.RequestName("", r.method, endpoint.Target{Segments: r.path}.Path())}
	if err := checkHeaders(call.Received); err != nil {
		return named, err
	}
	if err := judge(m.doc.Spec.KubeVirt, r); err != nil {
		return named, err
	}
	if check := m.bodyCheckFor(r); check != nil && len(call.Body) > 0 {
		return named, check(call.Header, call.Body)
	}
	return named, nil
}

func checkHeaders(header http.Header) error {
	for name := range header {
		switch name = strings.ToLower(name); {
		case strings.HasPrefix(name, "impersonate-"), strings.HasPrefix(name, "x-remote-"):
			return refuse("the call asks to act as another user, so the broker does not relay it")
		case name == "upgrade":
			return refuse("the call asks for an upgrade to another protocol, so the broker does not relay it")
		}
	}
	return nil
}

func (m *minter) Authorize(call *provider.Call, out *http.Request) error {
	r := m.requestOf(call)
	switch {
	case r.isFor("secrets") && r.isRead():
		out.Header.Set("Accept", "application/json")
		call.Transport = secretGuard{call.Session.Transport}
	case r.isOldWatch || r.isRead() && out.URL.Query().Has("watch"):
		prepareWatch(out)
	}
	if call.Session.Header == nil {
		call.Mask = noSecrets
		return nil
	}
	return provider.HeaderAuth{}.Authorize(call, out)
}

// prepareWatch bounds a watch's time. It also asks for JSON, which every client reads: masking would hold
// back the end of a binary event until the next one comes.
func prepareWatch(out *http.Request) {
	query := out.URL.Query()
	seconds, err := strconv.Atoi(query.Get("timeoutSeconds"))
	if err != nil || seconds <= 0 || seconds > maxWatchSeconds {
		query.Set("timeoutSeconds", strconv.Itoa(maxWatchSeconds))
		out.URL.RawQuery = query.Encode()
	}
	accepted := slices.DeleteFunc(strings.Split(out.Header.Get("Accept"), ","), func(mediaType string) bool {
		return !strings.Contains(mediaType, "application/json")
	})
	out.Header.Set("Accept", strings.Join(append(accepted, "application/json"), ","))
}

// Observe never reports a rejection, since another mint would give the same login.
func (*minter) Observe(*provider.Call, int, http.Header) bool { return false }
