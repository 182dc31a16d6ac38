package intercept

import (
	"crypto/x509"
	"net/http"
	"slices"
	"strings"
	"sync"
)

// maxTransports bounds the hosts with CAs of their own that have connections open.
const maxTransports = 32

// An upstream makes the requests that the agent passes on. Each host with CAs of its own has a transport of its
// own, which is dropped with its connections when those CAs change.
type upstream struct {
	newTransport func(*x509.CertPool) *http.Transport
	roots        *x509.CertPool
	shared       *http.Transport

	mu     sync.Mutex
	table  *table
	byName map[string]*http.Transport
}

func newUpstream(roots *x509.CertPool, newTransport func(*x509.CertPool) *http.Transport) *upstream {
	return &upstream{
		newTransport: newTransport, roots: roots, shared: newTransport(roots),
		table: &table{}, byName: map[string]*http.Transport{},
	}
}

func (u *upstream) RoundTrip(r *http.Request) (*http.Response, error) {
	name := r.URL.Hostname()
	if strings.Contains(name, ":") {
		name = "[" + name + "]"
	}
	return u.transportFor(name).RoundTrip(r)
}

func (u *upstream) transportFor(name string) *http.Transport {
	u.mu.Lock()
	defer u.mu.Unlock()
	if transport := u.byName[name]; transport != nil {
		return transport
	}
	cas := u.table.names[name].list()
	if len(cas) == 0 {
		return u.shared
	}
	for other := range u.byName { // In no set order.
		if len(u.byName) < maxTransports {
			break
		}
		u.drop(other)
	}
	pool := u.roots.Clone()
	for _, der := range cas {
		pool.AppendCertsFromPEM(certificatePEM([]byte(der.Value()))) // Unlike AddCert, this keeps no parsed copy.
	}
	transport := u.newTransport(pool)
	transport.MaxIdleConns = 4
	u.byName[name] = transport
	return transport
}

// follow makes a new table count from the next request on.
func (u *upstream) follow(next *table) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for name := range u.byName {
		if !slices.Equal(u.table.names[name].list(), next.names[name].list()) {
			u.drop(name)
		}
	}
	u.table = next
}

// drop needs the lock. A connection that is in use closes when its request has ended.
func (u *upstream) drop(name string) {
	u.byName[name].CloseIdleConnections()
	delete(u.byName, name)
}

func (u *upstream) close() {
	u.follow(&table{})
	u.shared.CloseIdleConnections()
}
