package client

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
)

const (
	// recheck is how long a provider goes without asking whether it still may.
	recheck = time.Minute
	// outagePatience bounds the wait for a broker while there is a credential to fall back on.
	outagePatience = 2 * time.Second
)

// AWS returns a provider for the AWS SDK. It answers from memory, and asks the
// broker at most once a minute. While the broker is away it returns what is
// still valid, and never anything expired.
func (c *Client) AWS(reference, endpoint string) aws.CredentialsProvider {
	return &awsProvider{client: c, reference: reference, endpoint: endpoint, turn: make(chan struct{}, 1)}
}

type awsProvider struct {
	client              *Client
	reference, endpoint string

	turn chan struct{} // held by the one call that asks the broker
	held atomic.Pointer[held]
}

type held struct {
	credential *Credential
	until      time.Time
}

func (h *held) fresh() bool { return h != nil && time.Now().Before(h.until) && h.credential.Valid() }

func (p *awsProvider) Retrieve(ctx context.Context) (aws.Credentials, error) {
	h := p.held.Load()
	if !h.fresh() {
		var err error
		if h, err = p.renew(ctx); err != nil {
			return aws.Credentials{}, err
		}
	}
	session := h.credential.AWS
	return aws.Credentials{
		AccessKeyID: session.AccessKeyID, SecretAccessKey: session.SecretAccessKey.Reveal(), SessionToken: session.SessionToken.Reveal(),
		Source: "credbroker", CanExpire: true, Expires: h.credential.SDKExpiry(),
	}, nil
}

func (p *awsProvider) renew(ctx context.Context) (*held, error) {
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return nil, newError(ctx.Err())
	}
	old := p.held.Load()
	if old.fresh() {
		return old, nil
	}
	if old != nil && old.credential.Valid() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, outagePatience)
		defer cancel()
	}

	credential, err := p.client.Issue(ctx, p.reference, p.endpoint)
	switch {
	case err == nil && credential.AWS == nil:
		return nil, invalid(fmt.Errorf("the Credential %q is not for AWS", credential.Name))
	case errors.Is(err, ErrTemporary) && old != nil && old.credential.Valid():
		credential = old.credential
	case errors.Is(err, context.Canceled):
		return nil, err
	case err != nil:
		p.held.Store(nil)
		return nil, err
	}
	h := &held{credential, time.Now().Add(recheck)}
	p.held.Store(h)
	return h, nil
}
