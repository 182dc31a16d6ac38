package agent

import (
	"context"
	"errors"
	"slices"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/protocol/apitoken"
	"github.com/credbroker/credbroker/internal/agent/protocol/aws"
	"github.com/credbroker/credbroker/internal/agent/protocol/azure"
	"github.com/credbroker/credbroker/internal/agent/protocol/google"
	"github.com/credbroker/credbroker/internal/agent/protocol/kubevirt"
	"github.com/credbroker/credbroker/internal/agent/protocol/nutanix"
	"github.com/credbroker/credbroker/internal/agent/protocol/openstack"
	"github.com/credbroker/credbroker/internal/agent/protocol/vcd"
	"github.com/credbroker/credbroker/internal/agent/protocol/vsphere"
)

// definitions is the one list of protocols. To add one, write its package under protocol/, and add a line here.
//
// The order matters only where two compete. The earlier one is prefetched first and gets an origin that both
// would intercept. The later one has the last word on a variable that both set.
var definitions = []protocol.Definition{
	aws.Definition,
	azure.Definition,
	openstack.Definition,
	vsphere.Definition,
	nutanix.Definition,
	vcd.Definition,
	apitoken.Definition,
	google.Definition,
	kubevirt.Definition,
}

// A Preset names the kind of controller that an Agent serves.
type Preset = protocol.Preset

// Presets lists the presets, the default first.
func Presets() []Preset { return []Preset{protocol.SDK, protocol.MachineController, protocol.Gardener} }

func providerNames() []string {
	var names []string
	for _, definition := range definitions {
		names = append(names, definition.Provider)
	}
	return names
}

func (a *Agent) startProtocols(services protocol.Services) {
	for _, definition := range definitions {
		started := definition.New(services)
		a.protocols = append(a.protocols, started)
		a.routes = append(a.routes, started.Routes()...)
	}
	slices.SortStableFunc(a.routes, func(x, y protocol.Route) int { return len(y.Path) - len(x.Path) })
}

// Withholds reports whether some protocol forbids a command to inherit the variable with this name.
func Withholds(name string) bool {
	return slices.ContainsFunc(definitions, func(definition protocol.Definition) bool {
		return definition.Withheld != nil && definition.Withheld.MatchString(name)
	})
}

// SetUp gives a command the variables and files that lead it to the agent, for every protocol.
func (a *Agent) SetUp(ctx context.Context, command *protocol.Command) error {
	for _, p := range a.protocols {
		if err := p.SetUp(ctx, command); err != nil {
			return err
		}
	}
	return nil
}

// ServesEarlyCommands reports whether a command that started before the broker can use any of the Credentials.
func (a *Agent) ServesEarlyCommands() bool {
	return slices.ContainsFunc(definitions, func(definition protocol.Definition) bool {
		served := a.inventory.Current().Served(definition.Provider)
		return definition.WorksEarly != nil && slices.ContainsFunc(served, definition.WorksEarly)
	})
}

// SidecarFiles lists the files that a sidecar can keep for its controller.
func SidecarFiles() []protocol.SidecarFile {
	var files []protocol.SidecarFile
	for _, definition := range definitions {
		if definition.SidecarFile.Flag != "" {
			files = append(files, definition.SidecarFile)
		}
	}
	return files
}

// FileContent returns what belongs in one of the SidecarFiles. See [protocol.FileKeeper].
func (a *Agent) FileContent(ctx context.Context, flag, agentURL string, old []byte) ([]byte, error) {
	for i, definition := range definitions {
		keeper, keepsFile := a.protocols[i].(protocol.FileKeeper)
		if keepsFile && definition.SidecarFile.Flag == flag {
			return keeper.FileContent(ctx, agentURL, old)
		}
	}
	return nil, errors.New("no protocol keeps that file")
}
