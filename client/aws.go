package client

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// AWS returns a [Source] as a provider for the AWS SDK.
func (c *Client) AWS(reference, endpoint string) aws.CredentialsProvider {
	return awsProvider{c.Source(reference, endpoint)}
}

type awsProvider struct{ source *Source }

func (p awsProvider) Retrieve(ctx context.Context) (aws.Credentials, error) {
	c, err := p.source.Get(ctx)
	if err != nil {
		return aws.Credentials{}, err
	}
	if c.AWS == nil {
		return aws.Credentials{}, invalid(fmt.Errorf("the Credential %q is not for AWS", c.Name))
	}
	return aws.Credentials{
		AccessKeyID:     c.AWS.AccessKeyID,
		SecretAccessKey: c.AWS.SecretAccessKey.Reveal(),
		SessionToken:    c.AWS.SessionToken.Reveal(),
		Source:          "credbroker",
		CanExpire:       true,
		Expires:         c.SDKExpiry(),
	}, nil
}
