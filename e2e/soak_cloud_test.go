//go:build e2e

package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/credbroker/credbroker/internal/agent/tunnel"
	"github.com/credbroker/credbroker/internal/cloud/sigv4"
	"github.com/credbroker/credbroker/internal/secret"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

const (
	tokenHost, awsHost = "token.cloud.test", "aws.cloud.test"

	// markHeader is on each write, with a value that no other has. delayHeader says how long the cloud takes.
	markHeader, delayHeader = "Soak-Mark", "Soak-Delay"

	// callsToAConnection is the call at which the cloud hangs up with no answer. To the broker, that looks
	// the same as an idle connection that was closed while the request was on its way.
	callsToAConnection = 6
	hungUp             = "calls that the cloud hung up on"
)

// A ledgerCloud is the API of the intercepted calls, for an API token and for AWS. It notes each write that reaches it.
type ledgerCloud struct {
	ledger           *ledger
	tokenURL, awsURL string
	// proxyURL leads to it under any name, so that no name has to be looked up.
	proxyURL string
	// arrived has each mark that was seen, and the hash of its body once that has come whole.
	arrived sync.Map
}

type callCountKey struct{}

func (s *soak) startLedgerCloud() {
	c := &ledgerCloud{ledger: s.ledger}
	pair, err := tls.X509KeyPair(s.CA.Issue(x509.ExtKeyUsageServerAuth, tokenHost, awsHost))
	s.Must(err)
	api := httptest.NewUnstartedServer(c)
	api.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	api.Config.IdleTimeout = 250 * time.Millisecond
	api.Config.ErrorLog = log.New(io.Discard, "", 0) // A killed replica breaks handshakes off.
	api.Config.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
		return context.WithValue(ctx, callCountKey{}, new(int))
	}
	api.StartTLS()
	s.t.Cleanup(api.Close)

	addr := api.Listener.Addr().String()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if conn, err := net.Dial("tcp", addr); err == nil {
			tunnel.Pass(s.t.Context(), w, conn)
		}
	}))
	s.t.Cleanup(proxy.Close)

	_, port, err := net.SplitHostPort(addr)
	s.Must(err)
	c.tokenURL, c.awsURL = "https://"+net.JoinHostPort(tokenHost, port), "https://"+net.JoinHostPort(awsHost, port)
	c.proxyURL = proxy.URL
	s.cloud = c
}

// ServeHTTP answers with the hash of the body.
func (c *ledgerCloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	mark := r.Header.Get(markHeader)
	if mark != "" {
		if _, seen := c.arrived.LoadOrStore(mark, ""); seen {
			c.ledger.violation("sent twice: the write %s", mark)
		}
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	if !hasRelayedRoot(r, body) {
		c.ledger.violation("without the root: %s %s%s", r.Method, r.Host, r.URL.Path)
	}
	hash := sigv4.Hash(body)
	if mark != "" {
		c.arrived.Store(mark, hash)
	}

	calls := r.Context().Value(callCountKey{}).(*int)
	*calls++
	if *calls == callsToAConnection {
		c.ledger.count(hungUp)
		panic(http.ErrAbortHandler)
	}
	delay, _ := time.ParseDuration(r.Header.Get(delayHeader)) // Without one, there is no delay.
	time.Sleep(delay)
	w.Header().Set("Content-Type", "text/plain")
	_, _ = io.WriteString(w, hash)
}

func hasRelayedRoot(r *http.Request, body []byte) bool {
	if r.TLS.ServerName == tokenHost {
		return r.Header.Get("Authorization") == "Bearer "+APIToken(relayed)
	}
	root := Root(relayed)
	signature, err := sigv4.Parse(r)
	return err == nil && signature.KeyID == root.ID && signature.Matches(r, body, secret.New(root.Secret))
}
