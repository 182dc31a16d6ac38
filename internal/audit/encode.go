package audit

import (
	"encoding/json"
	"strconv"
	"time"

	"github.com/credbroker/credbroker/internal/text/printable"
)

const maxField = 2048

// appendLine writes what encoding/json would, in a fifth of its time. Text is
// clipped, and escaped beyond what JSON asks, so it is harmless after jq -r too.
func (e *Entry) appendLine(line []byte, now time.Time) []byte {
	line = appendTime(line, `{"time":`, now)
	for _, f := range [...][2]string{
		{"request_id", e.RequestID},
		{"action", e.Action},
		{"verdict", e.Verdict},
		{"reason", e.Reason},
		{"issuer", e.Issuer},
		{"caller", e.Caller},
		{"pod", e.Pod},
		{"node", e.Node},
		{"peer", e.Peer},
		{"tenant", e.Tenant},
		{"credential", e.Credential},
		{"reference", e.Reference},
		{"endpoint", e.Endpoint},
		{"method", e.Method},
		{"access_key_id", e.AccessKeyID},
		{"session_name", e.SessionName},
		{"root_version", e.RootVersion},
		{"lease_id", e.LeaseID},
		{"cache", e.Cache},
		{"detail", e.Detail},
		{"machine", e.Machine},
		{"staged_id", e.StagedID},
		{"storage", e.Storage},
		{"selector", e.Selector},
		{"note", e.Note},
	} {
		if f[1] != "" {
			line = appendText(append(append(append(line, `,"`...), f[0]...), `":`...), f[1])
		}
	}
	if !e.Expiry.IsZero() {
		line = appendTime(line, `,"expiry":`, e.Expiry)
	}
	if len(e.Secrets) > 0 {
		line = append(line, `,"secrets":[`...)
		for _, name := range e.Secrets {
			line = append(appendText(line, name), ',')
		}
		line[len(line)-1] = ']'
	}
	if e.Count != 0 {
		line = strconv.AppendInt(append(line, `,"count":`...), int64(e.Count), 10)
	}
	return append(line, "}\n"...)
}

func appendTime(line []byte, key string, t time.Time) []byte {
	return append(t.UTC().AppendFormat(append(append(line, key...), '"'), time.RFC3339Nano), '"')
}

func appendText(line []byte, text string) []byte {
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' || c == '"' || c == '\\' || i == maxField {
			quoted, _ := json.Marshal(printable.Clip(text, maxField)) // A string cannot fail.
			return append(line, quoted...)
		}
	}
	return append(append(append(line, '"'), text...), '"')
}
