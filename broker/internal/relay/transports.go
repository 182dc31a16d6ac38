package relay

import (
	"net/http"
	"sync"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/outbound"
	"github.com/credbroker/credbroker/internal/text/pemfile"
)

// Transports lets the Credentials that trust the system's CAs share connections.
type Transports struct {
	dial   outbound.DialFunc
	shared http.RoundTripper
}

// NewTransports returns those of one provider.
func NewTransports(dial outbound.DialFunc) Transports {
	return Transports{dial, outbound.Relay(nil, dial)}
}

// For returns a Credential's transport, which is made when it is first needed.
func (t Transports) For(doc *config.Credential) func() http.RoundTripper {
	if doc.Spec.CABundle == "" {
		return func() http.RoundTripper { return t.shared }
	}
	return sync.OnceValue(func() http.RoundTripper {
		pool, _ := pemfile.Pool([]byte(doc.Spec.CABundle)) // The document was checked.
		return outbound.Relay(pool, t.dial)
	})
}
