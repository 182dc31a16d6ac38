package broker

import (
	"context"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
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
}

// Probe mints a session in the operator's name, and discards its secret. It tries even
// a root that the broker is backing off from, and ends the back-off if that succeeds.
func (b *Broker) Probe(ctx context.Context, call *Call, r ref.Ref) (Probe, error) {
	return operated(b, call, config.VerbRead, func(scope authz.Scope, line *audit.Entry) (Probe, error) {
		decision := call.state.policy.DecideProbe(scope, r)
		describe(line, r, decision.Credential)
		if decision.Denial != nil {
			return Probe{}, decision.Denial
		}
		e := call.state.entries[decision.Credential.Name]
		e.describeProbe(line)
		minted, failure := b.mintFor(context.WithoutCancel(ctx), e, decision.Grant, forProbing)
		status := b.credentialStatus(call.state, e, scope)
		p := Probe{Credential: e.doc.Name, Failure: failure, RootVersion: status.RootVersion, Warnings: status.Warnings}
		if failure != nil {
			b.judge(line, failure)
			return p, nil
		}
		if !e.canVerify() {
			p.Warnings = append(p.Warnings, notProbed)
		}
		minted.describe(line)
		p.RootVersion, p.KeyID, p.SessionName, p.Expires = minted.rootVersion.String(), minted.KeyID, minted.Name, minted.Expires
		return p, nil
	})
}
