package audit

import (
	"encoding/json"
	"strconv"
	"time"

	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/text/printable"
)

const maxField = 2048

// appendLine appends the entry as one line of JSON. It clips each text, and escapes more than JSON requires,
// so that a text is harmless on a terminal even after jq -r. It removes placeholders from what a caller wrote.
//
// It is written by hand because every request pays for it: BenchmarkEncode shows about 1 µs and no allocation,
// where encoding/json takes about 5 µs and four.
func (e *Entry) appendLine(line []byte, now time.Time) []byte {
	line = appendTime(line, `{"time":`, now)
	for _, f := range [...]struct{ key, text string }{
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
		{"reference", placeholder.Redact(e.Reference)},
		{"endpoint", placeholder.Redact(e.Endpoint)},
		{"method", e.Method},
		{"access_key_id", e.AccessKeyID},
		{"session_name", e.SessionName},
		{"root_version", e.RootVersion},
		{"lease_id", e.LeaseID},
		{"cache", e.Cache},
		{"detail", placeholder.Redact(e.Detail)},
		{"operation", placeholder.Redact(e.Operation)},
		{"profile", e.Profile},
		{"cloud_request_id", placeholder.Redact(e.CloudRequestID)},
		{"machine", placeholder.Redact(e.Machine)},
		{"instance", e.Instance},
		{"staged_id", e.StagedID},
		{"storage", e.Storage},
		{"selector", placeholder.Redact(e.Selector)},
		{"note", placeholder.Redact(e.Note)},
	} {
		if f.text != "" {
			line = append(line, `,"`...)
			line = append(line, f.key...)
			line = append(line, `":`...)
			line = appendText(line, f.text)
		}
	}
	if !e.Expiry.IsZero() {
		line = appendTime(line, `,"expiry":`, e.Expiry)
	}
	if len(e.Secrets) > 0 {
		line = append(line, `,"secrets":[`...)
		for _, name := range e.Secrets {
			line = appendText(line, name)
			line = append(line, ',')
		}
		line[len(line)-1] = ']'
	}
	if e.Status != 0 {
		line = append(line, `,"status":`...)
		line = strconv.AppendInt(line, int64(e.Status), 10)
	}
	if e.Count != 0 {
		line = append(line, `,"count":`...)
		line = strconv.AppendInt(line, int64(e.Count), 10)
	}
	return append(line, "}\n"...)
}

func appendTime(line []byte, key string, t time.Time) []byte {
	line = append(line, key...)
	line = append(line, '"')
	line = t.UTC().AppendFormat(line, time.RFC3339Nano)
	return append(line, '"')
}

// appendText copies short, plain ASCII as it is, and leaves any other text to encoding/json.
func appendText(line []byte, text string) []byte {
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' || c == '"' || c == '\\' || i == maxField {
			quoted, _ := json.Marshal(printable.Clip(text, maxField)) // A string cannot fail.
			return append(line, quoted...)
		}
	}
	line = append(line, '"')
	line = append(line, text...)
	return append(line, '"')
}
