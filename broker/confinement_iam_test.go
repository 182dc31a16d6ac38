package broker_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/providers/profiles"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

const allowsAll = `    policy: {Statement: {Effect: Allow, Action: "*", Resource: "*"}}` + "\n"

func sessionPolicyOf(t *testing.T, document string) (policy string) {
	t.Helper()
	bubble(t, func(_ *testing.T, r *Rig) {
		r.Configure(document)
		r.Start().As(Subject("acme")).Get("acme")
		policy = lastCall(r).Form.Get("Policy")
	})
	return policy
}

// atAWS is a call from eu-central-1. AWS counts one to IAM as us-east-1.
func atAWS(action, resource string) Access {
	if strings.HasPrefix(action, "iam:") {
		return access(action, resource, "aws:RequestedRegion", "us-east-1")
	}
	return access(action, resource)
}

func TestConfinementSaysWhatIsAllowedOfIAMAndSTS(t *testing.T) {
	const (
		// Cluster API's and Gardener's reads.
		reads = "iam:GetRole iam:GetRolePolicy iam:GetPolicy iam:GetInstanceProfile iam:ListAttachedRolePolicies " +
			"iam:GetOpenIDConnectProvider iam:ListOpenIDConnectProviders"
		// Each other verb in IAM's model, and some that it does not have.
		verbs = "Accept Acquire Add Associate Attach Change Create Deactivate Delete Detach Disable Enable Generate Put " +
			"Reject Remove Reset Resync Send Set Simulate Tag Untag Update Upload Bind Import Modify Zero"
		// A Deny statement has no room for these.
		furtherVerbs = " Grant Link Provision Yield"
		sts          = "sts:AssumeRole sts:AssumeRoot sts:GetScopedCredentials sts:GetWebIdentityToken " +
			"sts:GetDelegatedAccessToken sts:GetServiceBearerToken sts:SomethingNew"
		inIAMsRegion = "    regions: [us-east-1]\n"
	)
	for more, denied := range map[string]string{
		"": verbs + furtherVerbs, inIAMsRegion: verbs + furtherVerbs, allowsAll: verbs + furtherVerbs,
		allowsAll + inIAMsRegion: verbs,
	} {
		policy := sessionPolicyOf(t, Credential("acme")+more)
		want := func(allowed bool, action string) {
			if (Evaluate(t, policy, atAWS(action, "*")) == "Allow") != allowed {
				t.Errorf("%s should be allowed: %v, by %s", action, allowed, policy)
			}
		}
		for _, action := range strings.Fields(reads) {
			want(true, action)
		}
		for _, verb := range strings.Fields(denied) {
			want(false, "iam:"+verb+"Thing")
		}
		for _, action := range strings.Fields(sts) {
			want(false, action)
		}
	}
}

// A document that filled the limit in the first release must still load.
func TestConfinementTakesNoMoreRoomThanWasReleased(t *testing.T) {
	for paired, released := range map[string]int{
		"": 599, ", " + awsSTS: 560, ", https://iam.amazonaws.com": 393, ", https://iam.amazonaws.com, " + awsSTS: 310,
	} {
		for _, own := range []string{"", allowsAll} {
			if policy := sessionPolicyOf(t, Credential("acme", Endpoint, Endpoint+paired)+own); len(policy) > released {
				t.Errorf("%d characters, where %d were enough: %s", len(policy), released, policy)
			}
		}
	}
}

func TestEveryLimitFitsAtOnce(t *testing.T) {
	roles := "passRoles: [" + Role("nodes.cluster-api-provider-aws.sigs.k8s.io") + ", " + Role("control-plane-*") + "]"
	sessionPolicyOf(t, Credential("acme", "passRoles: []", roles)+`    regions: [eu-west-1, us-east-1]
    sourceIPs: [203.0.113.0/24, 198.51.100.7]
    sourceVPCEndpoints: [vpce-0a1b2c3d4e5f6a7b8]
    requireIMDSv2: true
    maxHopLimit: 3
    policyARNs:
      - arn:aws:iam::111122223333:policy/controllers.cluster-api-provider-aws.sigs.k8s.io
      - arn:aws:iam::111122223333:policy/controllers-eks.cluster-api-provider-aws.sigs.k8s.io
`)
}

func TestManualsRoleFitsEachController(t *testing.T) {
	page, err := os.ReadFile("../docs/aws.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "\n## The role's permissions\n")
	blocks := regexp.MustCompile("(?s)```json\n(.*?)```").FindAllStringSubmatch(section, 2)
	base, forClusterAPI := blocks[0][1], blocks[1][1]
	confinement := sessionPolicyOf(t, Credential("acme", "passRoles: []", "passRoles: ["+Role("nodes")+"]"))

	fits := func(controller string, actions []string, policies ...string) {
		for _, action := range append(actions, "iam:PassRole") {
			a, allowed := atAWS(action, Role("nodes")), false
			for _, policy := range policies {
				allowed = allowed || Evaluate(t, policy, a) == "Allow"
			}
			if !allowed || Evaluate(t, confinement, a) != "Allow" {
				t.Errorf("%s cannot call %s; the role allows it: %v", controller, action, allowed)
			}
		}
	}
	// The calls in the sources of machine-controller (f1068332) and machine-controller-manager-provider-aws (9dd2b7a8).
	fits("machine-controller", strings.Fields(`ec2:CancelSpotInstanceRequests ec2:CreateTags ec2:DescribeAvailabilityZones
		ec2:DescribeImages ec2:DescribeInstanceTypes ec2:DescribeInstances ec2:DescribeRegions ec2:DescribeSecurityGroups
		ec2:DescribeVpcAttribute ec2:DescribeVpcs ec2:RunInstances ec2:TerminateInstances`), base)
	fits("Gardener", strings.Fields(`ec2:AssignIpv6Addresses ec2:CreateTags ec2:DescribeImages ec2:DescribeInstances
		ec2:ModifyNetworkInterfaceAttribute ec2:RunInstances ec2:TerminateInstances`), base)

	// IAM asks for more than a call's own name where it tags what it makes, and has another name for HeadObject.
	all := []string{"secretsmanager:TagResource", "ssm:AddTagsToResource"}
	for _, action := range profiles.Patterns("aws", profiles.MachineController) {
		if !strings.HasPrefix(action, "sts:") {
			all = append(all, strings.Replace(action, "s3:HeadObject", "s3:GetObject", 1))
		}
	}
	fits("Cluster API", all, base, forClusterAPI)
}
