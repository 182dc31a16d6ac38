package aws

import (
	"errors"
	"testing"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/config"
)

func TestZeroGrantMintsNothing(t *testing.T) {
	m := &minter{doc: &config.Credential{}}
	if _, err := m.Mint(t.Context(), authz.Grant{}, root.Root{}); !errors.Is(err, provider.ErrNoGrant) {
		t.Errorf("got %v", err)
	}
}
