package aws

import (
	"bytes"
	"encoding/json"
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
	// iamAllowed is all that a session may do with IAM, unless IAM is paired. Launching a machine passes a role.
	iamAllowed = []string{"iam:Get*", "iam:List*", "iam:PassRole"}
	// iamOthers stands in for "all of IAM but iamAllowed", which a Deny statement cannot say. It leaves out X and Y,
	// so that it takes no more of the size limit than a document's author could count on.
	iamOthers = []string{
		"iam:A*", "iam:B*", "iam:C*", "iam:D*", "iam:E*", "iam:F*", "iam:Gen*", "iam:H*", "iam:I*", "iam:J*", "iam:K*",
		"iam:M*", "iam:N*", "iam:O*", "iam:Pu*", "iam:Q*", "iam:R*", "iam:S*", "iam:T*", "iam:U*", "iam:V*", "iam:W*",
		"iam:Z*",
	}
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
	statements := c.allowed(r)
	for _, s := range slices.Concat(c.confineReach(r), c.confinePassRole(role), c.confineNetwork(),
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
	inARNs := len(strings.Join(c.doc.Spec.AWS.PolicyARNs, ""))
	if size := utf8.RuneCountInString(policy); size > maxPolicySize {
		c.errorf("policy",
			"comes to %d characters with the confinement added, over AWS's limit of %d; "+
				"move statements to policyARNs, or shorten the lists",
			size, maxPolicySize)
	} else if size+inARNs > maxPolicySize {
		c.errorf("policyARNs",
			"come to %d characters with the confinement and spec.aws.policy, "+
				"over AWS's limit of %d for them together; "+
				"merge some policies, or shorten their names and the lists",
			size+inARNs, maxPolicySize)
	} else if strings.ContainsFunc(policy, func(r rune) bool { return r > 0xff }) {
		c.errorf("policy", "has a character outside Latin-1, which AWS refuses; remove it")
	}
	return policy
}

func (c checker) hasOwnPolicy() bool {
	return c.doc.Spec.AWS.Policy != nil || len(c.doc.Spec.AWS.PolicyARNs) > 0
}

// allowed returns the part of the policy that allows. A session gets only what both its role and its policies allow.
func (c checker) allowed(r reach) []any {
	switch {
	case c.hasOwnPolicy():
		return c.operatorStatements()
	case slices.Contains(r.services, "iam"):
		return []any{statement{Effect: "Allow", Action: "*", Resource: "*"}}
	}
	return []any{
		statement{Effect: "Allow", NotAction: "iam:*", Resource: "*"},
		statement{Effect: "Allow", Action: iamAllowed, Resource: "*"},
	}
}

func (c checker) confineReach(r reach) []statement {
	anywhere := slices.Clone(iamAllowed)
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
		escapes = append(escapes, "sts:*") // AWS answers GetCallerIdentity even if it is denied.
	}
	if !slices.Contains(r.services, "iam") && c.hasOwnPolicy() {
		escapes = append(escapes, iamOthers...)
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
