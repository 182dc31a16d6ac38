// Package builtin has the constructor of every provider.
package builtin

import (
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/provider/apitoken"
	"github.com/credbroker/credbroker/broker/internal/provider/aws"
	"github.com/credbroker/credbroker/broker/internal/provider/azure"
	"github.com/credbroker/credbroker/broker/internal/provider/gcp"
	"github.com/credbroker/credbroker/broker/internal/provider/kubevirt"
	"github.com/credbroker/credbroker/broker/internal/provider/nutanix"
	"github.com/credbroker/credbroker/broker/internal/provider/openstack"
	"github.com/credbroker/credbroker/broker/internal/provider/vcd"
	"github.com/credbroker/credbroker/broker/internal/provider/vsphere"
	"github.com/credbroker/credbroker/internal/outbound"
)

// New returns the providers, by the name of their field in a Credential.
func New(dial outbound.DialFunc, getenv func(string) string, installation func() string) map[string]provider.Provider {
	return map[string]provider.Provider{
		"aws":       aws.New(dial, getenv),
		"azure":     azure.New(dial, getenv),
		"gcp":       gcp.New(dial, getenv),
		"http":      apitoken.New(dial),
		"kubevirt":  kubevirt.New(dial),
		"nutanix":   nutanix.New(dial),
		"openstack": openstack.New(dial, installation),
		"vcd":       vcd.New(dial),
		"vsphere":   vsphere.New(dial),
	}
}
