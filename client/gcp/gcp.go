// Package gcp plugs a credbroker client into Google Cloud's libraries.
package gcp

import (
	"context"
	"fmt"

	"cloud.google.com/go/auth"

	"github.com/credbroker/credbroker/client"
)

// NewCredentials returns what option.WithAuthCredentials takes. The scopes are the operator's.
func NewCredentials(broker *client.Client, reference, endpoint string) *auth.Credentials {
	return auth.NewCredentials(&auth.CredentialsOptions{TokenProvider: provider{broker.Source(reference, endpoint)}})
}

type provider struct{ source *client.Source }

func (p provider) Token(ctx context.Context) (*auth.Token, error) {
	got, err := p.source.Get(ctx)
	if err != nil {
		return nil, err
	}
	if got.GCP == nil {
		return nil, fmt.Errorf("%w: the Credential %q is not for Google Cloud", client.ErrInvalid, got.Name)
	}
	return &auth.Token{Value: got.GCP.AccessToken.Reveal(), Type: "Bearer", Expiry: got.SDKExpiry()}, nil
}
