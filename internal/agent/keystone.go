package agent

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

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

func (a *Agent) logIn(w http.ResponseWriter, r *http.Request, c cloud, t route) error {
	var body login
	if json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBody)).Decode(&body) != nil || len(body.Auth.Identity.Methods) == 0 {
		return malformed("the request is not a Keystone v3 login, or is over the limit of %d KiB", maxBody>>10)
	}
	identity := body.Auth.Identity
	switch user := identity.Password.User; {
	case slices.Equal(identity.Methods, []string{"password"}) && user.Name == openStackUser && user.Password == openStackPassword:
		return a.describe(w, r, c, http.StatusCreated)
	case strings.HasPrefix(identity.Token.ID, tokenPrefix):
		return refusal{forbidden, string(fault.RequestNotAllowed), "a placeholder token cannot be exchanged for another", ""}
	case user.Name == openStackUser || user.Password == openStackPassword:
		return refusal{
			unauthorized.class, unauthorized.reason,
			"the login has only half of the agent's placeholder; give a Machine both a username and a password of its own, or neither", "",
		}
	}
	return sendAway(w, r, t)
}

// token returns Keystone's description of the caller's session, with every endpoint at the agent.
func (a *Agent) token(r *http.Request, c cloud) (map[string]any, error) {
	// The broker's catalog is as new as its documents, and ours must know each of its endpoints.
	if newer, err := a.fetchCatalog(r.Context(), time.Now().Add(-catalogCooldown)); err == nil {
		if i := slices.IndexFunc(newer.openStack, func(info *pb.CredentialInfo) bool { return info.GetName() == c.GetName() }); i >= 0 {
			c.CredentialInfo = newer.openStack[i]
		}
	}
	reply, err := pb.NewCredentialServiceClient(a.broker.Conn()).DescribeSession(r.Context(),
		&pb.DescribeSessionRequest{Ref: &pb.Ref{Ref: &pb.Ref_Name{Name: c.GetName()}}, Endpoint: c.GetEndpoints()[0]})
	if err != nil {
		return nil, err
	}
	var body struct{ Token map[string]any }
	if err := json.Unmarshal(reply.GetJson(), &body); err != nil || body.Token == nil {
		return nil, fmt.Errorf("the broker's description of the session is not a token's: %w", err)
	}
	for _, service := range objects(body.Token["catalog"]) {
		for _, e := range objects(service["endpoints"]) {
			url, _ := e["url"].(string)
			e["url"] = c.local(url)
		}
	}
	return body.Token, nil
}

func objects(value any) (all []map[string]any) {
	list, _ := value.([]any)
	for _, item := range list {
		if object, ok := item.(map[string]any); ok {
			all = append(all, object)
		}
	}
	return all
}

func (a *Agent) describe(w http.ResponseWriter, r *http.Request, c cloud, status int) error {
	token, err := a.token(r, c)
	if err == nil {
		w.Header().Set("X-Subject-Token", a.placeholderToken())
		writeJSON(w, status, map[string]any{"token": token})
	}
	return err
}

func (a *Agent) listCatalog(w http.ResponseWriter, r *http.Request, c cloud) error {
	token, err := a.token(r, c)
	if err == nil {
		writeJSON(w, http.StatusOK, map[string]any{"catalog": token["catalog"], "links": map[string]any{}})
	}
	return err
}
