package azure

import (
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
)

var _ provider.Authenticator = (*minter)(nil)

func (m *minter) Login(r root.Root) provider.Login {
	id := m.identity(r)
	return provider.Login{ID: provider.NewLoginID(
		"azure", m.doc.Spec.Azure.Authority().String(), id.TenantID, id.ClientID,
		r.Get(clientSecret).Reveal(), r.Get(federatedToken).Reveal(), r.Get(certificate).Reveal())}
}
