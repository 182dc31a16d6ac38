package openstack

import (
	"errors"
	"fmt"
	"net/http"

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
	session, err := g.source.session(req.Context())
	if err == nil {
		err = checkPaired(req, session.PairedEndpoints)
	}
	if err != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, err
	}
	req = req.Clone(req.Context())
	req.Header.Set("X-Auth-Token", session.Token.Reveal())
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
