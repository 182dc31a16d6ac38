package broker

import (
	"context"
	"errors"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/broker/internal/sessions"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/kube/adoption"
	"github.com/credbroker/credbroker/internal/ref"
)

// A Probe is the outcome of a trial mint. It has no field for a secret.
type Probe struct {
	Credential string
	// Failure is nil if the cloud accepted the root, or if a warning says that no call was made.
	Failure                         *fault.Error
	RootVersion, KeyID, SessionName string
	Expires                         time.Time
	Warnings                        []string
	// TokenPercent says how full the session's token is. It is zero unless the cloud limits that.
	TokenPercent int32
	// Verified says that a call was made, and Suspended that all callers are refused.
	Verified, Suspended bool
}

// Probe mints a session in the operator's name, and discards its secret. It tries even
// a root that the broker is backing off from, and ends the back-off if that succeeds.
func (b *Broker) Probe(ctx context.Context, call *Call, r ref.Ref) (Probe, error) {
	return b.ProbeStamped(ctx, call, r, adoption.Stamp{})
}

// ProbeStamped is Probe for the one write of the root's Secret that a stamp names. It returns an error, and no Probe,
// if this replica has not seen that write.
func (b *Broker) ProbeStamped(ctx context.Context, call *Call, r ref.Ref, stamp adoption.Stamp) (Probe, error) {
	return operated(b, call, config.VerbRead, func(scope authz.Scope, line *audit.Entry) (Probe, error) {
		decision := call.state.Policy.DecideProbe(scope, r)
		describe(line, r, decision.Credential)
		if decision.Denial != nil {
			return Probe{}, decision.Denial
		}
		e := call.state.Entry(decision.Credential.Name)
		e.DescribeProbe(line)
		minted, failure := b.sessions.MintStamped(context.WithoutCancel(ctx), e, decision.Grant, sessions.ForProbing, stamp)
		if errors.Is(failure, root.ErrUnseen) {
			return Probe{}, failure
		}
		status := b.credentialStatus(call.state, e, scope)
		p := Probe{Credential: e.Doc.Name, Failure: failure, RootVersion: status.RootVersion, Warnings: status.Warnings}
		if failure != nil {
			b.recorder.SetVerdict(line, failure)
			return p, nil
		}
		p.Verified, p.Suspended = e.CanVerify(), status.Suspended
		if !p.Verified {
			p.Warnings = append(p.Warnings, snapshot.NotProbed)
		}
		minted.Describe(line)
		p.RootVersion = minted.RootVersion.String()
		p.KeyID, p.SessionName, p.Expires = minted.KeyID, minted.Name, minted.Expires
		p.TokenPercent = minted.TokenPercent
		return p, nil
	})
}
