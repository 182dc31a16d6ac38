package actions

import (
	"fmt"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providers/profiles"
)

// A list holds patterns of actions, in which * stands for any text.
type list []string

// has ignores case, as IAM does.
func (l list) has(action string) bool {
	action = strings.ToLower(action)
	return slices.ContainsFunc(l, func(pattern string) bool {
		// Most patterns are of another service, and lowering them all would cost more than a signature does.
		service, _, _ := strings.Cut(pattern, ":")
		isOfOther := !strings.Contains(service, "*") && !strings.EqualFold(service, action[:min(len(service), len(action))])
		return !isOfOther && glob(strings.ToLower(pattern), action)
	})
}

// glob reports whether text fits a pattern in which * stands for any text.
func glob(pattern, text string) bool {
	first, pattern, wild := strings.Cut(pattern, "*")
	text, ok := strings.CutPrefix(text, first)
	if !ok || !wild {
		return ok && text == ""
	}
	for {
		part, rest, more := strings.Cut(pattern, "*")
		if !more {
			return strings.HasSuffix(text, part)
		}
		_, text, ok = strings.Cut(text, part)
		if !ok {
			return false
		}
		pattern = rest
	}
}

func (g *Guard) isBareKey() bool { return g.doc.Spec.AWS.RoleARN == "" }

func (g *Guard) checkListed(c *call) error {
	rules := g.doc.Spec.Rules
	switch {
	case rules != nil:
		if !slices.ContainsFunc(rules, func(rule config.Rule) bool { return list(rule.Actions).has(c.Name) }) {
			return g.refuse(c, "no rule lists it; add it to the actions in spec.rules")
		}
	case g.isBareKey() && c.profile == nil && !profiles.Allows("aws", profiles.MachineController, c.Name):
		return g.refuse(c, "with no roleARN and no rules, only a machine controller's actions pass; "+
			"give the caller a profile, or list all that the callers need as actions in spec.rules")
	}
	return nil
}

// checkUnnamed leaves a call with no name to the role and its session policy, if nothing else is to be judged.
func (g *Guard) checkUnnamed(c *call) error {
	const cannot = "the broker cannot name the action of this call to %s, "
	switch {
	case hasCredentialCalls(c.Service):
		return fault.New(fault.RequestNotAllowed,
			cannot+"so it might make or show a credential; no setting allows it", c.Service)
	case c.profile != nil:
		return fault.New(fault.RequestNotAllowed, cannot+"and a profile allows only listed actions", c.Service)
	case g.doc.Spec.Rules != nil, g.isBareKey():
		return fault.New(fault.RequestNotAllowed, cannot+"and Credential %q allows only listed actions; "+
			"such a call needs a Credential with spec.aws.roleARN and no spec.rules", c.Service, g.doc.Name)
	case len(g.metadataSettings()) > 0 && !c.onlyReads: // It could have AWS launch machines, as Batch does.
		return fault.New(fault.RequestNotAllowed, cannot+"so it cannot apply %s; only a Credential without that allows it",
			c.Service, strings.Join(g.metadataSettings(), " or "))
	}
	return nil
}

// checkRules judges what the patterns mean. Their form was checked with the document.
func checkRules(doc *config.Credential, report *config.Report) {
	for i, rule := range doc.Spec.Rules {
		for j, pattern := range rule.Actions {
			checkPattern(doc, fmt.Sprintf("spec.rules[%d].actions[%d]", i, j), pattern, report)
		}
	}
}

func checkPattern(doc *config.Credential, field, pattern string, report *config.Report) {
	name, _, ok := strings.Cut(pattern, ":")
	if !ok {
		return
	}
	s := services().byName[name]
	fits := func(r route) bool { return list{pattern}.has(r.action) }
	switch {
	case s == nil:
		report.Errorf(doc.Origin, field, "names no service that the broker knows; "+
			"use the name that calls are signed for, such as ec2, or monitoring for CloudWatch")
	case pattern != AssumeRole && !strings.Contains(pattern, "*") && isCredentialCall(pattern):
		report.Warnf(doc.Origin, field, "makes or shows a credential, and is refused whatever the rules say; remove it")
	case len(s.protocols) > 1 || !s.speaks(restProtocol):
	case s.routes == nil:
		report.Errorf(doc.Origin, field,
			"can allow nothing, since the broker cannot name the calls of %s; remove it", name)
	case !slices.ContainsFunc(s.routes, fits):
		report.Errorf(doc.Origin, field, "matches no action of %s; use the name of the API's operation, "+
			"such as s3:ListObjectsV2, where that differs from IAM's", name)
	}
}
