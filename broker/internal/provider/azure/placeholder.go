package azure

import (
	"crypto/subtle"
	"strings"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/cloud/azurename"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
)

var (
	_ provider.PlaceholderOwner = (*minter)(nil)
	_ provider.LoginOwner       = (*minter)(nil)
)

func placeholderClientID(p placeholder.Placeholder) string {
	return azurename.PlaceholderClientID([12]byte(p.Derive("azure client id", 12)))
}

// Placeholder gives a client secret for every kind of root, since that is what all platforms take.
func (m *minter) Placeholder(p placeholder.Placeholder, readRoot func() (root.Root, error)) (map[string]string, error) {
	id := m.identity(root.Root{})
	if id.TenantID == "" || id.TenantID == azurename.ADFS || id.SubscriptionID == "" {
		r, err := readRoot()
		if err != nil {
			return nil, err
		}
		id = m.identity(r)
	}
	values := map[string]string{
		tenantID.Name:     id.TenantID,
		clientID.Name:     placeholderClientID(p),
		clientSecret.Name: p.Secret().Reveal(),
	}
	if id.SubscriptionID != "" {
		values[subscriptionID.Name] = id.SubscriptionID
	}
	return values, nil
}

func (*minter) VerifyRequest(p placeholder.Placeholder, proof provider.Proof) bool {
	token, ok := provider.BearerToken(proof.Header)
	return ok && p.HasSecret(token)
}

func (m *minter) LoginURL() endpoint.URL { return m.doc.Spec.Azure.Authority() }

// VerifyLogin takes the client id in either case, as Entra ID does.
func (*minter) VerifyLogin(p placeholder.Placeholder, name string, proof secret.Value) bool {
	if !p.HasSecret(proof.Reveal()) {
		return false
	}
	return subtle.ConstantTimeCompare([]byte(strings.ToLower(name)), []byte(placeholderClientID(p))) == 1
}
