package azure

import (
	"net/http"
	"regexp"
	"strings"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/fault"
)

// operationPath matches the URLs at which a client asks how a long-running operation is doing.
var operationPath = regexp.MustCompile(`(?i)/providers/[^/]+/locations/[^/]+/[a-z]*operations/[^/]+$`)

// writeCallError writes a refusal as Azure Resource Manager would, with a status that its clients cope with.
// That is never 404, which they take to mean that a resource is gone.
func writeCallError(w http.ResponseWriter, r *http.Request, refused refusal.Error) {
	body := map[string]any{"error": map[string]any{"code": refused.Reason, "message": refused.Message}}
	status := refused.Status
	switch {
	case refused.NeedsOperator() && isAutorestPoll(r):
		// After any error status, autorest sleeps for 30, 60 and 120 seconds before it gives up on an operation.
		// Only an operation that has ended lets machine-controller report the cause and go on to other Machines.
		status = http.StatusOK
		body = map[string]any{
			"error": map[string]any{
				"code":    refused.Reason,
				"message": refused.Message + "; the operation cannot be watched, and may still go on at Azure",
			},
			"status":     "Failed",
			"properties": map[string]any{"provisioningState": "Failed"},
		}
	case refused.NeedsOperator() && !isForbidden(refused):
		// No client retries this status. Azure's cloud controller would take a 403 for a deleted load balancer.
		status = http.StatusFailedDependency
	case status >= http.StatusInternalServerError:
		// Without this, autorest sleeps for 450 seconds in all between its four tries.
		w.Header().Set("Retry-After", "1")
	}
	protocol.WriteJSON(w, status, body)
}

// isForbidden reports whether the caller has no right to the call, which ARM too would answer with 403.
func isForbidden(refused refusal.Error) bool {
	reason := fault.Reason(refused.Reason)
	return reason == fault.NotAllowed || reason == fault.RequestNotAllowed || reason == fault.EndpointNotPaired
}

func isAutorestPoll(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.Contains(r.UserAgent(), "go-autorest/") &&
		operationPath.MatchString(r.URL.Path)
}
