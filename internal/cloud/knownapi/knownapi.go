// Package knownapi is the table of the APIs that a Credential can name in spec.http.api.
// It is only data, so that the agent can link it.
package knownapi

import (
	"slices"
	"strings"
)

// An API is a cloud that takes a fixed token in a header.
type API struct {
	// Name is the value of spec.http.api.
	Name string
	// Host is the API's real host name, and Base the path under which it has all its calls.
	Host, Base string
	// Auth, Header, Scheme, Env and Probe are the values of those fields of spec.http.
	Auth, Header, Scheme, Env, Probe string
	// KeyPair says that the root has Scaleway's form: an access key, and a secret key that is a UUID and the token.
	KeyPair bool

	// Only, unless nil, has the paths that may be relayed. It is for an API with credentials in most of its products.
	Only Paths
	// Refused has the paths of the calls that make or show a credential. They are refused for every method.
	Refused Paths
	// RefusedActions has such calls where the body names them, at a path that harmless calls share.
	RefusedActions []Action
	// Withheld has the credentials that come back from calls which cannot be refused, such as a launch.
	Withheld []Field

	// Error returns the JSON body with which the API's clients expect a failure.
	Error func(code, message string) map[string]any
	// OutageStatus, unless 0, is sent in place of any 5xx of the agent's own, for clients that mishandle those.
	OutageStatus int
}

// Refuses reports whether a call to a path could make or show a credential.
func (api *API) Refuses(segments []string) bool {
	return api.Refused.Match(segments) || api.Only != nil && !api.Only.Match(segments)
}

// An Action is a call that is told from the others at its Paths by its Name, in a short JSON body.
type Action struct {
	Paths Paths
	Name  string
}

// A Field is at any depth of the JSON replies at one of the Paths.
type Field struct {
	// Method is empty if it does not matter.
	Method string
	Paths  Paths
	Name   string
}

// Paths are patterns in lower case, in which * stands for one segment, and a last ** for any number of them.
type Paths []string

// Match reports whether a server might take a request's decoded segments for one of the paths. Some servers
// ignore case and spaces, and read what follows a dot as the format of the reply, as in kubeconfig.yaml.
func (p Paths) Match(segments []string) bool {
	return slices.ContainsFunc(p, func(pattern string) bool { return match(pattern, segments) })
}

func match(pattern string, segments []string) bool {
	for want := range strings.SplitSeq(strings.TrimPrefix(pattern, "/"), "/") {
		if want == "**" {
			return true
		}
		if len(segments) == 0 {
			return false
		}
		name, _, _ := strings.Cut(segments[0], ".")
		if want != "*" && !strings.EqualFold(want, strings.TrimSpace(name)) {
			return false
		}
		segments = segments[1:]
	}
	return len(segments) == 0
}

// Named returns the API of that name, or nil.
func Named(name string) *API { return find(func(api *API) bool { return api.Name == name }) }

// At returns the API whose real host name that is, or nil.
func At(host string) *API { return find(func(api *API) bool { return api.Host == host }) }

func find(isWanted func(*API) bool) *API {
	i := slices.IndexFunc(table, isWanted)
	if i < 0 {
		return nil
	}
	return table[i]
}

// Names returns the name of every API.
func Names() []string {
	var names []string
	for _, api := range table {
		names = append(names, api.Name)
	}
	return names
}
