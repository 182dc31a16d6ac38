package vcd

import (
	"encoding/xml"
	"net/http"
	"strings"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
)

// errorWriter returns what writes a refusal so that the client of a request shows its message.
func errorWriter(r *http.Request, isPasswordLogin bool) func(http.ResponseWriter, refusal.Error) {
	switch {
	case isPasswordLogin:
		return func(w http.ResponseWriter, refused refusal.Error) { writeLoginError(w, refused, r.UserAgent()) }
	case strings.HasPrefix(r.URL.Path, "/api/"):
		return writeXMLError
	}
	return writeJSONError
}

// writeLoginError gives status 401, since go-vcloud-director takes any other reply to a password for a success.
//
// Of a 401 that client shows nothing, but it quotes a redirect that it cannot follow. The message begins with
// "credbroker:", so as a URL it has a scheme that leads nowhere.
func writeLoginError(w http.ResponseWriter, refused refusal.Error, userAgent string) {
	status := http.StatusUnauthorized
	if userAgent == "go-vcloud-director" {
		w.Header().Set("Location", refused.Message)
		status = http.StatusSeeOther
	}
	protocol.WriteJSON(w, status, jsonError(refused))
}

func writeJSONError(w http.ResponseWriter, refused refusal.Error) {
	protocol.WriteJSON(w, statusOf(refused), jsonError(refused))
}

func jsonError(refused refusal.Error) map[string]any {
	return map[string]any{"minorErrorCode": refused.Reason, "message": refused.Message}
}

func writeXMLError(w http.ResponseWriter, refused refusal.Error) {
	status := statusOf(refused)
	w.Header().Set("Content-Type", "application/vnd.vmware.vcloud.error+xml")
	w.WriteHeader(status)
	_ = xml.NewEncoder(w).Encode(struct { // Only the connection can fail.
		XMLName xml.Name `xml:"http://www.vmware.com/vcloud/v1.5 Error"`
		Major   int      `xml:"majorErrorCode,attr"`
		Minor   string   `xml:"minorErrorCode,attr"`
		Message string   `xml:"message,attr"`
	}{Major: status, Minor: refused.Reason, Message: refused.Message})
}

// statusOf avoids 502, for which go-vcloud-director reads no body.
func statusOf(refused refusal.Error) int {
	if refused.Status == http.StatusBadGateway {
		return http.StatusInternalServerError
	}
	return refused.Status
}
