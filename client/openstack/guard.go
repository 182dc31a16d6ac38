package openstack

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/endpoint"
)

// ErrNotPaired is the error for a request, or a redirect, that would have taken the token elsewhere.
var ErrNotPaired = errors.New("the URL is outside the Credential's endpoints; an operator can add it to spec.endpoints")

// guard adds the token below the http.Client, so each redirect passes it too.
type guard struct {
	source *client.Source
	next   http.RoundTripper
	last   atomic.Pointer[client.OpenStackSession]
}

// get returns the session that from gives, and remembers it. Pass the source's Get or Refresh.
func (g *guard) get(
	ctx context.Context, from func(context.Context) (*client.Credential, error),
) (*client.Credential, error) {
	credential, err := from(ctx)
	if err != nil {
		return nil, err
	}
	if credential.OpenStack == nil {
		return nil, fmt.Errorf("the Credential %q is not for OpenStack", credential.Name)
	}
	g.last.Store(credential.OpenStack)
	return credential, nil
}

func (g *guard) RoundTrip(req *http.Request) (*http.Response, error) {
	used, err := g.get(req.Context(), g.source.Get)
	resp, err := g.send(req, used, err)
	// Where others say 401, Keystone says 404 to a token whose application credential was deleted.
	if err == nil && resp.StatusCode == http.StatusNotFound && req.Method == http.MethodGet && req.Body == nil &&
		strings.HasPrefix(req.URL.String(), used.OpenStack.AuthURL+"/") {
		newer, err := g.get(req.Context(), g.source.Refresh)
		if err != nil || newer.LeaseID != used.LeaseID {
			_ = resp.Body.Close()
			return g.send(req, newer, err)
		}
	}
	return resp, err
}

// send takes the results of get, and closes the body if there is no credential.
func (g *guard) send(req *http.Request, credential *client.Credential, err error) (*http.Response, error) {
	if err == nil {
		err = checkPaired(req, credential.OpenStack.PairedEndpoints)
	}
	if err != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, err
	}
	req = req.Clone(req.Context())
	req.Header.Set("X-Auth-Token", credential.OpenStack.Token.Reveal())
	return g.next.RoundTrip(req)
}

func checkPaired(req *http.Request, paired []string) error {
	target, err := endpoint.ParseTarget(req.URL.String())
	if err != nil {
		return fmt.Errorf("%w: it %w", ErrNotPaired, err)
	}
	for _, text := range paired {
		if entry, err := endpoint.Parse(text); err == nil && entry.Covers(target.Endpoint) {
			return nil
		}
	}
	return ErrNotPaired
}
