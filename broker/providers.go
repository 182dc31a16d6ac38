package broker

import (
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/provider/apitoken"
	"github.com/credbroker/credbroker/broker/internal/provider/aws"
	"github.com/credbroker/credbroker/broker/internal/provider/azure"
	"github.com/credbroker/credbroker/broker/internal/provider/gcp"
	"github.com/credbroker/credbroker/broker/internal/provider/openstack"
)

// newProviders lists the clouds, by the name of their field in a Credential.
func newProviders(opts Options) map[string]provider.Provider {
	return map[string]provider.Provider{
		"aws":       aws.New(opts.Dial, opts.Getenv),
		"azure":     azure.New(opts.Dial, opts.Getenv),
		"gcp":       gcp.New(opts.Dial, opts.Getenv),
		"http":      apitoken.New(opts.Dial),
		"openstack": openstack.New(opts.Dial, opts.Store.Installation),
	}
}
