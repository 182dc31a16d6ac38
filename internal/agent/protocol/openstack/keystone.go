package openstack

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/agent/relay"
	"github.com/credbroker/credbroker/internal/fault"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// login is what the agent reads of a POST to /auth/tokens. The scope is the operator's, whatever it says.
type login struct {
	Auth struct {
		Identity struct {
			Methods  []string
			Password struct {
				User struct{ Name, Password string }
			}
			Token struct{ ID string }
		}
	}
}

func (s *server) logIn(w http.ResponseWriter, r *http.Request, c cloud, to relay.Destination) error {
	var body login
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, protocol.MaxBody)).Decode(&body)
	identity := body.Auth.Identity
	if err != nil || len(identity.Methods) == 0 {
		return refusal.Malformed("the request is not a Keystone v3 login, or is over the limit of %d KiB",
			protocol.MaxBody>>10)
	}
	hasUser := identity.Password.User.Name == placeholderUser
	hasPassword := identity.Password.User.Password == placeholderPassword
	switch {
	case hasUser && hasPassword && slices.Equal(identity.Methods, []string{"password"}):
		return s.writeToken(w, r, c, http.StatusCreated)
	case strings.HasPrefix(identity.Token.ID, tokenPrefix):
		return refusal.New(http.StatusForbidden, fault.RequestNotAllowed,
			"a placeholder token cannot be exchanged for another")
	case hasUser || hasPassword:
		return refusal.Unauthorized("the login has only half of the agent's placeholder; " +
			"give a Machine both a username and a password of its own, or neither")
	}
	return redirectToCloud(w, r, to)
}

func (s *server) writeToken(w http.ResponseWriter, r *http.Request, c cloud, status int) error {
	token, err := s.describeToken(r.Context(), c)
	if err != nil {
		return err
	}
	w.Header().Set(subjectTokenHeader, s.placeholderToken())
	protocol.WriteJSON(w, status, map[string]any{"token": token})
	return nil
}

func (s *server) writeCatalog(w http.ResponseWriter, r *http.Request, c cloud) error {
	token, err := s.describeToken(r.Context(), c)
	if err != nil {
		return err
	}
	protocol.WriteJSON(w, http.StatusOK, map[string]any{"catalog": token["catalog"], "links": map[string]any{}})
	return nil
}

// describeToken returns Keystone's description of the caller's session, with every endpoint at the agent.
func (s *server) describeToken(ctx context.Context, c cloud) (map[string]any, error) {
	// The broker's answer may have endpoints that were paired a moment ago, and c must know each of them.
	if list, err := s.Inventory.Recent(ctx); err == nil {
		if newer := list.Named(provider, c.GetName()); len(newer) > 0 {
			c.CredentialInfo = newer[0]
		}
	}
	token, err := s.describeSession(ctx, c.CredentialInfo)
	if err != nil {
		return nil, err
	}
	for _, service := range objects(token["catalog"]) {
		for _, entry := range objects(service["endpoints"]) {
			url, _ := entry["url"].(string)
			entry["url"] = c.linkAtAgent(url)
		}
	}
	return token, nil
}

// describeSession returns Keystone's description of the caller's session, with the paired part of the catalog.
func (s *server) describeSession(ctx context.Context, info *pb.CredentialInfo) (map[string]any, error) {
	reply, err := pb.NewCredentialServiceClient(s.Broker.Conn()).DescribeSession(ctx, &pb.DescribeSessionRequest{
		Ref: &pb.Ref{Ref: &pb.Ref_Name{Name: info.GetName()}}, Endpoint: info.GetEndpoints()[0],
	})
	if err != nil {
		return nil, err
	}
	var body struct{ Token map[string]any }
	if err := json.Unmarshal(reply.GetJson(), &body); err != nil || body.Token == nil {
		return nil, fmt.Errorf("the broker's description of the session is not a token's: %w", err)
	}
	return body.Token, nil
}

// objects returns the objects in a JSON array.
func objects(array any) []map[string]any {
	var all []map[string]any
	items, _ := array.([]any)
	for _, item := range items {
		if object, ok := item.(map[string]any); ok {
			all = append(all, object)
		}
	}
	return all
}
