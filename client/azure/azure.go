// Package azure plugs a credbroker client into the Azure SDK.
package azure

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/cloud/azurename"
)

// NewCredential returns what the SDK's clients take. The endpoint that it declares
// to the broker is the resource that each of them asks for, or the endpoint whose audience that is.
func NewCredential(broker *client.Client, reference string) azcore.TokenCredential {
	return &credential{broker: broker, reference: reference}
}

type credential struct {
	broker    *client.Client
	reference string
	sources   sync.Map // by resource; only those that the broker has served stay
}

func (c *credential) GetToken(ctx context.Context, opts policy.TokenRequestOptions) (azcore.AccessToken, error) {
	if len(opts.Scopes) != 1 {
		return azcore.AccessToken{}, errors.New("credbroker gives a token for one resource; " +
			"ask for one scope, such as https://management.azure.com/.default")
	}
	resource := azurename.Endpoint(opts.Scopes[0])
	source, known := c.sources.Load(resource)
	if !known {
		endpoint, err := c.endpointOf(ctx, resource)
		if err != nil {
			return azcore.AccessToken{}, err
		}
		source = c.broker.Source(c.reference, endpoint)
	}
	got, err := source.(*client.Source).Get(ctx)
	if err != nil {
		return azcore.AccessToken{}, err
	}
	if got.Azure == nil {
		return azcore.AccessToken{}, fmt.Errorf("%w: the Credential %q is not for Azure", client.ErrInvalid, got.Name)
	}
	c.sources.LoadOrStore(resource, source)
	return azcore.AccessToken{Token: got.Azure.AccessToken.Reveal(), ExpiresOn: got.SDKExpiry()}, nil
}

// endpointOf asks the broker whether a resource is the Credential's audience, as on Azure Stack Hub.
func (c *credential) endpointOf(ctx context.Context, resource string) (string, error) {
	if slices.ContainsFunc(azurename.Clouds(), func(cloud azurename.Cloud) bool { return cloud.Manager == resource }) {
		return resource, nil
	}
	infos, err := c.broker.List(ctx)
	for _, info := range infos {
		isOurs := c.reference == info.GetName() || c.reference == info.GetSource()
		if isOurs && azurename.IsAudience(resource, info.GetAzureAudience()) && len(info.GetEndpoints()) > 0 {
			return info.GetEndpoints()[0], nil
		}
	}
	return resource, err
}
