package snapshot

import (
	"crypto/sha256"
	"net/http"
	"strings"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/roots"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/config"
)

// An Entry is a Credential, ready to mint.
type Entry struct {
	Doc    *config.Credential
	Minter provider.Minter
	// Role is empty, except in an Entry that InRoleOf has made.
	Role string
	// Root and Health outlast a reload, unless it changes something that the Credential's sessions depend on.
	Root   *roots.Handle
	Health *Health

	resource *Resource // nil if it is from a file
	problems []config.Problem
	specHash [sha256.Size]byte // of all that its sessions depend on
}

func (e *Entry) deniableRole() (role string, canDeny bool) {
	if denier, ok := e.Minter.(provider.Denier); ok {
		return denier.Role()
	}
	return "", false
}

// InRoleOf returns the Entry that mints for a request. That is e itself, unless the request acts in a further role,
// or is for a further API. The header is nil unless the request has proved a placeholder.
func (e *Entry) InRoleOf(grant authz.Grant, verified http.Header) (*Entry, error) {
	if switcher, ok := e.Minter.(provider.RoleSwitcher); ok && verified != nil {
		role, minter, err := switcher.SwitchRole(verified)
		if err != nil {
			return e, err
		}
		e = e.inRole(role, minter)
	}
	if divided, ok := e.Minter.(provider.Divided); ok {
		_, target := grant.Request()
		e = e.inRole(divided.APIOf(target))
	}
	return e, nil
}

func (e *Entry) inRole(role string, minter provider.Minter) *Entry {
	if role == "" {
		return e
	}
	inRole := *e
	inRole.Role, inRole.Minter = strings.TrimPrefix(e.Role+":"+role, ":"), minter
	return &inRole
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
