package outbound

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"sync"

	"github.com/credbroker/credbroker/internal/text/pemfile"
)

// Clients gives each Credential a client that trusts its CAs. Credentials
// without a caBundle trust the system's CAs, and share their connections.
type Clients struct {
	dial         DialFunc
	sharedClient func() *http.Client
	sharedRelay  func() http.RoundTripper
}

// NewClients returns the Clients of one provider.
func NewClients(dial DialFunc) *Clients {
	return &Clients{
		dial:         dial,
		sharedClient: sync.OnceValue(func() *http.Client { return Client(nil, dial) }),
		sharedRelay:  sync.OnceValue(func() http.RoundTripper { return relayTransport(nil, dial) }),
	}
}

// Client returns a function that gives the client for minting. The client is made at its first use.
func (c *Clients) Client(caBundle string) func() *http.Client {
	if caBundle == "" {
		return c.sharedClient
	}
	return sync.OnceValue(func() *http.Client { return Client(poolOf(caBundle), c.dial) })
}

// Relay is like Client, for relayed calls. Its transport returns replies as they
// come: redirects, and bodies of any length and encoding.
func (c *Clients) Relay(caBundle string) func() http.RoundTripper {
	if caBundle == "" {
		return c.sharedRelay
	}
	return sync.OnceValue(func() http.RoundTripper { return relayTransport(poolOf(caBundle), c.dial) })
}

// Trusting returns a client and a relay's transport that trust some CAs besides the system's.
// They share no connection with any others.
func (c *Clients) Trusting(certificates string) (*http.Client, http.RoundTripper) {
	pool, err := x509.SystemCertPool() // It is a copy.
	if err != nil {
		pool = x509.NewCertPool()
	}
	pool.AppendCertsFromPEM([]byte(certificates))
	return Client(pool, c.dial), relayTransport(pool, c.dial)
}

// Presenting returns a relay's transport that has a client certificate, unless there is none.
// It trusts only caBundle, unless that is empty, and shares no connection with any other.
func (c *Clients) Presenting(certificates []tls.Certificate, caBundle string) http.RoundTripper {
	var roots *x509.CertPool
	if caBundle != "" {
		roots = poolOf(caBundle)
	}
	t := relayTransport(roots, c.dial)
	t.TLSClientConfig.Certificates = certificates
	return t
}

// poolOf trusts no CA if the bundle cannot be read. Checking the document has reported that.
func poolOf(caBundle string) *x509.CertPool {
	pool, err := pemfile.Pool([]byte(caBundle))
	if err != nil {
		return x509.NewCertPool()
	}
	return pool
}

// Transient reports whether an HTTP status says that the same request may succeed later.
func Transient(status int) bool {
	return status >= http.StatusInternalServerError ||
		status == http.StatusTooManyRequests ||
		status == http.StatusRequestTimeout
}
