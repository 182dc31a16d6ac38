// Package azure plugs a credbroker client into the Azure SDK.
package azure

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/cloud/azurename"
)

// NewCredential returns what the SDK's clients take. The endpoint that it declares
// to the broker is the resource that each of them asks for.
func NewCredential(broker *client.Client, reference string) azcore.TokenCredential {
	return &credential{broker: broker, reference: reference}
}

type credential struct {
	broker    *client.Client
	reference string
	sources   sync.Map // by endpoint; only those that the broker has served stay
}

func (c *credential) GetToken(ctx context.Context, opts policy.TokenRequestOptions) (azcore.AccessToken, error) {
	if len(opts.Scopes) != 1 {
		return azcore.AccessToken{}, errors.New("credbroker gives a token for one resource; " +
			"ask for one scope, such as https://management.azure.com/.default")
	}
	endpoint := azurename.Endpoint(opts.Scopes[0])
	source, known := c.sources.Load(endpoint)
	if !known {
		source = c.broker.Source(c.reference, endpoint)
	}
	got, err := source.(*client.Source).Get(ctx)
	if err != nil {
		return azcore.AccessToken{}, err
	}
	if got.Azure == nil {
		return azcore.AccessToken{}, fmt.Errorf("%w: the Credential %q is not for Azure", client.ErrInvalid, got.Name)
	}
	c.sources.LoadOrStore(endpoint, source)
	return azcore.AccessToken{Token: got.Azure.AccessToken.Reveal(), ExpiresOn: got.SDKExpiry()}, nil
}
