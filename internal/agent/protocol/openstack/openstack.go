// Package openstack relays calls to an OpenStack cloud. It answers a login as Keystone would, with a placeholder
// token and the paired part of the catalog.
//
// At the cloud's real host names, the placeholder is the broker's, and the catalog has the real URLs. At the agent's
// own address, every endpoint is /openstack/KEY/TAG/PATH. The KEY is the pod's placeholder, and the TAG stands for
// one of the cloud's origins.
package openstack

import (
	"cmp"
	"context"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/agent/placeholder"
	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/agent/relay"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	provider = "openstack"
	basePath = "/openstack/"
	// A Machine can make a controller post these two to the tenant's server. So they are no secret,
	// and the key in the path is the guard.
	placeholderUser, placeholderPassword = "credbroker", "credbroker-placeholder"
	tokenPrefix                          = "credbroker-placeholder-"
)

// Definition describes this protocol to the agent.
var Definition = protocol.Definition{
	Provider:   provider,
	WorksEarly: func(*pb.CredentialInfo) bool { return true },
	New:        func(services protocol.Services) protocol.Protocol { return &server{services} },
	Withheld:   regexp.MustCompile(`^\w+_APPLICATION_CREDENTIAL_(ID|SECRET)$`),
}

// bypassesAgent matches a NAME=value that would make a client log in elsewhere, or in another way.
var bypassesAgent = regexp.MustCompile(`^OS_(CLOUD|AUTH_\w+|ENDPOINT|URL|\w+_ENDPOINT_OVERRIDE|USER_?ID|PASSCODE` +
	`|SYSTEM_SCOPE|TRUST_ID|APPLICATION_CREDENTIAL_NAME|(\w+_)?(DOMAIN|PROJECT|TENANT)_ID)=`)

type server struct{ protocol.Services }

func (s *server) Routes() []protocol.Route {
	return []protocol.Route{{Path: basePath, Handler: protocol.Handler{Serve: s.serve, WriteError: writeError}}}
}

func (s *server) Plan(credentials []*pb.CredentialInfo) protocol.Plan {
	return protocol.Plan{Relayed: len(credentials)}
}

// SetUp also acts if the broker has not answered yet, since the variables depend on no Credential.
func (s *server) SetUp(_ context.Context, command *protocol.Command) error {
	if list := s.Inventory.Current(); list != nil && len(list.Served(provider)) == 0 {
		return nil
	}
	command.Env = slices.DeleteFunc(command.Env, bypassesAgent.MatchString)
	command.Setenv("OS_AUTH_URL", command.AgentURL+basePath+s.pathKey()+"/"+identityTag+"/v3")
	command.Setenv("OS_IDENTITY_API_VERSION", "3")
	command.Setenv("OS_USERNAME", placeholderUser)
	command.Setenv("OS_PASSWORD", placeholderPassword)
	// The domain and the project are only there because clients demand them.
	command.Setenv("OS_DOMAIN_NAME", "Default")
	command.Setenv("OS_USER_DOMAIN_NAME", "Default")
	command.Setenv("OS_PROJECT_DOMAIN_NAME", "Default")
	command.Setenv("OS_PROJECT_NAME", "credbroker")
	command.Setenv("OS_TENANT_NAME", "credbroker")
	return nil
}

// pathKey is never the main placeholder, since a controller's errors show a tenant its URLs.
func (s *server) pathKey() string {
	return cmp.Or(s.Placeholders.PodKey.Reveal(), s.Placeholders.Derive("openstack")[:32])
}

func (s *server) placeholderToken() string {
	return tokenPrefix + s.Placeholders.Derive("openstack token")[:32]
}

func (s *server) serve(w http.ResponseWriter, r *http.Request) error {
	c, to, err := s.locate(r)
	if err != nil {
		return err
	}
	token := r.Header.Get(authTokenHeader)
	isPlaceholder := placeholder.Equal(token, s.placeholderToken())
	url := strings.TrimSuffix(to.Origin+to.Path, "/")
	isTokens := url == c.GetOpenstackAuthUrl()+"/auth/tokens"
	isGet := r.Method == http.MethodGet
	switch {
	case isTokens && r.Method == http.MethodPost:
		return s.logIn(w, r, c, to)
	case isTokens && isGet && isPlaceholder && placeholder.Equal(r.Header.Get(subjectTokenHeader), token):
		return s.writeToken(w, r, c, http.StatusOK)
	case isPlaceholder && url == c.GetOpenstackAuthUrl()+"/auth/catalog":
		return s.writeCatalog(w, r, c)
	case isPlaceholder, token == "" && isGet && c.hasVersionsAt(to): // Clients look for versions before they log in.
		r.Header.Del(authTokenHeader)
		return s.Relay.ThroughBroker(w, r, c.GetName(), to)
	case token == "", strings.HasPrefix(token, tokenPrefix):
		return refusal.Unauthorized(refusal.WrongPlaceholder.Message)
	}
	return redirectToCloud(w, r, to)
}

// locate checks the key in a request's path, and returns the cloud and the place in it that the request is for.
func (s *server) locate(r *http.Request) (cloud, relay.Destination, error) {
	key, rest, _ := strings.Cut(strings.TrimPrefix(r.URL.EscapedPath(), basePath), "/")
	if !placeholder.Equal(key, s.pathKey()) {
		return cloud{}, relay.Destination{}, refusal.WrongPlaceholder
	}
	infos, err := s.Inventory.Find(r.Context(), provider)
	if err != nil {
		return cloud{}, relay.Destination{}, err
	}
	info, err := s.Inventory.Choose(infos)
	if err != nil {
		return cloud{}, relay.Destination{}, err
	}
	c := cloud{CredentialInfo: info, base: "http://" + r.Host + basePath + key}
	tag, _, _ := strings.Cut(rest, "/")
	to, err := c.destination(tag, rest[len(tag):])
	return c, to, err
}

// redirectToCloud points a tenant's own login or token at the cloud, where it went before there was an agent.
func redirectToCloud(w http.ResponseWriter, r *http.Request, to relay.Destination) error {
	location, err := to.URL(r)
	if err != nil {
		return err
	}
	w.Header().Set("Location", location.String())
	w.WriteHeader(http.StatusTemporaryRedirect)
	return nil
}
