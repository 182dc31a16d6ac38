package kubevirt

import (
	"net/http"
	"slices"
	"strings"
)

// A request is what the API server makes of a method and a path.
type request struct {
	method string
	// path has the segments below the server, without the word watch of the old form of a watch.
	path []string
	// resource is empty for a path such as /apis or /healthz.
	group, namespace, resource, name, subresource string
	// isOldWatch is for a path such as /api/v1/watch/pods.
	isOldWatch bool
	// isTunnel is for the verb proxy, and for a path that goes on after a subresource.
	isTunnel bool
}

// parseRequest follows the rules of the API server's RequestInfoFactory.
func parseRequest(method string, path []string) request {
	r := request{method: method, path: path}
	var rest []string
	switch {
	case len(path) > 2 && path[0] == "api":
		rest = path[2:]
	case len(path) > 3 && path[0] == "apis":
		r.group, rest = path[1], path[3:]
	default:
		return r
	}
	r.isTunnel = rest[0] == "proxy"
	if rest[0] == "watch" && len(rest) > 1 {
		r.path = slices.Concat(path[:len(path)-len(rest)], rest[1:])
		r.isOldWatch, rest = true, rest[1:]
	}
	if rest[0] == "namespaces" && len(rest) > 1 {
		r.namespace = rest[1]
		if len(rest) > 2 && rest[2] != "status" && rest[2] != "finalize" { // Those belong to the namespace itself.
			rest = rest[2:]
		}
	}
	r.isTunnel = r.isTunnel || len(rest) > 3
	rest = slices.Concat(rest, []string{"", ""})
	r.resource, r.name, r.subresource = rest[0], rest[1], rest[2]
	return r
}

// parseResource reads an entry of spec.kubevirt.resources.
func parseResource(text string) (r request) {
	text, r.subresource, _ = strings.Cut(text, "/")
	r.resource, r.group, _ = strings.Cut(text, ".")
	return r
}

// isFor reports whether the request is for one of some resources, which are written as in the document.
func (r request) isFor(resources ...string) bool {
	return slices.ContainsFunc(resources, func(text string) bool {
		listed := parseResource(text)
		return listed.group == r.group && listed.resource == r.resource && listed.subresource == r.subresource
	})
}

// fullResource returns the resource as the document would list it.
func (r request) fullResource() string {
	return strings.TrimSuffix(strings.TrimSuffix(r.resource+"."+r.group, ".")+"/"+r.subresource, "/")
}

func (r request) isRead() bool { return r.method == http.MethodGet || r.method == http.MethodHead }

func (r request) writesObject() bool {
	return r.method == http.MethodPost || r.method == http.MethodPut || r.method == http.MethodPatch
}
