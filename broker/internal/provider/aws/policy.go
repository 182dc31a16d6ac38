package aws

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/credbroker/credbroker/internal/cloud/awsname"
)

const (
	policyVersion = "2012-10-17"
	maxPolicySize = 2048
)

var (
	// globalServices count as one fixed region, wherever they are called from.
	globalServices = []string{"cloudfront", "iam", "organizations", "route53"}
	chaining       = []string{"sts:Assume*", "sts:GetFederationToken"}
	// iamWrites spares iam:PassRole, which launching a machine needs, and reading.
	iamWrites = []string{
		"iam:Add*", "iam:Attach*", "iam:Change*", "iam:Create*", "iam:Deactivate*", "iam:Delete*", "iam:Detach*",
		"iam:Enable*",
		"iam:Put*", "iam:Remove*", "iam:Reset*", "iam:Set*", "iam:Tag*", "iam:Untag*", "iam:Update*", "iam:Upload*",
	}
	vpcEndpointForm = regexp.MustCompile(`^vpce-[0-9a-f]+$`)
)

type document struct {
	Version   string
	Statement []any
}

// A statement has no Sid, since every character counts towards the limit.
type statement struct {
	Effect      string
	Action      any       `json:",omitempty"`
	NotAction   any       `json:",omitempty"`
	Resource    any       `json:",omitempty"`
	NotResource any       `json:",omitempty"`
	Condition   condition `json:",omitempty"`
}

// A condition maps an operator and a key to values.
type condition map[string]map[string]any

// sessionPolicy returns the operator's policy with the confinement added.
func (c checker) sessionPolicy(role awsname.ARN, r reach) string {
	statements := c.operatorStatements()
	for _, s := range slices.Concat(confineReach(r), c.confinePassRole(role), c.confineNetwork(),
		c.confineMetadata(role)) {
		s.Effect = "Deny"
		if s.Resource == nil && s.NotResource == nil {
			s.Resource = "*"
		}
		statements = append(statements, s)
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(document{policyVersion, statements}); err != nil {
		c.errorf("policy", "cannot be written as JSON: %v", err)
	}
	policy := strings.TrimSpace(text.String())
	if size := utf8.RuneCountInString(policy); size > maxPolicySize {
		c.errorf("policy",
			"comes to %d characters with the confinement added, over AWS's limit of %d; "+
				"move statements to policyARNs, or shorten the lists",
			size, maxPolicySize)
	} else if strings.ContainsFunc(policy, func(r rune) bool { return r > 0xff }) {
		c.errorf("policy", "has a character outside Latin-1, which AWS refuses; remove it")
	}
	return policy
}

func confineReach(r reach) []statement {
	anywhere := []string{"iam:PassRole", "iam:GetInstanceProfile"} // Controllers need both to launch a machine.
	for _, service := range globalServices {
		if slices.Contains(r.services, service) {
			anywhere = append(anywhere, service+":*")
		}
	}
	out := []statement{{
		NotAction: anywhere,
		Condition: condition{"StringNotEquals": {"aws:RequestedRegion": r.regions}},
	}}
	var escapes []string
	if !slices.Contains(r.services, "sts") {
		escapes = append(escapes, chaining...)
	}
	if !slices.Contains(r.services, "iam") {
		escapes = append(escapes, iamWrites...)
	}
	if escapes != nil {
		out = append(out, statement{Action: escapes})
	}
	return out
}

func (c checker) confinePassRole(role awsname.ARN) []statement {
	roles := c.doc.Spec.AWS.PassRoles
	if roles == nil {
		c.report.Warnf(c.doc.Origin, "spec.aws.passRoles",
			"is missing, so a tenant can boot a machine with any role that the Credential may pass; "+
				"list the nodes' role ARNs, or [] for none")
		return nil
	}
	if len(roles) == 0 {
		return []statement{{Action: "iam:PassRole"}}
	}
	for i, text := range roles {
		if arn := awsname.ParseARN(text); arn.Kind != "role" ||
			role.Partition != "" && arn.Partition != role.Partition {
			c.errorf(item("passRoles", i),
				"must be the ARN of a role in roleARN's partition (not of an instance profile); its name may hold a *")
		} else if strings.HasSuffix(text, ":role/*") {
			c.report.Warnf(c.doc.Origin, "spec.aws.passRoles",
				"lets a tenant boot a machine with any role of the account; name the nodes' roles")
		}
	}
	return []statement{{Action: "iam:PassRole", NotResource: roles}}
}

// confineNetwork writes one statement, so that a request may come from either list.
func (c checker) confineNetwork() []statement {
	spec := c.doc.Spec.AWS
	when := condition{}
	if spec.SourceIPs != nil {
		c.each("sourceIPs", spec.SourceIPs, "an address or a range, such as 203.0.113.0/24", func(s string) bool {
			_, rangeErr := netip.ParsePrefix(s)
			addr, addrErr := netip.ParseAddr(s)
			return rangeErr == nil || addrErr == nil && addr.Zone() == ""
		})
		when["NotIpAddress"] = map[string]any{"aws:SourceIp": spec.SourceIPs}
	}
	if spec.SourceVPCEndpoints != nil {
		c.each("sourceVPCEndpoints", spec.SourceVPCEndpoints,
			"the id of a VPC endpoint, such as vpce-0a1b2c3d", vpcEndpointForm.MatchString)
		when["StringNotEquals"] = map[string]any{"aws:SourceVpce": spec.SourceVPCEndpoints}
	}
	if len(when) == 0 {
		return nil
	}
	when["BoolIfExists"] = map[string]any{"aws:ViaAWSService": "false"}
	return []statement{{Action: "*", Condition: when}}
}

func (c checker) each(field string, list []string, what string, valid func(string) bool) {
	if len(list) == 0 {
		c.errorf(field, "is empty; list %s, or remove the field to set no limit", what)
	}
	for i, s := range list {
		if !valid(s) {
			c.errorf(item(field, i), "must be %s", what)
		}
	}
}

func (c checker) confineMetadata(role awsname.ARN) (out []statement) {
	spec := c.doc.Spec.AWS
	launch := func(when condition) statement {
		return statement{
			Action: "ec2:RunInstances", Resource: "arn:" + role.Partition + ":ec2:*:*:instance/*",
			Condition: when,
		}
	}
	if spec.RequireIMDSv2 {
		out = append(out, launch(condition{"StringNotEquals": {"ec2:MetadataHttpTokens": "required"}}))
	}
	if hops := spec.MaxHopLimit; hops != nil {
		if *hops < 1 || *hops > 64 {
			c.errorf("maxHopLimit", "must be from 1 to 64")
		}
		out = append(out,
			launch(condition{"NumericGreaterThan": {"ec2:MetadataHttpPutResponseHopLimit": strconv.Itoa(*hops)}}))
	}
	if out != nil { // Or a machine could be loosened after its launch.
		out = append(out,
			statement{Action: []string{"ec2:ModifyInstanceMetadataOptions", "ec2:ModifyInstanceMetadataDefaults"}})
	}
	return out
}

// operatorStatements returns the part of the policy that allows. A session gets
// only what both its role and its policies allow.
func (c checker) operatorStatements() []any {
	spec := c.doc.Spec.AWS
	if spec.Policy == nil && len(spec.PolicyARNs) == 0 {
		return []any{statement{Effect: "Allow", Action: "*", Resource: "*"}}
	}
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
	}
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
