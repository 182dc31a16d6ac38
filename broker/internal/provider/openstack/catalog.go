package openstack

import (
	"cmp"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/endpoint"
)

type service struct {
	ID        string            `json:"id"`
	Type      string            `json:"type"`
	Name      string            `json:"name"`
	Endpoints []serviceEndpoint `json:"endpoints"`
}

type serviceEndpoint struct {
	ID        string `json:"id"`
	Interface string `json:"interface"`
	Region    string `json:"region"`
	RegionID  string `json:"region_id"`
	URL       string `json:"url"`
}

func (s service) isIdentity() bool { return s.Type == "identity" || s.Type == "identityv3" }

// reduce returns the paired part of a catalog, with its URLs normalised.
func (m *minter) reduce(catalog []service) []service {
	reduced := []service{}
	for _, s := range catalog {
		var kept []serviceEndpoint
		for _, e := range s.Endpoints {
			url, err := endpoint.Parse(e.URL)
			if err != nil {
				continue // It cannot have been paired.
			}
			// Many catalogs list Keystone without its version.
			if s.isIdentity() && !m.paired(url) && url.Covers(m.keystone.url) {
				url = m.keystone.url
			}
			e.URL = url.String()
			if m.paired(url) {
				kept = append(kept, e)
			}
		}
		s.Endpoints = kept
		if kept != nil {
			reduced = append(reduced, s)
		}
	}
	return reduced
}

func flatten(catalog []service) (flat []provider.CatalogEndpoint) {
	for _, s := range catalog {
		for _, e := range s.Endpoints {
			flat = append(flat, provider.CatalogEndpoint{
				Type: s.Type, Name: s.Name, Interface: e.Interface,
				Region: cmp.Or(e.RegionID, e.Region), URL: e.URL,
			})
		}
	}
	return flat
}

func identityURLs(catalog []service) (urls []endpoint.URL) {
	for _, s := range catalog {
		for _, e := range s.Endpoints {
			if url, err := endpoint.Parse(e.URL); err == nil && s.isIdentity() {
				urls = append(urls, url)
			}
		}
	}
	return urls
}
