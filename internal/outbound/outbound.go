// Package outbound makes the HTTP clients of the broker. None follows a redirect.
package outbound

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"
)

// maxReply bounds a reply's body. Credentials and key sets are far smaller.
const maxReply = 1 << 20

// DefaultCloudTimeout is how long a cloud may take for a mint, unless the operator says otherwise.
const DefaultCloudTimeout = 20 * time.Second

// ErrProxy says that the operator's proxy would not connect to a host.
var ErrProxy = errors.New("the proxy in HTTPS_PROXY refused the connection")

// ErrRedirect is the error for any reply with a 3xx status.
var ErrRedirect = errors.New("the server answered with a redirect, which the broker never follows")

// A RedirectError is ErrRedirect with the reply's headers, which may say where to go.
type RedirectError struct{ Header http.Header }

func (*RedirectError) Error() string { return ErrRedirect.Error() }

func (*RedirectError) Unwrap() error { return ErrRedirect }

var dialer = net.Dialer{Timeout: 5 * time.Second}

// A DialFunc opens connections. Nil stands for the system's dialer.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// Client returns a client that trusts roots, or the system's CAs if roots is
// nil. Unless dial is set, it honours the operator's HTTPS_PROXY.
func Client(roots *x509.CertPool, dial DialFunc) *http.Client {
	return &http.Client{Transport: guard{transport(roots, dial)}}
}

func relayTransport(roots *x509.CertPool, dial DialFunc) *http.Transport {
	t := transport(roots, dial)
	t.DisableCompression, t.MaxResponseHeaderBytes = true, 256<<10
	return t
}

func transport(roots *x509.CertPool, dial DialFunc) *http.Transport {
	t := &http.Transport{
		DialContext:         dial,
		TLSClientConfig:     &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout: 5 * time.Second,
		MaxIdleConns:        256,
		MaxIdleConnsPerHost: 64,
		IdleConnTimeout:     time.Minute,
	}
	if dial == nil {
		t.Proxy = http.ProxyFromEnvironment
		t.OnProxyConnectResponse = checkTunnel
		t.DialContext = dialer.DialContext
	}
	return t
}

// checkTunnel names the proxy as the cause. net/http would give only the proxy's own text.
func checkTunnel(_ context.Context, _ *url.URL, connect *http.Request, reply *http.Response) error {
	if reply.StatusCode == http.StatusOK {
		return nil
	}
	return fmt.Errorf("%w to %s with HTTP %d; allow that host there, or add it to NO_PROXY",
		ErrProxy, connect.Host, reply.StatusCode)
}

// Direct returns a client that uses no proxy, for a server on this host or node.
func Direct(dial DialFunc) *http.Client {
	if dial == nil {
		dial = dialer.DialContext
	}
	return Client(nil, dial)
}

// guard stops redirects below the http.Client, so they stay stopped in a
// library that copies the client or sets its own CheckRedirect.
type guard struct{ *http.Transport }

func (g guard) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := g.Transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode/100 == 3 {
		_ = resp.Body.Close()
		return nil, &RedirectError{resp.Header}
	}
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.LimitReader(resp.Body, maxReply), resp.Body}
	return resp, nil
}
