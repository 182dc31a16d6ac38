// Package aws hands out AWS sessions, as a container's credentials endpoint does or as STS does.
// At AWS's real host names, it has the broker relay the calls that are signed with a placeholder.
package aws

import (
	"cmp"
	"context"
	"net/http"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/credbroker/credbroker/internal/agent/feed"
	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/cloud/awsname"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	provider = "aws"
	// defaultRole stands for whichever Credential the agent serves, so that one
	// pod spec fits every tenant. AWS has no such account.
	defaultRole = "arn:aws:iam::000000000000:role/credbroker"
	// keyIDPrefix tells a placeholder's access key id from a tenant's own.
	keyIDPrefix = "CREDBROKER"
)

// Definition describes this protocol to the agent.
var Definition = protocol.Definition{
	Provider:   provider,
	WorksEarly: func(info *pb.CredentialInfo) bool { return !info.GetRelayOnly() },
	New:        newServer,
	Withheld: regexp.MustCompile(`^(\w+_(ACCESS_KEY|ACCESS_KEY_ID|ACCESS_KEY_SECRET)` +
		`|AWS_(TOKEN|PASSWORD|CLIENT_SECRET|CLIENT_CERTIFICATE(_PASSWORD)?|FEDERATED_TOKEN|SERVICE_ACCOUNT)` +
		`|AWS_(PROFILE|DEFAULT_PROFILE|CREDENTIAL_\w+|CONTAINER_\w+|ROLE_\w+|ASSUME_ROLE_\w+)` +
		`|AWS_(WEB_IDENTITY_TOKEN_FILE|IGNORE_CONFIGURED_ENDPOINT_URLS))$`),
}

// A server answers one way of asking for a session, which the preset chooses. The others stay shut,
// or a controller that must name its region could be made to ask without one.
type server struct {
	protocol.Services
	handler protocol.Handler
	// setUpLogin sets the variables that make a controller ask in that way.
	setUpLogin func(*protocol.Command) error
	// timeout is how long a request waits for the broker before it is told to try again.
	timeout time.Duration
	// namesRegion says that each request is for the EC2 endpoint of one region.
	namesRegion bool
	// variants are the settings that choose FIPS or dual-stack endpoints, and are on.
	variants []variantSetting
}

func newServer(services protocol.Services) protocol.Protocol {
	s := &server{Services: services, timeout: 3 * time.Second, variants: variantSettings(services.Logger)}
	switch services.Preset {
	case protocol.MachineController:
		s.handler = survivable(protocol.Handler{Serve: s.serveAssumeRole, WriteError: writeQueryError})
		s.setUpLogin = s.setUpAssumeRole
		s.namesRegion = true
	case protocol.Gardener:
		s.handler = protocol.Handler{Serve: s.serveWebIdentity, WriteError: writeQueryError}
		s.setUpLogin = s.setUpWebIdentity
	default:
		s.handler = protocol.Handler{Serve: s.serveContainer, WriteError: writeContainerError}
		s.setUpLogin = s.setUpContainer
		s.timeout = 900 * time.Millisecond // This protocol's clients give up after a second or two.
	}
	if err := s.checkVariants(); err != nil {
		s.Logger.Warn(err.Error())
	}
	return s
}

// Routes takes every path that is left, since STS has no path of its own.
func (s *server) Routes() []protocol.Route {
	handler := s.handler
	handler.Serve = func(w http.ResponseWriter, r *http.Request) error {
		w.Header().Set("Cache-Control", "no-store")
		return s.handler.Serve(w, r)
	}
	return []protocol.Route{{Path: protocol.AllOtherPaths, Handler: handler}}
}

// Plan prefetches what the preset's controller could ask for.
func (s *server) Plan(credentials []*pb.CredentialInfo) protocol.Plan {
	var plan protocol.Plan
	for _, info := range credentials {
		if info.GetRelayOnly() {
			plan.Relayed++
			continue
		}
		for i, url := range info.GetEndpoints() {
			if s.namesRegion && isEC2(url) || !s.namesRegion && i == 0 {
				plan.Prefetch = append(plan.Prefetch, feed.Target{Name: info.GetName(), Endpoint: url})
			}
		}
	}
	return plan
}

func isEC2(url string) bool {
	return awsname.IsEC2(url, awsname.ParseHost(strings.TrimPrefix(url, "https://")).Region)
}

func (s *server) SetUp(ctx context.Context, command *protocol.Command) error {
	if err := s.setUpVariants(command); err != nil {
		return err
	}
	// A profile's keys would come before the agent, and the node's role after it.
	command.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	command.Setenv("AWS_CONFIG_FILE", os.DevNull)
	command.Setenv("AWS_EC2_METADATA_DISABLED", "true")

	region := cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))
	if region == "" && command.AgentReady {
		region = s.defaultRegion(ctx)
	}
	if region != "" {
		command.Setenv("AWS_REGION", region)
		command.Setenv("AWS_DEFAULT_REGION", cmp.Or(os.Getenv("AWS_DEFAULT_REGION"), region))
	}
	return s.setUpLogin(command)
}

// defaultRegion returns the default Credential's region, if there is one default and its session is at hand.
func (s *server) defaultRegion(ctx context.Context) string {
	if len(s.Inventory.Current().Served(provider)) == 0 {
		return ""
	}
	credential, err := s.session(ctx, request{})
	if err != nil {
		return ""
	}
	return credential.AWS.Region
}
