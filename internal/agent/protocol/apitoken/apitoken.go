// Package apitoken relays calls to APIs that take a fixed token in a header, such as Hetzner's and DigitalOcean's.
// A controller reaches it at the API's real host, by interception or through the agent's proxy, or at /relay/NAME.
package apitoken

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/agent/placeholder"
	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/relay"
	"github.com/credbroker/credbroker/internal/cloud/knownapi"
	"github.com/credbroker/credbroker/internal/endpoint"
	shapes "github.com/credbroker/credbroker/internal/placeholder"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	provider  = "http"
	relayPath = "/relay/"
)

// Definition describes this protocol to the agent.
var Definition = protocol.Definition{
	Provider: provider,
	New:      func(services protocol.Services) protocol.Protocol { return &server{services} },
}

type server struct{ protocol.Services }

func (s *server) Routes() []protocol.Route {
	handler := protocol.Handler{Serve: s.serveBaseURL, WriteError: protocol.WriteError}
	return []protocol.Route{{Path: relayPath, Handler: handler}}
}

// Plan has the agent's proxy answer at the origin of every endpoint.
func (s *server) Plan(credentials []*pb.CredentialInfo) protocol.Plan {
	plan := protocol.Plan{Relayed: len(credentials), Intercept: map[endpoint.URL]protocol.Handler{}}
	for _, info := range credentials {
		for _, origin := range relay.Origins(info) {
			serve := func(w http.ResponseWriter, r *http.Request) error {
				to := relay.Destination{Origin: origin.String(), Path: r.URL.EscapedPath()}
				return s.serveAPI(w, r, s.Inventory.Current().Served(provider), to)
			}
			plan.Intercept[origin] = protocol.Handler{Serve: serve, WriteError: protocol.WriteError}
		}
	}
	return plan
}

func (s *server) SetUp(_ context.Context, command *protocol.Command) error {
	credentials := s.Inventory.Current().Served(provider)
	for _, info := range slices.Backward(credentials) { // Of two that set one variable, the first must win.
		if name := info.GetHttp().GetEnv(); name != "" {
			command.Setenv(name, s.placeholderFor(info))
		}
		if isScaleway(info) { // Its clients check this key's shape, and never send it.
			command.Setenv("SCW_ACCESS_KEY", "SCWCREDBROKER0000000")
		}
		if name := info.GetHttp().GetEndpointEnv(); name != "" {
			_, path := relay.SplitLink(info.GetEndpoints()[0])
			command.Setenv(name, command.AgentURL+relayPath+info.GetName()+path)
		}
	}
	return nil
}

// placeholderFor returns 64 characters, as Hetzner's clients demand, or else the UUID that Scaleway's do.
func (s *server) placeholderFor(info *pb.CredentialInfo) string {
	digits := s.Placeholders.Derive("token " + cmp.Or(info.GetHttp().GetEnv(), info.GetName()))
	if isScaleway(info) {
		return shapes.AsUUID(digits)
	}
	return digits
}

func isScaleway(info *pb.CredentialInfo) bool {
	return info.GetHttp().GetEnv() == knownapi.Named("scaleway").Env
}

// hasPlaceholder reports whether a request has a Credential's placeholder where its token belongs.
func (s *server) hasPlaceholder(r *http.Request, info *pb.CredentialInfo) bool {
	words := strings.Fields(r.Header.Get(info.GetHttp().GetHeader()))
	if user, password, ok := r.BasicAuth(); ok {
		words = append(words, user, password)
	}
	if slices.ContainsFunc(words, s.Placeholders.IsMain) {
		return true
	}
	own := s.placeholderFor(info)
	return slices.ContainsFunc(words, func(word string) bool { return placeholder.Equal(word, own) })
}

// serveAPI relays a request that has the placeholder of one of the candidates.
// Any other request goes on as it is, and never to the broker.
func (s *server) serveAPI(
	w http.ResponseWriter, r *http.Request, candidates []*pb.CredentialInfo, to relay.Destination,
) error {
	coversRequest := func(url string) bool { return strings.HasPrefix(to.Origin+to.Path+"/", url+"/") }
	var proven, paired []*pb.CredentialInfo
	for _, info := range candidates {
		if !s.hasPlaceholder(r, info) {
			continue
		}
		proven = append(proven, info)
		if slices.ContainsFunc(info.GetEndpoints(), coversRequest) {
			paired = append(paired, info)
		}
	}
	if len(proven) == 0 {
		return s.Relay.Direct(w, r, to)
	}
	if len(paired) == 0 {
		paired = proven[:1] // The broker will refuse, and record it.
	}
	info, err := s.Inventory.Choose(paired)
	if err != nil {
		return err
	}
	r.Header.Del(info.GetHttp().GetHeader())
	return s.Relay.ThroughBroker(w, r, info.GetName(), to)
}

// serveBaseURL takes /relay/NAME/PATH for PATH at the origin of that Credential's first endpoint.
func (s *server) serveBaseURL(w http.ResponseWriter, r *http.Request) error {
	name, _, _ := strings.Cut(strings.TrimPrefix(r.URL.EscapedPath(), relayPath), "/")
	named, err := s.Inventory.FindNamed(r.Context(), provider, name)
	if err != nil {
		return err
	}
	info, err := s.Inventory.Choose(named)
	if err != nil {
		return err
	}
	var links relay.Splitter
	origin, _ := links.Split(info.GetEndpoints()[0])
	return s.serveAPI(w, r, named, relay.Destination{
		Origin: origin.String(),
		Path:   strings.TrimPrefix(r.URL.EscapedPath(), relayPath+name),
		RewriteLink: func(link string) string {
			if linked, rest := links.Split(link); linked == origin {
				return "http://" + r.Host + relayPath + name + rest
			}
			return link
		},
	})
}
