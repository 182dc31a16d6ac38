// Package snapshot turns documents into an immutable [State]: the policy, and an [Entry] for each Credential.
//
// A request takes the current State once and goes by it, so it never sees half of a reload.
// The [Loader] makes a new State when files or custom resources change. Invalid files keep the
// last good State in force. An invalid resource is left out, and harms no other.
package snapshot

import (
	"crypto/sha256"
	"net/http"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/roots"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/config"
)

// A State is one good set of documents. It never changes: a reload makes a new one.
type State struct {
	// Set has the documents of the files, and the resources that were found valid.
	Set    *config.Set
	Policy *authz.Policy
	Loaded time.Time

	// Entries and Warnings are by the Credential's name.
	Entries  map[string]*Entry
	Warnings map[string][]config.Problem
	// Revokers has, for each role, the Credentials that can write its deny policy.
	Revokers map[string][]*Entry
	// Sweepers are the Credentials whose mints leave things behind at the cloud.
	Sweepers []*Entry

	// Resources has what was found in each custom resource.
	Resources map[*Resource]*config.Report
	// Invalid has the first error of each resource that is left out.
	Invalid []config.Problem

	files        *config.Set
	fileProblems []config.Problem
	replaced     chan struct{}
}

// Replaced returns a channel that is closed when a newer State is in force.
func (s *State) Replaced() <-chan struct{} { return s.replaced }

// An Entry is a Credential, ready to mint.
type Entry struct {
	Doc    *config.Credential
	Minter provider.Minter
	// Role is empty, except in an Entry that InRoleOf has made.
	Role string
	// Root and Health outlast a reload, unless it changes something that the Credential's sessions depend on.
	Root   *roots.Handle
	Health *Health
	// Ending is held while this replica logs in with the root to end sessions. It has room for one value.
	Ending chan struct{}

	problems []config.Problem
	specHash [sha256.Size]byte // of all that its sessions depend on
}

// InRoleOf returns the Entry that mints for a request which has proved a placeholder. That is e itself,
// unless the request acts in a further role. The header is nil for any other request.
func (e *Entry) InRoleOf(verified http.Header) (*Entry, error) {
	switcher, ok := e.Minter.(provider.RoleSwitcher)
	if !ok || verified == nil {
		return e, nil
	}
	role, minter, err := switcher.SwitchRole(verified)
	if err != nil || role == "" {
		return e, err
	}
	inRole := *e
	inRole.Role, inRole.Minter = role, minter
	return &inRole, nil
}

// CanVerify reports whether there is a call that shows if the cloud accepts the root.
func (e *Entry) CanVerify() bool {
	prober, ok := e.Minter.(provider.Prober)
	return !ok || prober.ProbeURL() != ""
}

// NotProbed is what an operator is told when CanVerify is false.
const NotProbed = "the token was read, but no call was made with it; name a harmless GET in spec.http.probe"

// DescribeProbe adds the call that a trial makes besides its mint, if there is one.
func (e *Entry) DescribeProbe(line *audit.Entry) {
	if prober, ok := e.Minter.(provider.Prober); ok && prober.ProbeURL() != "" {
		line.Method, line.Endpoint = prober.ProbeMethod(), prober.ProbeURL()
	}
}

// ResourceKinds returns the kinds of custom resource. Issuers come first, since the others name them.
func ResourceKinds() []string { return []string{"Issuer", "Credential", "Operator", "Bootstrap"} }

// A Resource is one generation of a custom resource, parsed.
type Resource struct {
	Kind, Name string
	Set        config.Set
	Problems   []config.Problem

	entry *Entry // of a Credential; only the builder touches it
}

// A Call is a request that has logged in.
type Call struct {
	// State has the documents that the login was checked against.
	State  *State
	Caller authz.Caller
	// Line is the start of the request's audit line.
	Line audit.Entry
}
