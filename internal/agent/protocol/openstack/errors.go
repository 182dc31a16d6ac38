package openstack

import (
	"net/http"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/fault"
)

var errHalfPlaceholder = wrongPlaceholder("the login has only a part of a placeholder; " +
	"give a Machine both a name and a secret of its own, or neither")

func wrongPlaceholder(message string) refusal.Error {
	refused := refusal.WrongPlaceholder
	refused.Message = message
	return refused
}

// writeSurvivableError gives a lasting refusal the status 424, which no client gives a meaning of its own.
// Every usual status would do harm:
//   - After 401 or 403, machine-controller tells a Machine's owner to remove the finalizer.
//   - Clients take 404 for "it is gone", and 409 for "it exists".
//   - gophercloud 1 drops the message of 401, 429, 500 and 502 to 504, so no event would name the cause.
//
// A refused operation keeps its 403, as under the cloud's own policy: clients try calls that they can do without.
// A launch whose user data cannot be staged is no such call, and the cause may be a passing one.
func writeSurvivableError(w http.ResponseWriter, refused refusal.Error) {
	lasts := refused.NeedsOperator() || refused.Reason == refusal.WrongPlaceholder.Reason
	isForbidden := refused.Reason == string(fault.RequestNotAllowed) && refused.Field != fault.UserData
	if lasts && !isForbidden {
		refused.Status = http.StatusFailedDependency
	}
	writeError(w, refused)
}

// writeError writes a refusal in Keystone's form.
func writeError(w http.ResponseWriter, refused refusal.Error) {
	protocol.WriteJSON(w, refused.Status, map[string]any{"error": map[string]any{
		"code": refused.Status, "title": http.StatusText(refused.Status), "message": refused.Message,
	}})
}
