package gcp

import (
	"strings"

	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/providers/profiles"
)

// operationName names a call by its method and path. A colon in the last segment begins a verb, such as :undelete, and
// stays a colon, so that no * covers it. One before that is part of a name, such as a project's with a domain.
func operationName(method string, target endpoint.Target) string {
	path := strings.TrimSuffix(target.Path(), "/")
	last := strings.LastIndexByte(path, '/') + 1
	resource, verb, hasVerb := strings.Cut(path[last:], ":")
	name := profiles.RequestName("", method, path[:last]+resource)
	if hasVerb {
		return name + ":" + verb
	}
	return name
}
