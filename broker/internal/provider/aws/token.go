package aws

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/aws-sdk-go-v2/service/sts/types"

	"github.com/credbroker/credbroker/internal/cloud/awsname"
)

// This file checks what STS packs into a session's token beside the inline policy.

// AWS's limits.
const (
	maxTags       = 50
	maxPolicyARNs = 10
	maxTokenSize  = 4096
)

const (
	// tokenRoom is an estimate of the text that fits with no compression, since AWS does not publish the format.
	// A token is base64, and STS's own part takes some hundred bytes.
	tokenRoom = maxTokenSize*3/4 - 512
	// nearlyFull is the percentage of maxTokenSize from which the operator is warned.
	nearlyFull = 90
)

var tagForm = regexp.MustCompile(`^[\p{L}\p{Z}\p{N}_.:/=+@-]*$`)

// podIdentityTags are transitive: each session that a pod identity's session makes has them too.
var podIdentityTags = []string{
	"eks-cluster-arn", "eks-cluster-name",
	"kubernetes-namespace", "kubernetes-pod-name", "kubernetes-pod-uid", "kubernetes-service-account",
}

func (c checker) policyARNs(role awsname.ARN) (out []types.PolicyDescriptorType) {
	arns := c.doc.Spec.AWS.PolicyARNs
	if len(arns) > maxPolicyARNs {
		c.errorf("policyARNs", "has more than AWS's limit of %d; merge some", maxPolicyARNs)
	}
	for i, text := range arns {
		if arn := awsname.ParseARN(text); arn.Kind != "policy" || strings.Contains(text, "*") {
			c.errorf(item("policyARNs", i),
				"must be the ARN of a managed policy, such as arn:aws:iam::111122223333:policy/machines")
		} else if role.Partition != "" &&
			(arn.Partition != role.Partition || arn.Account != role.Account && arn.Account != "aws") {
			c.errorf(item("policyARNs", i),
				"must be a policy of the role's account, or one of AWS's own in its partition")
		}
		out = append(out, types.PolicyDescriptorType{Arn: &text})
	}
	return out
}

func (c checker) tags() (out []types.Tag) {
	tags := c.doc.Spec.AWS.Tags
	if len(tags) > maxTags {
		c.errorf("tags", "has more than AWS's limit of %d; remove some", maxTags)
	}
	seen := map[string]bool{}
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		folded, value := strings.ToLower(key), tags[key]
		switch {
		case key == "" || len([]rune(key)) > 128 || len([]rune(value)) > 256 || !tagForm.MatchString(key+value):
			c.errorf("tags",
				"%.128q: a key has 1 to 128, and a value up to 256, letters, digits, spaces and _.:/=+@-", key)
		case strings.HasPrefix(folded, "aws:") || seen[folded]:
			c.errorf("tags", "%q: a key may not begin with aws:, or differ from another only in case; rename it", key)
		case c.doc.Spec.From.Ambient != nil && slices.Contains(podIdentityTags, folded):
			c.warnf("tags",
				"%q is a tag that EKS Pod Identity passes on, and AWS refuses to set it again; rename it", key)
		}
		seen[folded] = true
		out = append(out, types.Tag{Key: &key, Value: &value})
	}
	return out
}

// tokenSize only warns, since STS compresses the text by an amount that cannot be known here.
func (c checker) tokenSize(policy string) {
	spec := c.doc.Spec.AWS
	size := len(policy) + len(strings.Join(spec.PolicyARNs, ""))
	for key, value := range spec.Tags {
		size += len(key) + len(value)
	}
	if size > tokenRoom && len(spec.Tags) > 0 {
		c.warnf("tags", "come to %d bytes with the session policies, and may not fit in a session token, which has at "+
			"most %d; shorten them, or see how full the token is with 'credctl probe'", size, maxTokenSize)
	}
}

// tokenPercent returns how full a session's token is. An older STS, or an emulator, says less about that.
func tokenPercent(out *sts.AssumeRoleOutput) int32 {
	packed := sdk.ToInt32(out.PackedPolicySize) //nolint:staticcheck // It is all that an older STS sends.
	size := min(len(sdk.ToString(out.Credentials.SessionToken)), maxTokenSize)
	measured := int32((size*100 + maxTokenSize - 1) / maxTokenSize) //nolint:gosec // It is at most 100.
	return cmp.Or(sdk.ToInt32(out.SessionTokenUtilization), max(packed, measured))
}
