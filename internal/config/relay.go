package config

import (
	"net/http"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/providers"
)

// Methods returns those that can be relayed.
func Methods() []string {
	return []string{
		http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch,
		http.MethodDelete, http.MethodOptions,
	}
}

// A Rule allows relayed requests that have one of its methods and one of its paths.
type Rule struct {
	// The HTTP methods that the rule allows, such as GET.
	// +nullable
	Methods []string `json:"methods"`
	// The paths that the rule allows, from the host on. A * stands for one segment, and a last ** for any number of
	// segments.
	// +nullable
	Paths []string `json:"paths"`
}

func (c *Credential) checkRules(r *Report) {
	switch {
	case c.Spec.Rules == nil:
		return
	case !c.Relayed():
		r.Errorf(c.Origin, "spec.rules",
			"bind only relayed calls, which are those of %s; remove them", providers.RelayedSpecFields())
	case len(c.Spec.Rules) == 0:
		r.Errorf(c.Origin, "spec.rules",
			"is empty; list rules, or remove the field to allow every call to the endpoints")
	}
	for i, rule := range c.Spec.Rules {
		field := index("spec.rules", i)
		if len(rule.Methods) == 0 || len(rule.Paths) == 0 {
			r.Errorf(c.Origin, field,
				"needs methods and paths, such as {methods: [GET], paths: [/v1/servers, /v1/servers/*]}")
		}
		for j, method := range rule.Methods {
			if !slices.Contains(Methods(), method) {
				r.Errorf(c.Origin, index(field+".methods", j), "must be one of %s", strings.Join(Methods(), ", "))
			}
		}
		for j, path := range rule.Paths {
			c.checkRulePath(index(field+".paths", j), path, r)
		}
	}
}

func (c *Credential) checkRulePath(field, path string, r *Report) {
	plain := strings.Split(strings.TrimSuffix(path, "/**"), "/")
	for i, segment := range plain {
		if segment == "*" {
			plain[i] = "x"
		}
	}
	if _, err := endpoint.Parse("https://host" + strings.Join(plain, "/")); err != nil ||
		!strings.HasPrefix(path, "/") || path != strings.TrimSpace(path) {
		r.Errorf(c.Origin, field,
			"must be a path such as /v1/servers/*, with no query; a * is a whole segment, and ** comes last")
		return
	}
	pattern := splitPath(path)
	reaches := func(url endpoint.URL) bool {
		base := splitPath(url.Path())
		return matchPath(pattern, base) || len(pattern) > len(base) && matchPath(pattern[:len(base)], base)
	}
	if len(c.Endpoints) > 0 && !slices.ContainsFunc(c.Endpoints, reaches) {
		r.Errorf(c.Origin, field, "lies under none of spec.endpoints; write the whole path, from the host on")
	}
}

// Allows reports whether the rule covers a request.
func (rule Rule) Allows(method string, segments []string) bool {
	return slices.Contains(rule.Methods, method) &&
		slices.ContainsFunc(rule.Paths, func(path string) bool { return matchPath(splitPath(path), segments) })
}

func splitPath(path string) []string {
	return strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
}

func matchPath(pattern, segments []string) bool {
	for i, want := range pattern {
		if want == "**" {
			return true
		} else if i == len(segments) || want != "*" && want != segments[i] {
			return false
		}
	}
	return len(pattern) == len(segments)
}
