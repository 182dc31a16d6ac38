// Package provider is what the broker asks of a cloud. Every Credential has a
// Minter, which is also a Relayer, and may have any of the other interfaces here.
//
// No error that any of them returns may hold any part of a root.
package provider

import (
	"context"
	"errors"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/store"
)

// ErrNoGrant is a Minter's answer to the zero Grant, or one for another Credential.
var ErrNoGrant = errors.New("a mint was asked for without a grant for its Credential")

// CheckGrant returns ErrNoGrant unless the grant is for doc. Every Mint calls it first.
func CheckGrant(grant authz.Grant, doc *config.Credential) error {
	if doc == nil || grant.Credential() != doc {
		return ErrNoGrant
	}
	return nil
}

// A Provider is a cloud.
type Provider interface {
	// Prepare checks a Credential and reports its problems. The document may
	// already have errors. If it has any, the Minter is not used.
	Prepare(*config.Credential, *config.Report) Minter
	// Remedy is asked about revoked sessions, all of one role, that were not ended.
	Remedy(revoked []store.Lease) Remedy
}

// A Remedy is what an operator is told about sessions that the broker did not end.
type Remedy struct {
	// Why is what keeps the broker from trying. It is empty if no copy of a
	// session can exist, so that there is nothing to end.
	Why string
	// Policy can be applied by hand, and ends Covered of the sessions.
	Policy  string
	Covered int
}

// A Minter makes the sessions of one Credential.
type Minter interface {
	// Fields lists what the root consists of.
	Fields() []root.Field
	// Mint tries once. It returns a *fault.Error, with RetryAfter set if the failure is transient.
	Mint(context.Context, authz.Grant, root.Root) (*Session, error)
}

// A Checker has a root whose optional fields depend on each other.
type Checker interface {
	// Check says what a root lacks, with no call to the cloud.
	Check(root.Root) error
}

// A PerEndpoint has sessions that are each good for only the endpoint of their grant.
type PerEndpoint interface{ PerEndpoint() }

// A Denier has sessions that cannot be ended, only denied by a policy on their role.
type Denier interface {
	// Role names where the Credential's sessions can be denied, and says whether Deny can do it.
	Role() (role string, canDeny bool)
	// Deny replaces the role's policy of that name with one that denies the revoked
	// sessions, or removes it if there are none. It returns those that it covers,
	// which may come with an error about the rest.
	Deny(ctx context.Context, r root.Root, name string, revoked []store.Lease) ([]store.Lease, error)
}

// ErrNotHeld says that ending a session takes its secret, which only the replica that minted it has.
var ErrNotHeld = errors.New("only the replica that minted a session can end it")

// ErrNotRevocable says that no retry will end a session. Wrap it with the reason.
var ErrNotRevocable = errors.New("the session cannot be ended")

// An Ender can end single sessions.
type Ender interface {
	// End returns the ids of the leases whose sessions are now over, and why any
	// others are not. Every replica may call it for one lease, more than once. The
	// leases may be from an older document or root. readRoot is for those that need it.
	End(ctx context.Context, readRoot func() (root.Root, error), revoked []store.Lease) (ended []string, err error)
}

// ErrLeftBehind marks a failed mint that may have left something at the cloud. A sweep follows soon.
var ErrLeftBehind = errors.New("the mint could not be undone")

// A Sweeper has mints that leave things behind at the cloud.
type Sweeper interface {
	// NeedsSweep reports whether mints with this root leave anything. If not, Sweep is not called.
	NeedsSweep(root.Root) bool
	// Sweep removes what this installation's mints left and has expired, whether or
	// not a lease records it. next is when more will expire, or zero.
	Sweep(context.Context, root.Root) (removed int, next time.Time, err error)
}

// A Prober has sessions that are made with no call to the cloud, so a mint proves nothing about the root.
type Prober interface {
	// ProbeURL returns where Probe sends its request. It is empty if the Credential names no such call.
	ProbeURL() string
	// ProbeMethod returns the method of that request.
	ProbeMethod() string
	// Probe makes that call once with a session. Its errors are like those of Mint.
	Probe(context.Context, *Session) error
}
