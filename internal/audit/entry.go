// Package audit writes one JSON line for each decision of the broker.
package audit

import (
	"time"
)

// The verdicts.
const (
	Allow = "allow"
	Deny  = "deny"
	Error = "error" // The request was not denied, but it failed.
)

// An Entry is one line of the log. It has no field for a secret.
type Entry struct {
	Time        time.Time `json:"time"`
	RequestID   string    `json:"request_id,omitempty"`
	Action      string    `json:"action"`
	Verdict     string    `json:"verdict,omitempty"`
	Reason      string    `json:"reason,omitempty"`
	Issuer      string    `json:"issuer,omitempty"`
	Caller      string    `json:"caller,omitempty"`
	Pod         string    `json:"pod,omitempty"`
	Node        string    `json:"node,omitempty"`
	Peer        string    `json:"peer,omitempty"`
	Tenant      string    `json:"tenant,omitempty"`
	Credential  string    `json:"credential,omitempty"`
	Reference   string    `json:"reference,omitempty"`
	Endpoint    string    `json:"endpoint,omitempty"`
	Method      string    `json:"method,omitempty"`
	AccessKeyID string    `json:"access_key_id,omitempty"`
	SessionName string    `json:"session_name,omitempty"`
	Expiry      time.Time `json:"expiry,omitzero"`
	RootVersion string    `json:"root_version,omitempty"`
	LeaseID     string    `json:"lease_id,omitempty"`
	Cache       string    `json:"cache,omitempty"`
	Detail      string    `json:"detail,omitempty"`
	// These are about a relayed call. Status and CloudRequestID are the cloud's, and so only in the reply's line.
	Operation      string `json:"operation,omitempty"`
	Profile        string `json:"profile,omitempty"` // A caller with several has commas between them.
	Status         int    `json:"status,omitempty"`
	CloudRequestID string `json:"cloud_request_id,omitempty"`
	// These are about boot data. Secrets has only the names of the keys that went into it.
	Machine  string   `json:"machine,omitempty"`
	Instance string   `json:"instance,omitempty"` // The cloud's id of the machine.
	StagedID string   `json:"staged_id,omitempty"`
	Storage  string   `json:"storage,omitempty"`
	Secrets  []string `json:"secrets,omitempty"`
	// Selector and Note are what an operator revoked, and the reason given.
	Selector string `json:"selector,omitempty"`
	Note     string `json:"note,omitempty"`
	// Count is the number of events that a summary stands for, or of leases revoked.
	Count int `json:"count,omitempty"`
	// UnlistedAgent marks a WatchHosts of a caller that no document lists. It is not written.
	UnlistedAgent bool `json:"-"`
}
