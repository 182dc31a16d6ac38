package broker

import (
	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/ref"
)

// Show returns a Credential of the operator's tenants, as it was written or as a template yielded it.
// With supposed, r is a Secret, which is taken to exist with those labels and annotations.
func (b *Broker) Show(call *Call, r ref.Ref, supposed *config.SecretMeta) (snapshot.Shown, error) {
	return operated(b, call, config.VerbRead, func(scope authz.Scope, line *audit.Entry) (snapshot.Shown, error) {
		shown, err := call.state.Show(scope, r, supposed)
		describe(line, r, shown.Doc)
		return shown, err
	})
}
