// Package openstack plugs a credbroker client into gophercloud.
package openstack

import (
	"context"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/credbroker/credbroker/client"
)

// NewProviderClient returns a client that is logged in, if the operator has
// paired this caller, the reference and the endpoint. It renews its token, finds
// services in the paired part of the catalog, and refuses every request and
// redirect that leaves the paired endpoints, with [ErrNotPaired].
//
// Requests go through transport, or [http.DefaultTransport] if that is nil. The
// token is added on the way, so the result's Token method returns nothing, and
// replacing its HTTPClient logs it out.
func NewProviderClient(ctx context.Context, c *client.Client, reference, endpoint string, transport http.RoundTripper) (*gophercloud.ProviderClient, error) {
	if transport == nil {
		transport = http.DefaultTransport
	}
	s := &source{client: c, reference: reference, endpoint: endpoint, turn: make(chan struct{}, 1)}
	first := s.current(ctx)
	if first.err != nil {
		return nil, first.err
	}
	session := first.credential.OpenStack
	p := &gophercloud.ProviderClient{
		IdentityBase: strings.TrimSuffix(session.AuthURL, "v3"), IdentityEndpoint: session.AuthURL + "/",
		HTTPClient: http.Client{Transport: guard{s, transport}},
		ReauthFunc: func(ctx context.Context) error { return s.renew(ctx, s.held.Load()).err },
		EndpointLocator: func(opts gophercloud.EndpointOpts) (string, error) {
			if h := s.held.Load(); h.credential != nil {
				return locate(h.credential.OpenStack.Catalog, opts)
			}
			return locate(session.Catalog, opts)
		},
	}
	p.UseTokenLock()
	return p, nil
}

// typeVersion finds the version in a type such as volumev3.
var typeVersion = regexp.MustCompile(`v(\d+)$`)

// locate makes no call to discover versions, as their documents may lie above what is paired.
func locate(catalog []client.CatalogEndpoint, opts gophercloud.EndpointOpts) (string, error) {
	for _, kind := range opts.Types() {
		if v := typeVersion.FindStringSubmatch(kind); v != nil && opts.Version != 0 && v[1] != strconv.Itoa(opts.Version) {
			continue
		}
		for _, e := range catalog {
			if e.Type == kind && e.Interface == string(opts.Availability) &&
				(opts.Name == "" || opts.Name == e.Name) && (opts.Region == "" || opts.Region == e.Region) {
				return gophercloud.NormalizeURL(e.URL), nil
			}
		}
	}
	return "", &gophercloud.ErrEndpointNotFound{}
}
