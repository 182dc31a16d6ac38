package config

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/endpoint"
)

// Methods returns those that can be relayed.
func Methods() []string {
	return []string{
		http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch,
		http.MethodDelete, http.MethodOptions,
	}
}

var actionForm = regexp.MustCompile(`^(\*|[A-Za-z0-9-]{1,64}:[A-Za-z0-9*]{1,128})$`)

// A Rule allows relayed requests that have one of its methods and one of its paths, or on AWS one of its actions.
type Rule struct {
	// The AWS actions that the rule allows, such as ec2:RunInstances or ec2:Describe*. Rules for AWS have only this
	// field, and other rules do not have it.
	// +nullable
	Actions []string `json:"actions,omitzero"`
	// The HTTP methods that the rule allows, such as GET.
	// +nullable
	Methods []string `json:"methods,omitzero"`
	// The paths that the rule allows, from the host on. A * stands for one segment, and a last ** for any number of
	// segments.
	// +nullable
	Paths []string `json:"paths,omitzero"`
}

// JudgedByAction reports whether the Credential's provider judges each relayed call by its action. A method and
// a path then say too little: nearly every call to AWS is a POST to /.
func (c *Credential) JudgedByAction() bool { return c.Spec.AWS != nil }

func (c *Credential) checkRules(r *Report) {
	switch {
	case c.Spec.Rules == nil:
		return
	case len(c.Spec.Rules) == 0 && c.JudgedByAction():
		r.Errorf(c.Origin, "spec.rules", "is empty; list rules, or remove the field to allow the default actions")
	case len(c.Spec.Rules) == 0:
		r.Errorf(c.Origin, "spec.rules",
			"is empty; list rules, or remove the field to allow every call to the endpoints")
	}
	for i, rule := range c.Spec.Rules {
		if c.JudgedByAction() {
			c.checkActionRule(index("spec.rules", i), rule, r)
		} else {
			c.checkPathRule(index("spec.rules", i), rule, r)
		}
	}
}

func (c *Credential) checkActionRule(field string, rule Rule, r *Report) {
	if len(rule.Actions) == 0 || rule.Methods != nil || rule.Paths != nil {
		r.Errorf(c.Origin, field, "needs actions, and no methods or paths, which cannot tell AWS's calls apart; "+
			`write it as {actions: ["ec2:Describe*", ec2:RunInstances]}`)
	}
	for i, action := range rule.Actions {
		if !actionForm.MatchString(action) {
			r.Errorf(c.Origin, index(field+".actions", i),
				"must be a service and an action, such as ec2:RunInstances; the action may hold a *")
		}
	}
}

func (c *Credential) checkPathRule(field string, rule Rule, r *Report) {
	if rule.Actions != nil {
		r.Errorf(c.Origin, field+".actions", "are only for AWS; list methods and paths instead")
	}
	if len(rule.Methods) == 0 || len(rule.Paths) == 0 {
		r.Errorf(c.Origin, field,
			"needs methods and paths, such as {methods: [GET], paths: [/v1/servers, /v1/servers/*]}")
	}
	for i, method := range rule.Methods {
		if !slices.Contains(Methods(), method) {
			r.Errorf(c.Origin, index(field+".methods", i), "must be one of %s", strings.Join(Methods(), ", "))
		}
	}
	for i, path := range rule.Paths {
		c.checkRulePath(index(field+".paths", i), path, r)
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

// Allows reports whether the rule covers a request, by its method and path.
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
