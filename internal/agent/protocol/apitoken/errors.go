package apitoken

import (
	"net/http"
	"strings"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/cloud/knownapi"
)

// errorWriter returns what writes a refusal so that the clients of the API at a host show its message.
//
// The code is the broker's reason, never one of the cloud's own. hcloud-go goes by the code alone: it retries
// conflict, timeout and others, and takes not_found for a server that is gone. machine-controller takes Hetzner's
// unauthorized for terminal.
//
// godo goes by the status: it can retry any 5xx, its users take 404 for gone, and machine-controller takes 401
// for terminal. So what needs an operator is a 403, even where the fault is not the caller's.
func errorWriter(host string) func(http.ResponseWriter, refusal.Error) {
	return func(w http.ResponseWriter, refused refusal.Error) {
		if refused.NeedsOperator() {
			refused.Status = http.StatusForbidden
		}
		api := knownapi.At(host)
		if api == nil {
			protocol.WriteError(w, refused)
			return
		}
		if refused.Status >= http.StatusInternalServerError && api.OutageStatus != 0 {
			refused.Status = api.OutageStatus
		}
		protocol.WriteJSON(w, refused.Status, api.Error(strings.ToLower(refused.Reason), refused.Message))
	}
}
