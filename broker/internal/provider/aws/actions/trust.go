package actions

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	strictjson "sigs.k8s.io/json"
)

// IAM's own limit on a trust policy is a few thousand characters, without spaces.
const (
	maxTrustPolicy   = 16 << 10
	maxTrustBrackets = 500
)

var (
	// plainPolicy leaves out \ and %, with which one text has two readings.
	plainPolicy = regexp.MustCompile(`^[\t\n\r -$&-\[\]-~]*$`)

	// identityForm captures the account of an id, or of the ARN of an account, a role, a user or a session.
	identityForm = regexp.MustCompile(`^(?:(\d{12})|arn:[a-z-]+:(?:iam|sts)::(\d{12}):` +
		`(?:root|(?:role|user|assumed-role)/[\w+=,.@/-]+))$`)
	providerForm = regexp.MustCompile(`^arn:[a-z-]+:iam::\d{12}:(oidc|saml)-provider/[\w.:/-]+$`)
	serviceForm  = regexp.MustCompile(`^([a-z0-9-]+\.)+amazonaws\.com(\.cn)?$`)
	// gateways are the services whose job is to give a role's credentials to machines outside AWS.
	gateways = regexp.MustCompile(`(^|\.)(rolesanywhere|credentials\.iot)\.`)
)

func isPrincipal(text string) bool {
	return identityForm.MatchString(text) || providerForm.MatchString(text) || serviceForm.MatchString(text)
}

// A principal is someone whom a trust policy lets in.
type principal struct{ kind, name string }

// checkTrust refuses a trust policy that lets in anyone but AWS's services, the account itself and trustedPrincipals.
// It gives no credit for a condition or a Deny.
func (g *Guard) checkTrust(c *call, policy string) error {
	principals, ok := readTrustPolicy(policy)
	if !ok {
		return unclear("the trust policy of %s could be read in two ways; send up to %d KiB of JSON in ASCII, with no "+
			`\, %% or null, each key once, and only Sid, Effect, Principal, Action and Condition in a statement`,
			c.Name, maxTrustPolicy>>10)
	}
	outsider := g.refuse(c, "its trust policy has a principal that is neither a service of AWS nor of the role's own "+
		"account; if you trust it, add it to spec.aws.trustedPrincipals")
	listed := g.doc.Spec.AWS.TrustedPrincipals
	var accounts []string
	for _, p := range principals {
		identity := identityForm.FindStringSubmatch(p.name)
		switch {
		case slices.Contains(listed, p.name):
		case p.kind == "Service" && serviceForm.MatchString(p.name) && !gateways.MatchString(p.name):
		case p.kind != "AWS" || identity == nil: // Even the account's own identity provider vouches for outsiders.
			return outsider
		case !slices.Contains(listed, cmp.Or(identity[1], identity[2])):
			accounts = append(accounts, cmp.Or(identity[1], identity[2]))
		}
	}
	if accounts == nil {
		return nil
	}
	own, err := c.profile.Account()
	if err != nil {
		return err
	}
	if slices.ContainsFunc(accounts, func(account string) bool { return account != own }) {
		return outsider
	}
	return nil
}

// readTrustPolicy returns the principals of the statements that allow. It fails for all but the plainest policy.
func readTrustPolicy(text string) (principals []principal, ok bool) {
	if len(text) > maxTrustPolicy || strings.Count(text, "[")+strings.Count(text, "{") > maxTrustBrackets ||
		!plainPolicy.MatchString(text) {
		return nil, false
	}
	var policy map[string]any
	repeated, err := strictjson.UnmarshalStrict([]byte(text), &policy)
	if err != nil || len(repeated) > 0 || !hasOnly(policy, "Version", "Id", "Statement") {
		return nil, false
	}
	for _, item := range oneOrMore(policy["Statement"]) {
		statement, _ := item.(map[string]any)
		if !hasOnly(statement, "Sid", "Effect", "Principal", "Action", "Condition") {
			return nil, false
		}
		effect, _ := statement["Effect"].(string)
		if effect == "Deny" {
			continue
		}
		allowed, ok := readPrincipals(statement["Principal"])
		if effect != "Allow" || !ok {
			return nil, false
		}
		principals = append(principals, allowed...)
	}
	return principals, true
}

func readPrincipals(value any) (principals []principal, ok bool) {
	if everyone, isText := value.(string); isText {
		return []principal{{name: everyone}}, everyone == "*"
	}
	byKind, _ := value.(map[string]any)
	for _, kind := range slices.Sorted(maps.Keys(byKind)) {
		for _, item := range oneOrMore(byKind[kind]) {
			name, isText := item.(string)
			if !isText {
				return nil, false
			}
			principals = append(principals, principal{kind, name})
		}
	}
	return principals, principals != nil && hasOnly(byKind, "AWS", "Service", "Federated", "CanonicalUser")
}

// oneOrMore reads a value that IAM takes either alone or in a list.
func oneOrMore(value any) []any {
	if items, isList := value.([]any); isList {
		return items
	}
	return []any{value}
}

// hasOnly reports whether an object exists, and has no other keys than the given ones.
func hasOnly(object map[string]any, keys ...string) bool {
	for key := range object {
		if !slices.Contains(keys, key) {
			return false
		}
	}
	return object != nil
}
