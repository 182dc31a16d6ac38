package intercept

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/text/printable"
)

const (
	handshakeTimeout = 10 * time.Second
	// tlsHandshake is the first byte that a TLS client sends. No HTTP request begins with it.
	tlsHandshake = 0x16
)

// Listener returns the connections of the agent's main listener and of all intercepted ports, after TLS where
// the client speaks it. They all pass through one listener that limit makes. It may be called once.
func (s *Service) Listener(main net.Listener, limit func(net.Listener) net.Listener) net.Listener {
	s.ports.include(main)
	greeted := newQueue(s.ports.ctx)
	greeted.feedFrom(limit(s.ports), func(conn net.Conn) {
		go func() {
			ready, err := s.greet(conn)
			if err != nil {
				_ = conn.Close()
				return
			}
			greeted.offer(ready)
		}()
	})
	return greeted
}

// greet tells TLS from plain HTTP by the first byte, since one port may be an API's and also a proxy's.
func (s *Service) greet(conn net.Conn) (net.Conn, error) {
	if s.ports.isMain(addrPort(conn.LocalAddr())) {
		return conn, nil
	}
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout)) // A read shows a connection that is gone.
	first := make([]byte, 1)
	if _, err := io.ReadFull(conn, first); err != nil {
		return nil, err
	}
	conn = rewound{conn, io.MultiReader(bytes.NewReader(first), conn)}
	if first[0] == tlsHandshake {
		secured := tls.Server(conn, s.tlsConfig)
		if err := secured.HandshakeContext(s.ports.ctx); err != nil {
			s.logHandshake(secured.ConnectionState().ServerName, err)
			return nil, err
		}
		conn = secured
	}
	return conn, conn.SetDeadline(time.Time{})
}

// rewound is a connection whose start is read a second time.
type rewound struct {
	net.Conn
	reader io.Reader
}

func (r rewound) Read(p []byte) (int, error) { return r.reader.Read(p) }

// logHandshake is often the only sign of a controller that lacks the CA.
func (s *Service) logHandshake(name string, err error) {
	if s.handshakeLog.Allow() {
		s.logger.Warn("a TLS handshake failed; check that the controller trusts "+BundleFile,
			"host", printable.Clip(placeholder.Redact(name), 253), "error", printable.Clip(err.Error(), 200))
	}
}

func newTLSConfig(certificateFor func(serverName string) (*tls.Certificate, error)) *tls.Config {
	return &tls.Config{
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return certificateFor(canonical(hello.ServerName))
		},
		MinVersion: tls.VersionTLS12,
		NextProtos: []string{"http/1.1"},
		// A session that is resumed would skip the check of the name.
		SessionTicketsDisabled: true,
	}
}

// certificateFor vouches only for the names in the hosts file.
func (s *Service) certificateFor(name string) (*tls.Certificate, error) {
	if !s.isPaired(name) && !s.isProxyName(name) {
		return nil, errors.New("the client asked for no paired host name")
	}
	return s.authority.leafFor(name)
}

func (s *Service) isPaired(name string) bool {
	_, paired := s.table.Load().names[name]
	return paired
}

// TunnelConfig returns how to end TLS inside a CONNECT to an origin. It reports false if that is not paired.
func (s *Service) TunnelConfig(origin endpoint.URL) (*tls.Config, bool) {
	if s.table.Load().origins[origin.String()] == nil {
		return nil, false
	}
	return newTLSConfig(func(name string) (*tls.Certificate, error) {
		if name != "" && name != origin.Host() { // A client names no server if it has dialled an address.
			return nil, errors.New("the client asked for another host than that of its tunnel")
		}
		return s.authority.leafFor(origin.Host())
	}), true
}

// Owns reports whether a request came to an intercepted port, and not to the agent's main listener.
func (s *Service) Owns(r *http.Request) bool { return !s.ports.isMain(localAddr(r)) }

func localAddr(r *http.Request) netip.AddrPort {
	addr, ok := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	if !ok {
		return netip.AddrPort{}
	}
	return addrPort(addr)
}

var errWrongHost = refusal.New(http.StatusMisdirectedRequest, "WRONG_HOST",
	"the Host header must name the host and the port that the client connected to")

// OriginOf returns the origin that a request at an intercepted port is for.
// It refuses one whose Host header disagrees with its connection.
func (s *Service) OriginOf(r *http.Request) (endpoint.URL, error) {
	scheme := "https://"
	if r.TLS == nil {
		scheme = "http://"
	}
	origin, err := endpoint.Parse(scheme + r.Host)
	if err != nil || origin.Path() != "" || portOf(origin) != localAddr(r).Port() || r.Method == http.MethodConnect {
		return endpoint.URL{}, errWrongHost
	}
	if r.TLS != nil && origin.Host() != canonical(r.TLS.ServerName) || r.TLS == nil && !s.isPaired(origin.Host()) {
		return endpoint.URL{}, errWrongHost
	}
	return origin, nil
}

// Host returns what is paired at an origin. That is nothing if only the name is paired, at another port,
// or if a connection has outlasted the pairing.
func (s *Service) Host(origin endpoint.URL) protocol.Host {
	if host := s.table.Load().origins[origin.String()]; host != nil {
		return *host
	}
	return protocol.Host{Origin: origin}
}
