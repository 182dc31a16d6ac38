package aws

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/provider/aws/actions"
	"github.com/credbroker/credbroker/internal/cloud/awsname"
	"github.com/credbroker/credbroker/internal/fault"
)

// accountTimeout bounds the broker's own call to STS, which a relayed call waits for.
const accountTimeout = 10 * time.Second

// profileOf returns nil for a caller that has no profile.
func (m *minter) profileOf(call *provider.Call) *actions.Profile {
	if len(call.Grant.Profiles()) == 0 {
		return nil
	}
	return &actions.Profile{
		Check:   call.Grant.CheckOperation,
		Account: func() (string, error) { return m.account(call.Session) },
	}
}

// account returns the id of the account that a session acts in. Only STS knows a bare key's. The answer is not kept,
// since it is needed only when a role's trust policy is written.
func (m *minter) account(s *provider.Session) (string, error) {
	if m.roleARN != "" {
		return awsname.ParseARN(m.roleARN).Account, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), accountTimeout)
	defer cancel()
	keys := keyOf(s).reveal()
	identity, err := m.sts(credentials.StaticCredentialsProvider{Value: keys}).GetCallerIdentity(ctx, nil)
	if err != nil {
		return "", m.explain(err, keys.AccessKeyID, keys.SecretAccessKey, keys.SessionToken)
	}
	if identity.Account == nil {
		return "", fault.New(fault.UpstreamRefused,
			"STS did not say which account the key is of; list that account in spec.aws.trustedPrincipals")
	}
	return *identity.Account, nil
}
