package agent

import (
	"encoding/json"
	"net/http"
	"strings"

	"github.com/credbroker/credbroker/internal/ref"
)

const containerPath = "/credentials"

// serveContainer speaks the protocol of AWS_CONTAINER_CREDENTIALS_FULL_URI.
func (a *Agent) serveContainer(w http.ResponseWriter, r *http.Request) error {
	name, ok := strings.CutPrefix(strings.TrimSuffix(r.URL.Path, "/")+"/", containerPath+"/")
	if name = strings.TrimSuffix(name, "/"); r.Method != http.MethodGet || !ok || name != "" && !ref.IsName(name) {
		return malformed("with --preset sdk, the agent answers only GET %s and GET %[1]s/NAME", containerPath)
	}
	if !a.isPlaceholder(r.Header.Get("Authorization")) {
		return wrongPlaceholder
	}
	c, err := a.credential(r.Context(), wish{name: name})
	if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, map[string]any{
		"AccessKeyId": c.AWS.AccessKeyID, "SecretAccessKey": c.AWS.SecretAccessKey.Reveal(),
		"Token": c.AWS.SessionToken.Reveal(), "Expiration": c.SDKExpiry(),
	})
	return nil
}

func (a *Agent) isPlaceholder(text string) bool {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	return !a.Placeholder.Empty() && same(text, a.Placeholder.Reveal())
}

func writeContainerError(w http.ResponseWriter, r refusal) {
	writeJSON(w, r.status, map[string]any{"Code": r.code, "Message": r.message})
}

func writeJSON(w http.ResponseWriter, status int, body map[string]any) {
	w.Header().Set("Content-Type", "application/json") // SDKs compare this exactly.
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // Only the connection can fail.
}
