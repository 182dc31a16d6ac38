package actions

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/cloud/awsname"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providers/profiles"
)

// A Profile is what the guard needs to know of a caller that has one.
type Profile struct {
	// Check refuses an action that the caller's profiles do not list.
	Check func(action string) *fault.Error
	// Account returns the id of the account whose key signs the call. It may ask AWS, so it is called only if needed.
	Account func() (string, error)
}

// The parameters with which IAM's writes name what they change.
const (
	roleName    = "RoleName"
	profileName = "InstanceProfileName"
)

// An iamWrite is a call that changes a role or an instance profile.
type iamWrite struct {
	names []string
	// trust is the parameter that has a role's trust policy, if any.
	trust string
}

// iamWrites are all that a profile can allow of IAM, besides reading. They are by their action, in lower case.
var iamWrites = map[string]iamWrite{
	"iam:createrole":             {names: []string{roleName}, trust: "AssumeRolePolicyDocument"},
	"iam:updateassumerolepolicy": {names: []string{roleName}, trust: "PolicyDocument"},

	"iam:attachrolepolicy":              {names: []string{roleName}},
	"iam:deleterole":                    {names: []string{roleName}},
	"iam:deleterolepermissionsboundary": {names: []string{roleName}},
	"iam:deleterolepolicy":              {names: []string{roleName}},
	"iam:detachrolepolicy":              {names: []string{roleName}},
	"iam:putrolepermissionsboundary":    {names: []string{roleName}},
	"iam:putrolepolicy":                 {names: []string{roleName}},
	"iam:tagrole":                       {names: []string{roleName}},
	"iam:untagrole":                     {names: []string{roleName}},
	"iam:updaterole":                    {names: []string{roleName}},
	"iam:updateroledescription":         {names: []string{roleName}},

	"iam:createinstanceprofile": {names: []string{profileName}},
	"iam:deleteinstanceprofile": {names: []string{profileName}},
	"iam:taginstanceprofile":    {names: []string{profileName}},
	"iam:untaginstanceprofile":  {names: []string{profileName}},

	"iam:addroletoinstanceprofile":      {names: []string{profileName, roleName}},
	"iam:removerolefrominstanceprofile": {names: []string{profileName, roleName}},
}

// escapesPrefixes reports whether an action could change IAM in a way that the broker cannot hold to its limits.
func escapesPrefixes(action string) bool {
	action = strings.ToLower(action)
	_, isJudged := iamWrites[action]
	return delegations.has(action) || strings.HasPrefix(action, "iam:") && !isJudged && !reads.has(action)
}

// checkProfile holds a caller with a profile to iamPrefixes and trustedPrincipals. It does so under every profile,
// since an operator can add IAM's writes to any.
func (g *Guard) checkProfile(c *call) error {
	if c.profile == nil {
		return nil
	}
	if escapesPrefixes(c.Name) {
		return g.refuse(c, "under a profile, IAM is changed only by the calls on one role or instance profile, "+
			"which the broker can hold to spec.aws.iamPrefixes; only a caller with no profile can make this call")
	}
	// The relay asks this too. Asking first keeps a refusal from naming a setting that would not help.
	if denial := c.profile.Check(c.Name); denial != nil {
		return denial
	}
	write := iamWrites[strings.ToLower(c.Name)]
	for _, parameter := range write.names {
		name, err := c.sole(parameter)
		if err != nil {
			return err
		}
		if !iamName.MatchString(name) || !hasPrefixIn(g.doc.Spec.AWS.IAMPrefixes, name) {
			return g.refuse(c, "its %s begins with none of spec.aws.iamPrefixes; add the name's prefix to that list", parameter)
		}
	}
	if write.trust == "" {
		return nil
	}
	policy, err := c.sole(write.trust)
	if err != nil {
		return err
	}
	return g.checkTrust(c, policy)
}

// sole returns a parameter that the call must have in one spelling, and with no members.
func (c *call) sole(parameter string) (string, error) {
	spellings := 0
	for name := range c.Params {
		if top, _, _ := strings.Cut(name, "."); strings.EqualFold(top, parameter) {
			spellings++
		}
	}
	if spellings != 1 || !c.Params.Has(parameter) {
		return "", unclear("%s needs the parameter %s, once and in that spelling", c.Name, parameter)
	}
	return c.Params.Get(parameter), nil
}

func hasPrefixIn(prefixes []string, name string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return isUnder(prefix, name) })
}

// isUnder also takes the prefix without its last dash for a name, since Kubermatic calls a role kubernetes-ID.
func isUnder(prefix, name string) bool {
	return prefix != "" && name != "" && strings.HasPrefix(name+"-", prefix)
}

// checkProfileFields judges the fields that bind callers with a profile.
func checkProfileFields(doc *config.Credential, report *config.Report) {
	spec := doc.Spec.AWS
	for i, prefix := range spec.IAMPrefixes {
		field := fmt.Sprintf("spec.aws.iamPrefixes[%d]", i)
		covers := func(arn string) bool { // IAM ignores the case of names.
			return isUnder(strings.ToLower(prefix), strings.ToLower(awsname.ParseARN(arn).Name))
		}
		switch {
		case !iamName.MatchString(prefix):
			report.Errorf(doc.Origin, field, "must be the start of a name, such as kubernetes-, with no path and no *")
		case covers(spec.RoleARN), covers(spec.RevokerRoleARN):
			report.Errorf(doc.Origin, field,
				"covers roleARN or revokerRoleARN, so a caller could change the broker's own rights; use a longer prefix")
		}
	}
	for i, principal := range spec.TrustedPrincipals {
		if !isPrincipal(principal) {
			report.Errorf(doc.Origin, fmt.Sprintf("spec.aws.trustedPrincipals[%d]", i),
				"must be an account's id, a service, or the ARN of a role, a user or an identity provider, with no *")
		}
	}
	if len(spec.IAMPrefixes)+len(spec.TrustedPrincipals) > 0 && !slices.ContainsFunc(profiles.Names(), doc.UsesProfile) {
		report.Warnf(doc.Origin, "spec.aws", "has iamPrefixes or trustedPrincipals, which bind only callers with a "+
			"profile; give the platform's entry in spec.callers the profile platform")
	}
	for _, profile := range slices.Sorted(maps.Keys(doc.Spec.AddToProfiles)) {
		for i, pattern := range doc.Spec.AddToProfiles[profile] {
			if profiles.Check("aws", pattern) == nil { // Its form was checked with the document.
				checkAddition(doc, fmt.Sprintf("spec.addToProfiles.%.63s[%d]", profile, i), pattern, report)
			}
		}
	}
}

// checkAddition leaves a wildcard alone. Each call that fits one is judged when it is made.
func checkAddition(doc *config.Credential, field, pattern string, report *config.Report) {
	switch isOneAction := !strings.Contains(pattern, "*"); {
	case isOneAction && pattern != AssumeRole && isCredentialCall(pattern):
		report.Errorf(doc.Origin, field, "makes or shows a credential, so the broker never relays it; remove it")
	case isOneAction && escapesPrefixes(pattern):
		report.Errorf(doc.Origin, field, "could change IAM beyond spec.aws.iamPrefixes, so no profile can have it; remove it")
	default:
		checkPattern(doc, field, pattern, report)
	}
}
