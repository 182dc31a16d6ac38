package provider

import (
	"context"
	"slices"

	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/secret"
)

// MaxKeptSessions is how many sessions of a SessionKeeper one replica keeps open at one server.
// vCenter allows 2,000 in all.
const MaxKeptSessions = 400

// A SessionKeeper is a Relayer whose server keeps each session until it is logged out or has been idle, and allows
// only so many. Its Mint only logs in, and sets Expires from the Credential's ttl. The broker does the rest:
//
//   - All callers of a Credential share one session, each under a lease of its own. A renewal keeps the session.
//   - The session is logged out when a lease on it is revoked, when its root or its Credential changes, when its last
//     lease has expired, when its place is needed, and when the broker stops.
//   - If Observe reports a rejection and IsAlive confirms it, the caller does not see the reply. The broker logs in
//     again and repeats the request, unless it has streamed the body. So it asks IsAlive before it streams one.
//
// The provider's Remedy is empty, since no copy of a session exists.
type SessionKeeper interface {
	// IsAlive asks the server whether it still accepts a session.
	IsAlive(context.Context, *Session) (bool, error)
	// LogOut ends a session. For one that has ended already, it returns nil.
	LogOut(context.Context, *Session) error
}

// CheckKept reports what is wrong with the Credential of a SessionKeeper. The server's name is for messages.
func CheckKept(doc *config.Credential, report *config.Report, server string) {
	if len(doc.Endpoints) > 1 || len(doc.Endpoints) == 1 && doc.Endpoints[0].Path() != "" {
		report.Errorf(doc.Origin, "spec.endpoints",
			"must be one %s, with no path; write it as https://HOST or https://HOST:PORT", server)
	}
	CheckOnlyRelayed(doc, report, server, "the root")
}

// shortestMasked is the length from which a SessionKeeper masks a password. No relayed call has the password, and a
// short one could be a part of an element's name.
const shortestMasked = 10

// MaskedWithSession returns the secrets of a SessionKeeper's root that are masked in replies.
func MaskedWithSession(r root.Root) []secret.Value {
	return slices.DeleteFunc(r.Secrets(), func(value secret.Value) bool { return len(value.Reveal()) < shortestMasked })
}

// A Divided is a Relayer whose server has further APIs, each with a login of its own.
type Divided interface {
	// APIOf returns the name of the API that a request is for, and that API's Minter, which is a Relayer.
	// The name is empty if the Credential's usual session serves the request.
	APIOf(endpoint.Target) (name string, _ Minter)
}
