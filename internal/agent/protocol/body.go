package protocol

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"github.com/credbroker/credbroker/internal/agent/refusal"
)

// MaxBody bounds the bodies that the agent reads itself, such as a login's.
const MaxBody = 64 << 10

// ReadBody returns a request's whole body, or the refusal for one that is over MaxBody.
func ReadBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, MaxBody))
	if err != nil {
		return nil, refusal.Malformed("the request broke off, or is over the limit of %d KiB", MaxBody>>10)
	}
	return body, nil
}

// WriteJSON writes a whole reply.
func WriteJSON(w http.ResponseWriter, status int, body map[string]any) {
	w.Header().Set("Content-Type", "application/json") // SDKs compare this exactly.
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // Only the connection can fail.
}

// WriteError writes a refusal for a client that has no format of its own. It gives the code and the message
// both at the top and under "error", since the clients of JSON APIs look in one place or the other.
func WriteError(w http.ResponseWriter, refused refusal.Error) {
	code := strings.ToLower(refused.Reason)
	WriteJSON(w, refused.Status, map[string]any{
		"error":   map[string]any{"code": code, "message": refused.Message},
		"id":      code,
		"message": refused.Message,
	})
}
