package aws

import (
	"net/http"
	"strings"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/ref"
)

const containerPath = "/credentials"

func (s *server) setUpContainer(command *protocol.Command) error {
	command.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", command.AgentURL+containerPath)
	command.Setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN", s.Placeholders.Main.Reveal())
	return nil
}

// serveContainer speaks the protocol of AWS_CONTAINER_CREDENTIALS_FULL_URI.
func (s *server) serveContainer(w http.ResponseWriter, r *http.Request) error {
	name, isOurs := strings.CutPrefix(strings.TrimSuffix(r.URL.Path, "/")+"/", containerPath+"/")
	name = strings.TrimSuffix(name, "/")
	if r.Method != http.MethodGet || !isOurs || name != "" && !ref.IsName(name) {
		return refusal.Malformed("with --preset sdk, the agent answers only GET %s and GET %[1]s/NAME", containerPath)
	}
	if !s.Placeholders.IsMain(r.Header.Get("Authorization")) {
		return refusal.WrongPlaceholder
	}
	c, err := s.session(r.Context(), request{name: name})
	if err != nil {
		return err
	}
	protocol.WriteJSON(w, http.StatusOK, map[string]any{
		"AccessKeyId": c.AWS.AccessKeyID, "SecretAccessKey": c.AWS.SecretAccessKey.Reveal(),
		"Token": c.AWS.SessionToken.Reveal(), "Expiration": c.SDKExpiry(),
	})
	return nil
}

func writeContainerError(w http.ResponseWriter, refused refusal.Error) {
	protocol.WriteJSON(w, refused.Status, map[string]any{"Code": errorCode(refused), "Message": refused.Message})
}
