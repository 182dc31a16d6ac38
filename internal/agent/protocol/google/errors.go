package google

import (
	"net/http"
	"strings"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
)

// writeLoginError answers as Google does to a key that it does not know.
func writeLoginError(w http.ResponseWriter, refused refusal.Error) {
	protocol.WriteJSON(w, http.StatusBadRequest, map[string]any{
		"error": "invalid_grant", "error_description": steadyMessage(w, refused),
	})
}

// writeAPIError writes Google's form of an error. Clients that retry do so after a 503, and not after a 403.
//
// machine-controller never retries within a call. It takes a 404 to mean that the VM is gone, and every other failure
// as terminal: after a deletion it tells the tenant to remove the finalizer. No status avoids that, so the text warns.
func writeAPIError(w http.ResponseWriter, r *http.Request, refused refusal.Error) {
	code, status, reason := http.StatusServiceUnavailable, "UNAVAILABLE", "backendError"
	switch {
	case refused.NeedsOperator():
		code, status, reason = http.StatusForbidden, "PERMISSION_DENIED", "forbidden"
	case refused.Status < http.StatusInternalServerError:
		code, status, reason = http.StatusBadRequest, "INVALID_ARGUMENT", "badRequest"
	}
	message := steadyMessage(w, refused)
	if r.Method == http.MethodDelete || strings.Contains(r.URL.Path, "/operations/") {
		message += "; a resource that is being deleted may still exist, so keep any finalizer, and let the " +
			"controller try again"
	}
	protocol.WriteJSON(w, code, map[string]any{"error": map[string]any{
		"code": code, "status": status, "message": message,
		"errors": []map[string]string{{"domain": "global", "reason": reason, "message": message}},
	}})
}

// steadyMessage moves the request id from the message to a header. machine-controller writes a terminal error into the
// Machine's status, so a text that differed each time would wake it at once, in a loop that holds up other Machines.
func steadyMessage(w http.ResponseWriter, refused refusal.Error) string {
	w.Header().Set("X-Request-Id", refused.RequestID)
	return strings.TrimSuffix(refused.Message, " (request id "+refused.RequestID+")")
}
