package broker_test

import (
	"strings"
	"testing"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// access builds a call in eu-central-1, with further condition keys in pairs.
func access(action, resource string, keys ...string) Access {
	a := Access{Action: action, Resource: resource, Keys: map[string]string{"aws:RequestedRegion": "eu-central-1"}}
	for i := 0; i < len(keys); i += 2 {
		a.Keys[keys[i]] = keys[i+1]
	}
	return a
}

func TestConfinement(t *testing.T) {
	const (
		region   = "aws:RequestedRegion"
		run      = "ec2:RunInstances"
		instance = "arn:aws:ec2:eu-central-1:111122223333:instance/*"
		tokens   = "ec2:MetadataHttpTokens"
		hops     = "ec2:MetadataHttpPutResponseHopLimit"
	)
	paired := func(more string) string { return Credential("acme", Endpoint, Endpoint+", "+more) }
	for name, c := range map[string]struct {
		document        string
		allowed, denied []Access
	}{
		"default": {
			Credential("acme"),
			[]Access{access(run, instance), access("iam:GetInstanceProfile", "*", region, "us-east-1")},
			[]Access{access(run, instance, region, "us-east-1"), access("sts:AssumeRole", "*"), access("iam:PassRole", Role("nodes"))},
		},
		"IAM's own region": {
			Credential("acme") + "    regions: [us-east-1]\n",
			[]Access{access(run, instance), access(run, instance, region, "us-east-1"), access("iam:GetInstanceProfile", "*", region, "us-east-1")},
			[]Access{
				access(run, instance, region, "us-west-2"), access("iam:CreateAccessKey", "*", region, "us-east-1"),
				access("iam:UpdateAssumeRolePolicy", "*", region, "us-east-1"), access("iam:AttachRolePolicy", "*", region, "us-east-1"),
			},
		},
		"STS paired": {
			paired("https://sts.eu-central-1.amazonaws.com"),
			[]Access{access("sts:AssumeRole", "*")},
			[]Access{access("sts:AssumeRole", "*", region, "us-east-1"), access("iam:CreateUser", "*")},
		},
		"IAM paired": {
			paired("https://iam.amazonaws.com"),
			[]Access{access("iam:CreateRole", "*", region, "us-east-1")},
			[]Access{access(run, instance, region, "us-east-1"), access("sts:AssumeRole", "*"), access("iam:PassRole", Role("nodes"))},
		},
		"a bucket named iam": {
			paired("https://iam.s3.eu-central-1.amazonaws.com, https://sts.us-east-1.tenant.example"),
			nil,
			[]Access{access("iam:CreateUser", "*"), access("sts:AssumeRole", "*"), access(run, instance, region, "us-east-1")},
		},
		"passRoles": {
			Credential("acme", "passRoles: []", "passRoles: ["+Role("nodes-*")+"]"),
			[]Access{access("iam:PassRole", Role("nodes-a")), access("iam:PassRole", Role("nodes-a"), region, "us-east-1")},
			[]Access{access("iam:PassRole", Role("admin"))},
		},
		"network": {
			Credential("acme") + "    sourceIPs: [203.0.113.0/24]\n    sourceVPCEndpoints: [vpce-01]\n",
			[]Access{
				access(run, instance, "aws:SourceIp", "203.0.113.9"), access(run, instance, "aws:SourceVpce", "vpce-01"),
				access("kms:Decrypt", "*", "aws:ViaAWSService", "true"),
			},
			[]Access{
				access(run, instance, "aws:SourceIp", "198.51.100.1", "aws:ViaAWSService", "false"),
				access(run, instance, "aws:SourceVpce", "vpce-02"),
			},
		},
		"metadata": {
			Credential("acme") + "    requireIMDSv2: true\n    maxHopLimit: 3\n",
			[]Access{access(run, instance, tokens, "required", hops, "3"), access(run, "arn:aws:ec2:eu-central-1:111122223333:subnet/s")},
			[]Access{
				access(run, instance, tokens, "optional"), access(run, instance), access(run, instance, tokens, "required", hops, "4"),
				access("ec2:ModifyInstanceMetadataOptions", instance),
			},
		},
		"the operator's policy": {
			Credential("acme") + `    policy: '{"Statement": {"Effect": "Allow", "Action": ["ec2:*", "sts:*"], "Resource": "*"}}'` + "\n",
			[]Access{access(run, instance)},
			[]Access{access("s3:GetObject", "*"), access("sts:AssumeRole", "*"), access(run, instance, region, "us-east-1")},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := New(t, "acme")
			r.Configure(c.document)
			r.Start().As(Subject("acme")).Get("acme")
			policy := lastCall(r).Form.Get("Policy")
			for _, a := range c.allowed {
				if Evaluate(t, policy, a) != "Allow" {
					t.Errorf("%v is denied by %s", a, policy)
				}
			}
			for _, a := range c.denied {
				if Evaluate(t, policy, a) == "Allow" {
					t.Errorf("%v is allowed by %s", a, policy)
				}
			}
		})
	}
}

func TestPolicyAtTheLimit(t *testing.T) {
	document := func(padding int) string {
		return Credential("acme") + "    policy: {Statement: [{Effect: Allow, Action: '*', Resource: 'x" + strings.Repeat("x", padding) + "'}]}\n"
	}
	r := New(t, "acme")
	r.Configure(document(0))
	acme := r.Start().As(Subject("acme"))
	acme.Get("acme")
	room := 2048 - len(lastCall(r).Form.Get("Policy"))

	r.Configure(document(room))
	if acme.Get("acme"); len(lastCall(r).Form.Get("Policy")) != 2048 {
		t.Errorf("the policy has %d characters", len(lastCall(r).Form.Get("Policy")))
	}
	Contains(t, check(t, document(room+1)).Error(), "comes to 2049 characters with the confinement added")
}
