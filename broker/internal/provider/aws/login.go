package aws

import (
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
)

var _ provider.Authenticator = (*minter)(nil)

// Login includes the region, since STS refuses a good key in one that is not enabled.
func (m *minter) Login(r root.Root) provider.Login {
	return provider.Login{ID: provider.NewLoginID("aws", m.doc.Spec.AWS.STSEndpoint, m.stsRegion,
		r.Get(accessKeyID).Reveal(), r.Get(secretAccessKey).Reveal(), r.Get(sessionToken).Reveal())}
}
