package aws

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// This file checks spec.aws.policy. IAM's grammar can grow, so a value that does not fit it is only warned of.

const malformed = "; AWS will refuse each session with MalformedPolicyDocument"

var (
	actionForm   = regexp.MustCompile(`^(\*|[\w-]+:[\w*?-]+)$`)
	resourceForm = regexp.MustCompile(`^(\*|arn:.+)$`)
	sidForm      = regexp.MustCompile(`^[0-9A-Za-z]*$`)
	operatorForm = regexp.MustCompile(`(?i)^(ForAllValues:|ForAnyValue:)?(Null|Bool|BinaryEquals|(Not)?IpAddress` +
		`|(String|Arn)(Not)?(Equals|Like)|String(Not)?EqualsIgnoreCase` +
		`|(Numeric|Date)((Not)?Equals|(Less|Greater)Than(Equals)?))(IfExists)?$`)
)

// operatorStatements returns the statements of spec.aws.policy.
func (c checker) operatorStatements() []any {
	spec := c.doc.Spec.AWS
	if spec.Policy == nil {
		return nil
	}
	var policy map[string]any
	_ = json.Unmarshal(spec.Policy, &policy) // Anything but an object has no Statement.
	statements, ok := policy["Statement"].([]any)
	if one, single := policy["Statement"].(map[string]any); single {
		statements, ok = []any{one}, true
	}
	if !ok || len(statements) == 0 {
		c.errorf("policy", "must be an IAM policy with at least one Statement")
		return nil
	}
	c.knownKeys("policy", policy, "Version", "Id", "Statement")
	if version, set := policy["Version"]; set && version != policyVersion {
		c.errorf("policy.Version", "must be %s", policyVersion)
	}
	allows := len(spec.PolicyARNs) > 0
	for i, s := range statements {
		allows = c.statement(item("policy.Statement", i), s) != "Deny" || allows
	}
	c.sids(statements)
	if !allows {
		c.errorf("policy", "only denies, so sessions could do nothing; add an Allow statement")
	}
	return statements
}

// statement checks the shape of one of the operator's statements, and returns its effect.
func (c checker) statement(field string, value any) string {
	s, _ := value.(map[string]any)
	c.knownKeys(field, s, "Sid", "Effect", "Action", "NotAction", "Resource", "NotResource", "Condition")
	effect := fmt.Sprint(s["Effect"])
	if effect != "Allow" && effect != "Deny" {
		c.errorf(field+".Effect", "must be Allow or Deny")
	}
	for _, key := range []string{"Action", "Resource"} {
		if (s[key] == nil) == (s["Not"+key] == nil) {
			c.errorf(field+"."+key, "is needed, or else Not%s, but not both", key)
		}
		c.patterns(field, key, s)
		c.patterns(field, "Not"+key, s)
	}
	c.operators(field+".Condition", s["Condition"])
	return effect
}

func (c checker) knownKeys(field string, object map[string]any, known ...string) {
	for _, key := range slices.Sorted(maps.Keys(object)) {
		if !slices.Contains(known, key) {
			c.errorf(fmt.Sprintf("%s.%.64s", field, key),
				"unknown field; the fields here are %s", strings.Join(known, ", "))
		}
	}
}

// patterns checks a statement's actions or resources, under one key.
func (c checker) patterns(field, key string, s map[string]any) {
	if s[key] == nil {
		return
	}
	form, example := resourceForm, "an ARN"
	if strings.HasSuffix(key, "Action") {
		form, example = actionForm, "a whole service name and an action, such as ec2:Describe*"
	}
	values, isList := s[key].([]any)
	if !isList {
		values = []any{s[key]}
	}
	isWrong := func(value any) bool {
		text, _ := value.(string)
		return !form.MatchString(text)
	}
	if len(values) == 0 || slices.ContainsFunc(values, isWrong) {
		c.warnf(field+"."+key, "must have one or more values, each * or %s"+malformed, example)
	}
}

func (c checker) operators(field string, condition any) {
	operators, isObject := condition.(map[string]any)
	if condition != nil && !isObject {
		c.warnf(field, "must map operators, such as StringEquals, to keys and values"+malformed)
	}
	for _, operator := range slices.Sorted(maps.Keys(operators)) {
		if !operatorForm.MatchString(operator) {
			c.warnf(field, "%.64q is no operator of IAM's, such as StringEquals"+malformed, operator)
		}
	}
}

func (c checker) sids(statements []any) {
	seen := map[string]bool{}
	for i, value := range statements {
		s, _ := value.(map[string]any)
		sid, _ := s["Sid"].(string)
		if sid != "" && (seen[sid] || !sidForm.MatchString(sid)) {
			c.warnf(item("policy.Statement", i)+".Sid", "must be unique, and have only letters and digits"+malformed)
		}
		seen[sid] = true
	}
}
