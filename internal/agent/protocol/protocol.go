// Package protocol says what the agent asks of a cloud's protocol, and what it offers in return.
// Each protocol is a package under this one.
package protocol

import (
	"context"
	"log/slog"
	"net/http"
	"regexp"
	"strings"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/agent/feed"
	"github.com/credbroker/credbroker/internal/agent/inventory"
	"github.com/credbroker/credbroker/internal/agent/placeholder"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/agent/relay"
	"github.com/credbroker/credbroker/internal/endpoint"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// A Protocol answers a controller as one cloud would. It must be safe for concurrent use.
type Protocol interface {
	// Routes returns the paths that it answers at the agent's own address. It is called once.
	Routes() []Route
	// Plan says what it needs in order to serve these Credentials of its provider, which may be none.
	// It is called for each new list of Credentials, and must not wait for anything.
	Plan(credentials []*pb.CredentialInfo) Plan
	// SetUp gives a command the variables and files that lead it to the agent.
	SetUp(ctx context.Context, command *Command) error
}

// A Definition is all that a protocol's package exports: what must be known before an agent has started.
type Definition struct {
	// Provider is the provider of the Credentials that the protocol serves, as the broker names it.
	Provider string
	New      func(Services) Protocol
	// Withheld, unless nil, matches the names of variables that a command must not inherit, since they would lead
	// it to a key. Those that hold a secret are in package providers, and need not be repeated.
	Withheld *regexp.Regexp
	// WorksEarly, unless nil, reports whether a command that was set up before the broker answered can use a Credential.
	WorksEarly func(*pb.CredentialInfo) bool
	// SidecarFile is zero unless the Protocol is a FileKeeper.
	SidecarFile SidecarFile
}

// Services are the parts of the agent that all protocols share.
type Services struct {
	Preset       Preset
	Placeholders placeholder.Set
	Logger       *slog.Logger
	Broker       *client.Client
	Inventory    *inventory.Inventory
	Feeds        *feed.Feeds
	Relay        *relay.Relay
}

// A Preset names a kind of controller. Each protocol knows how such a controller logs in to its cloud.
type Preset struct{ Name string }

// These are the presets.
var (
	SDK               = Preset{"sdk"}
	MachineController = Preset{"machine-controller"}
	Gardener          = Preset{"gardener"}
)

// A Handler answers requests. It checks the placeholder, and chooses the Credential.
type Handler struct {
	// Serve writes a reply, or else writes nothing and returns an error. The agent counts and logs the error.
	Serve func(http.ResponseWriter, *http.Request) error
	// WriteError writes a refusal in the form that the cloud's clients read.
	WriteError func(http.ResponseWriter, refusal.Error)
}

// AllOtherPaths is the Path of the route that gets what no other route matches. Exactly one protocol has it.
const AllOtherPaths = ""

// A Route is a Handler at the agent's own address.
type Route struct {
	// Path also matches all paths under it if it ends in a slash. The longest match wins.
	Path string
	Handler
}

// Matches reports whether the route can answer an escaped path.
func (r Route) Matches(path string) bool {
	if r.Path == AllOtherPaths || strings.HasSuffix(r.Path, "/") {
		return strings.HasPrefix(path, r.Path)
	}
	return path == r.Path
}

// A Plan is what a protocol needs for a list of Credentials.
type Plan struct {
	// Prefetch lists the credentials to fetch before the controller asks for them.
	Prefetch []feed.Target
	// Relayed counts the Credentials whose calls go through the broker.
	Relayed int
	// Intercept has the real origins at which the agent answers in the cloud's place, each with its Handler.
	// The agent has checked that a request's Host is that origin.
	Intercept map[endpoint.URL]Handler
}

// A Command is a controller that the agent is about to start.
type Command struct {
	// AgentURL is where the command reaches the agent.
	AgentURL string
	// AgentReady is false if the agent gave up waiting for its first credential.
	AgentReady bool
	// Env holds NAME=value entries. Of two with one name, the later wins.
	Env []string
	// WriteFile makes a file that the command can read, and returns its path.
	WriteFile func(name string, content []byte) (path string, err error)
}

// Setenv sets one of the command's variables.
func (c *Command) Setenv(name, value string) { c.Env = append(c.Env, name+"="+value) }

// A SidecarFile is the flag that says where a FileKeeper's file is, with the flag's help text.
type SidecarFile struct{ Flag, Usage string }

// A FileKeeper is a Protocol whose placeholder is a file, which a sidecar writes for its controller.
type FileKeeper interface {
	// FileContent returns what belongs in the file, or nil if no Credential needs it.
	// After a restart, old is what the file holds already, and the controller may still be using.
	FileContent(ctx context.Context, agentURL string, old []byte) ([]byte, error)
}
