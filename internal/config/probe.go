package config

import (
	"strings"

	"github.com/credbroker/credbroker/internal/endpoint"
)

// ProbeTarget returns spec.http.probe at the first endpoint that covers it. It is zero if there is none.
func (c *Credential) ProbeTarget() endpoint.Target {
	if c.Spec.HTTP == nil || !isProbePath(c.Spec.HTTP.Probe) {
		return endpoint.Target{}
	}
	for _, url := range c.Endpoints {
		target, err := endpoint.ParseTarget(url.Origin() + c.Spec.HTTP.Probe)
		if err == nil && url.Covers(target.Endpoint) {
			return target
		}
	}
	return endpoint.Target{}
}

func isProbePath(path string) bool {
	_, err := endpoint.ParseTarget("https://host" + path)
	return err == nil && strings.HasPrefix(path, "/") && !strings.ContainsAny(path, "?*")
}

func (c *Credential) checkProbe(r *Report) {
	const field = "spec.http.probe"
	switch {
	case c.Spec.HTTP == nil || c.Spec.HTTP.Probe == "":
	case !isProbePath(c.Spec.HTTP.Probe):
		r.Errorf(c.Origin, field, "must be a path such as /v1/locations, with no host, query or wildcard")
	case len(c.Endpoints) > 0 && c.ProbeTarget().String() == "":
		r.Errorf(c.Origin, field, "lies under none of spec.endpoints; write the whole path, from the host on")
	}
}
