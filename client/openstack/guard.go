package openstack

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/credbroker/credbroker/internal/endpoint"
)

// ErrNotPaired is the error for a request, or a redirect, that would have taken the token elsewhere.
var ErrNotPaired = errors.New("the URL is outside the Credential's endpoints; an operator can add it to spec.endpoints")

// guard adds the token below the http.Client, so each redirect passes it too.
type guard struct {
	source *source
	next   http.RoundTripper
}

func (g guard) RoundTrip(req *http.Request) (*http.Response, error) {
	a := g.source.current(req.Context())
	resp, err := g.send(req, a)
	// Where others say 401, Keystone says 404 to a token whose application credential was deleted.
	if err == nil && resp.StatusCode == http.StatusNotFound && req.Method == http.MethodGet && req.Body == nil &&
		strings.HasPrefix(req.URL.String(), a.credential.OpenStack.AuthURL+"/") {
		if newer := g.source.renew(req.Context(), a); newer.err != nil || newer.credential.LeaseID != a.credential.LeaseID {
			_ = resp.Body.Close()
			return g.send(req, newer)
		}
	}
	return resp, err
}

func (g guard) send(req *http.Request, a *answer) (*http.Response, error) {
	err := a.err
	if err == nil {
		err = checkPaired(req, a.credential.OpenStack.PairedEndpoints)
	}
	if err != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, err
	}
	req = req.Clone(req.Context())
	req.Header.Set("X-Auth-Token", a.credential.OpenStack.Token.Reveal())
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
