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
func NewProviderClient(
	ctx context.Context, c *client.Client, reference, endpoint string, transport http.RoundTripper,
) (*gophercloud.ProviderClient, error) {
	if transport == nil {
		transport = http.DefaultTransport
	}
	g := &guard{source: c.Source(reference, endpoint), next: transport}
	first, err := g.get(ctx, g.source.Get)
	if err != nil {
		return nil, err
	}
	p := &gophercloud.ProviderClient{
		IdentityBase:     strings.TrimSuffix(first.OpenStack.AuthURL, "v3"),
		IdentityEndpoint: first.OpenStack.AuthURL + "/",
		HTTPClient:       http.Client{Transport: g},
		ReauthFunc: func(ctx context.Context) error {
			_, err := g.get(ctx, g.source.Refresh)
			return err
		},
		EndpointLocator: func(opts gophercloud.EndpointOpts) (string, error) {
			return locate(g.last.Load().Catalog, opts)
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
