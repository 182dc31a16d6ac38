package broker

import (
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/provider/builtin"
)

// newProviders lists the clouds, by the name of their field in a Credential.
func newProviders(opts Options) map[string]provider.Provider {
	return builtin.New(opts.Dial, opts.Getenv, opts.Store.Installation)
}
