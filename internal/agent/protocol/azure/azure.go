// Package azure hands out Azure's access tokens: as a managed identity does, or as Entra ID does for
// a controller that takes only a client secret. At Azure's own host names it also answers a login with
// a placeholder, and relays the calls that follow.
package azure

import (
	"context"
	"fmt"
	"net/http"
	"regexp"

	"github.com/credbroker/credbroker/internal/agent/placeholder"
	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/protocol/oauth"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/agent/relay"
	"github.com/credbroker/credbroker/internal/endpoint"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	provider     = "azure"
	identityPath = "/azure/token"
)

// Definition describes this protocol to the agent.
var Definition = protocol.Definition{
	Provider: provider,
	New: func(services protocol.Services) protocol.Protocol {
		return &server{Services: services, needsClientSecret: services.Preset == protocol.MachineController}
	},
	Withheld: regexp.MustCompile(`^((AZURE|ARM)_(CLIENT_SECRET|CLIENT_CERTIFICATE|FEDERATED_TOKEN|ACCESS_TOKEN)\w*` +
		`|IDENTITY_(ENDPOINT|HEADER|SERVER_THUMBPRINT)|MSI_(ENDPOINT|SECRET))$`),
}

type server struct {
	protocol.Services
	// needsClientSecret says that the controller cannot use a managed identity.
	needsClientSecret bool
}

func (s *server) Routes() []protocol.Route {
	handler := protocol.Handler{Serve: s.serveManagedIdentity, WriteError: oauth.WriteError}
	return []protocol.Route{{Path: identityPath, Handler: handler}}
}

// Plan intercepts the hosts at which a controller with a client secret logs in.
func (s *server) Plan(credentials []*pb.CredentialInfo) protocol.Plan {
	plan := protocol.Plan{Prefetch: oauth.Prefetch(credentials)}
	if !s.needsClientSecret {
		return plan
	}
	plan.Intercept = map[endpoint.URL]protocol.Handler{}
	for _, info := range oauth.HandedOut(credentials) {
		origin, _ := relay.SplitLink(info.GetAzureAuthorityHost())
		plan.Intercept[origin] = protocol.Handler{
			Serve:      func(w http.ResponseWriter, r *http.Request) error { return s.serveLogin(w, r, origin) },
			WriteError: oauth.WriteError,
		}
	}
	return plan
}

func (s *server) SetUp(ctx context.Context, command *protocol.Command) error {
	credentials := oauth.HandedOut(s.Inventory.Current().Served(provider))
	if len(credentials) == 0 {
		return nil
	}
	if s.needsClientSecret {
		command.Setenv("AZURE_TENANT_ID", placeholderID)
		command.Setenv("AZURE_CLIENT_ID", placeholderID)
		command.Setenv("AZURE_CLIENT_SECRET", s.clientSecret())
		// azidentity refuses a tenant under /adfs.
		authority, _ := relay.SplitLink(credentials[0].GetAzureAuthorityHost())
		command.Setenv("AZURE_AUTHORITY_HOST", authority.String())
	} else {
		command.Setenv("IDENTITY_ENDPOINT", command.AgentURL+identityPath)
		command.Setenv("IDENTITY_HEADER", s.identityHeader())
	}
	token, err := oauth.Token(ctx, s.Services, provider, "")
	if err != nil && s.needsClientSecret { // The controller would run on without a subscription.
		return fmt.Errorf("the controller needs its subscription, which comes with Azure's first token: %w", err)
	}
	if err == nil && token.Azure != nil && token.Azure.SubscriptionID != "" {
		command.Setenv("AZURE_SUBSCRIPTION_ID", token.Azure.SubscriptionID)
	}
	return nil
}

func (s *server) identityHeader() string { return s.Placeholders.Derive("managed identity") }

// serveManagedIdentity speaks App Service's protocol.
func (s *server) serveManagedIdentity(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	if s.needsClientSecret || r.Method != http.MethodGet || query.Get("api-version") != "2019-08-01" {
		return refusal.Malformed(
			"the agent answers a GET with api-version=2019-08-01 here, and not with --preset machine-controller")
	}
	header := r.Header.Get("X-Identity-Header")
	if !placeholder.Equal(header, s.identityHeader()) && !s.Placeholders.IsMain(header) {
		return refusal.WrongPlaceholder
	}
	return s.writeToken(w, r, query["resource"], formatV1)
}

func (s *server) writeToken(w http.ResponseWriter, r *http.Request, resources []string, format tokenFormat) error {
	resource, err := oneResource(resources)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), oauth.Timeout)
	defer cancel()
	credentials, err := s.Inventory.Find(ctx, provider)
	if err != nil {
		return err
	}
	token, err := oauth.Token(ctx, s.Services, provider, endpointOf(resource, credentials...))
	if err != nil {
		return err
	}
	if token.Azure == nil {
		return oauth.ChangedCloud
	}
	format.write(w, token.Azure.AccessToken.Reveal(), resource, token.SDKExpiry())
	return nil
}
