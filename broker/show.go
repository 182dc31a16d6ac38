package broker

import (
	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/ref"
)

// Show returns a Credential of the operator's tenants, as it was written or as a template yielded it.
func (b *Broker) Show(call *Call, r ref.Ref) (*config.Credential, error) {
	return operated(b, call, config.VerbRead, func(scope authz.Scope, line *audit.Entry) (*config.Credential, error) {
		decision := call.state.Policy.DecideProbe(scope, r)
		describe(line, r, decision.Credential)
		if decision.Denial != nil {
			return nil, decision.Denial
		}
		return decision.Credential, nil
	})
}
