package openstack

import (
	"context"
	"fmt"

	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/secret"
)

var _ provider.Authenticator = (*minter)(nil)

// Login has the project as its scope, since Keystone answers 401 for a wrong project too.
func (m *minter) Login(r root.Root) provider.Login {
	url := m.keystone.url.String()
	if !isPassword(r) {
		id := provider.NewLoginID("openstack", url, r.Get(credentialID).Reveal(), r.Get(credentialSecret).Reveal())
		return provider.Login{ID: id}
	}
	login := m.passwordLogin(r)
	return provider.Login{
		ID:       provider.NewLoginID("openstack", url, login.DomainName, login.Username, login.Password),
		Password: true,
		Scope:    fmt.Sprintf("%q %q %q", login.Scope.ProjectID, login.Scope.ProjectName, login.Scope.DomainName),
		Unscoped: func(ctx context.Context) error {
			unscoped := &tokens.AuthOptions{
				Username: login.Username, Password: login.Password,
				DomainName: login.DomainName,
			}
			if err := tokens.Create(ctx, m.keystone.as(secret.Value{}), unscoped).Err; err != nil {
				return passwordLogin.explain(err)
			}
			return nil
		},
	}
}
