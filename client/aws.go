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
	// failureMemory lets the calls that were waiting share one failure.
	failureMemory = time.Second
	// outagePatience bounds the wait for a broker while there is a credential to fall back on.
	outagePatience = 2 * time.Second
)

// AWS returns a provider for the AWS SDK. It answers from memory, and asks the
// broker once a minute, or once a second after a failure. While the broker is
// away it returns what is still valid, and never anything expired.
func (c *Client) AWS(reference, endpoint string) aws.CredentialsProvider {
	return &awsProvider{client: c, reference: reference, endpoint: endpoint, turn: make(chan struct{}, 1)}
}

type awsProvider struct {
	client              *Client
	reference, endpoint string

	turn chan struct{} // held by the one call that asks the broker
	held atomic.Pointer[held]
}

// held is the last answer: a credential, or else why there is none.
type held struct {
	credential *Credential
	err        error
	until      time.Time
}

func (h *held) valid() bool { return h != nil && h.credential.Valid() }

func (h *held) fresh() bool {
	return h != nil && time.Now().Before(h.until) && (h.err != nil || h.valid())
}

func (p *awsProvider) Retrieve(ctx context.Context) (aws.Credentials, error) {
	h := p.held.Load()
	if busy := len(p.turn) > 0; !h.fresh() && (!busy || !h.valid()) {
		h = p.renew(ctx)
	}
	if h.err != nil {
		return aws.Credentials{}, h.err
	}
	session := h.credential.AWS
	return aws.Credentials{
		AccessKeyID: session.AccessKeyID, SecretAccessKey: session.SecretAccessKey.Reveal(), SessionToken: session.SessionToken.Reveal(),
		Source: "credbroker", CanExpire: true, Expires: h.credential.SDKExpiry(),
	}, nil
}

func (p *awsProvider) renew(ctx context.Context) *held {
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return &held{err: newError(ctx.Err())}
	}
	old := p.held.Load()
	if old.fresh() {
		return old
	}
	limited := ctx
	if old.valid() {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, outagePatience)
		defer cancel()
	}

	credential, err := p.client.Issue(limited, p.reference, p.endpoint)
	if err == nil && credential.AWS == nil {
		err = invalid(fmt.Errorf("the Credential %q is not for AWS", credential.Name))
	}
	h := &held{credential: credential, until: time.Now().Add(recheck)}
	switch {
	case err == nil:
	case errors.Is(err, ErrTemporary) && old.valid():
		h.credential = old.credential
	case ctx.Err() != nil && !errors.Is(err, ErrDenied): // That was this call's own trouble.
		return &held{err: err}
	default:
		h = &held{err: err, until: time.Now().Add(failureMemory)}
	}
	p.held.Store(h)
	return h
}
