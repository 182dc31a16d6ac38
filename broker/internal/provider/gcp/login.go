package gcp

import (
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
)

var _ provider.Authenticator = (*minter)(nil)

// Login needs only the key, which names its account and where it is sent.
func (*minter) Login(r root.Root) provider.Login {
	return provider.Login{ID: provider.NewLoginID("gcp", r.Get(serviceAccount).Reveal())}
}
