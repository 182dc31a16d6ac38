package aws

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/iam/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/cloud/awsname"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/store"
)

var errNoRoom = errors.New(
	"the role's inline policies are at AWS's size limit; the rest is denied as older sessions expire, " +
		"or you can detach the role's permissions")

// revoker checks the fields for revoking, and returns IAM's endpoint unless it is AWS's usual one.
func (c checker) revoker(role awsname.ARN, stsEndpoint *string) *string {
	spec := c.doc.Spec.AWS
	switch revoker := awsname.ParseARN(spec.RevokerRoleARN); {
	case spec.RevokerRoleARN == "":
	case !awsname.IsRole(spec.RevokerRoleARN):
		c.errorf("revokerRoleARN",
			"must be the ARN of a role, such as arn:aws:iam::111122223333:role/credbroker-revoker")
	case role.Partition == "":
	case revoker.Partition != role.Partition || revoker.Account != role.Account:
		c.errorf("revokerRoleARN", "must be in the account of roleARN, whose policies it edits")
	case strings.EqualFold(revoker.Name, role.Name):
		c.errorf("revokerRoleARN", "must be a separate role: whoever may write a role's policies can widen it")
	}
	if spec.IAMEndpoint != "" {
		url, err := endpoint.Parse(spec.IAMEndpoint)
		if err != nil {
			c.errorf("iamEndpoint", "%v", err)
		}
		return new(url.String())
	}
	// What stands in for STS stands in for IAM: its sessions are nothing to AWS.
	if url, err := endpoint.Parse(sdk.ToString(stsEndpoint)); err == nil &&
		awsname.ParseHost(url.Host()).Service == "" {
		return stsEndpoint
	}
	return nil
}

func (m ownRole) Role() (string, bool) {
	return m.doc.Spec.AWS.RoleARN, m.doc.Spec.AWS.RevokerRoleARN != ""
}

func (m ownRole) Deny(ctx context.Context, r root.Root, name string, revoked []store.Lease) ([]store.Lease, error) {
	keys, err := m.assumeRevoker(ctx, r)
	if err != nil {
		return nil, fmt.Errorf("assuming the revoker role: %s", fault.From(err).Cause())
	}
	client := iam.New(iam.Options{
		Region: awsname.GlobalRegion("iam", m.stsRegion), BaseEndpoint: m.iamEndpoint,
		Credentials: credentials.StaticCredentialsProvider{Value: keys}, HTTPClient: m.client(),
		Retryer: sdk.NopRetryer{}, AppID: "credbroker",
	})
	var covered []store.Lease
	if len(revoked) > 0 {
		covered, err = m.putDenials(ctx, client, name, revoked)
	} else {
		_, err = client.DeleteRolePolicy(ctx, &iam.DeleteRolePolicyInput{RoleName: &m.role.Name, PolicyName: &name})
		if is[*types.NoSuchEntityException](err) {
			err = nil
		}
	}
	if err != nil && !errors.Is(err, errNoRoom) {
		err = fmt.Errorf("%s; the revoker role needs iam:PutRolePolicy and iam:DeleteRolePolicy on the role",
			recordable(err.Error(), keys.SecretAccessKey, keys.SessionToken))
	}
	return covered, err
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// putDenials tries smaller policies while IAM says that the role has no room. It
// never writes one that would let a denied session work again.
func (m ownRole) putDenials(
	ctx context.Context, client *iam.Client, name string, revoked []store.Lease,
) ([]store.Lease, error) {
	denied := func(leases []store.Lease) int {
		return len(slices.DeleteFunc(slices.Clone(leases), func(l store.Lease) bool { return l.Denied.IsZero() }))
	}
	for budget := denyBudget; ; {
		policy, covered := denyPolicy(revoked, budget)
		if len(covered) == 0 || denied(covered) < denied(revoked) {
			return nil, errNoRoom
		}
		_, err := client.PutRolePolicy(ctx,
			&iam.PutRolePolicyInput{RoleName: &m.role.Name, PolicyName: &name, PolicyDocument: &policy})
		switch {
		case is[*types.LimitExceededException](err):
			budget = len(policy) * 3 / 4
		case err != nil:
			return nil, err
		case len(covered) < len(revoked):
			return covered, errNoRoom
		default:
			return covered, nil
		}
	}
}

// assumeRevoker returns a session that can edit this one role's policies. It never leaves the broker.
func (m ownRole) assumeRevoker(ctx context.Context, r root.Root) (sdk.Credentials, error) {
	keys, err := m.keys(ctx, r)
	if err != nil {
		return sdk.Credentials{}, err
	}
	spec := m.doc.Spec.AWS
	policy, _ := json.Marshal(document{policyVersion, []any{ // It holds only strings.
		statement{
			Effect: "Allow", Action: []string{"iam:PutRolePolicy", "iam:DeleteRolePolicy"},
			Resource: spec.RoleARN,
		},
	}})
	in := &sts.AssumeRoleInput{
		RoleArn: &spec.RevokerRoleARN, RoleSessionName: new("credbroker-revoker"), Policy: new(string(policy)),
		DurationSeconds: new(int32(minTTL / time.Second)),
	}
	if spec.ExternalID != "" {
		in.ExternalId = &spec.ExternalID
	}
	out, err := m.sts(credentials.StaticCredentialsProvider{Value: keys}).AssumeRole(ctx, in)
	if err != nil {
		return sdk.Credentials{}, m.explain(err, keys.AccessKeyID, keys.SecretAccessKey, keys.SessionToken)
	}
	s, err := m.session(out, keys, minTTL)
	if err != nil {
		return sdk.Credentials{}, err
	}
	return sdk.Credentials{
		AccessKeyID: s.KeyID, SecretAccessKey: s.AWS.SecretAccessKey.Reveal(),
		SessionToken: s.AWS.SessionToken.Reveal(),
	}, nil
}
