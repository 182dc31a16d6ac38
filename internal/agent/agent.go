// Package agent serves a broker's credentials to a controller on the same host,
// in protocols that the controller already speaks. It never holds a root.
package agent

import (
	"cmp"
	"context"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/agent/tunnel"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/limit"
	"github.com/credbroker/credbroker/internal/monitor"
	"github.com/credbroker/credbroker/internal/secret"
)

// Options configure an Agent.
type Options struct {
	Preset Preset
	// References limit the Credentials that are served. The first is the default.
	// With none, all that list this caller are served.
	References []string
	// Placeholder is what the controller proves that it holds.
	Placeholder secret.Value
	// PodKey, unless empty, is a second placeholder, for what a tenant may come to see: the
	// secret part of OS_AUTH_URL, and Azure's client secret.
	PodKey secret.Value
	Logger *slog.Logger
	// Dialer makes the connections that carry no placeholder, and RootCAs, unless nil, vouch for them.
	Dialer  tunnel.Dialer
	RootCAs *x509.CertPool
	// MemoryLimit is the bytes that the whole process is to stay within. Zero is the chart's limit.
	MemoryLimit int64
}

// An Agent is the http.Handler that a controller calls.
type Agent struct {
	Options
	broker  *client.Client
	probes  http.Handler
	answers *prometheus.CounterVec
	memory  memory
	// refusalLog limits the lines for each reason, so that a flood cannot fill the log.
	refusalLog *limit.Table[string]

	ctx        context.Context //nolint:containedctx // Feeds outlive the requests that start them.
	background sync.WaitGroup

	catalog atomic.Pointer[catalog]
	listing chan struct{} // held while the catalog is being fetched

	mu    sync.Mutex
	feeds map[target]*feed

	ready      chan struct{} // closed once a credential has been held
	markReady  func()
	listed     chan struct{} // closed once there is a catalog
	markListed func()

	direct    *http.Transport
	authority atomic.Pointer[tunnel.Authority] // nil until StartProxy
	googleKey atomic.Pointer[rsa.PublicKey]    // nil until GoogleKey
	tunnels   atomic.Int32
}

// Start returns an Agent that fetches ahead until ctx ends. The broker need not be up.
func Start(ctx context.Context, broker *client.Client, opts Options) *Agent {
	a := &Agent{Options: opts, broker: broker, ctx: ctx, listing: make(chan struct{}, 1), feeds: map[target]*feed{}, ready: make(chan struct{})}
	a.markReady = sync.OnceFunc(func() { close(a.ready) })
	a.listed = make(chan struct{})
	a.markListed = sync.OnceFunc(func() { close(a.listed) })
	a.direct = &http.Transport{
		DialContext: opts.Dialer.DialContext, TLSClientConfig: &tls.Config{RootCAs: opts.RootCAs, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout: 10 * time.Second, IdleConnTimeout: time.Minute, MaxIdleConnsPerHost: 16, DisableCompression: true,
		MaxIdleConns: 64, MaxResponseHeaderBytes: 256 << 10,
	}
	context.AfterFunc(ctx, a.direct.CloseIdleConnections)

	registry := monitor.NewRegistry()
	with := promauto.With(prometheus.WrapRegistererWithPrefix("credbroker_agent_", registry))
	a.refusalLog = limit.NewTable[string](10, 10*time.Second)
	a.memory = newMemory(opts.MemoryLimit, with)
	a.answers = with.NewCounterVec(prometheus.CounterOpts{
		Name: "requests_total", Help: "Requests for a credential or a relay, by OK or the reason of their refusal.",
	}, []string{"result"})
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "credentials", Help: "Valid credentials in memory."},
		func() float64 { return a.count(func(s *supply) bool { return s.credential.Valid() }) })
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "failing_watches", Help: "Credentials that the broker is not renewing at present."},
		func() float64 { return a.count(func(s *supply) bool { return s.err != nil }) })
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "relayed_credentials", Help: "Credentials whose calls go through the broker."}, func() float64 {
		c := cmp.Or(a.catalog.Load(), &catalog{})
		return float64(len(c.openStack) + len(c.tokens))
	})
	a.probes = monitor.Handler(registry, a.readiness)

	a.background.Go(a.followCatalog)
	return a
}

// Wait returns when the Agent has stopped.
func (a *Agent) Wait() { a.background.Wait() }

// Listed is closed once the Agent knows which Credentials it serves.
func (a *Agent) Listed() <-chan struct{} { return a.listed }

// Ready is closed once the Agent has held a credential, or knows that it has only
// calls to relay. It stays so while the broker is away: an unready pod would help nobody.
func (a *Agent) Ready() <-chan struct{} { return a.ready }

func (a *Agent) readiness() error {
	select {
	case <-a.ready:
		return nil
	default:
		return errors.New("no credential has been fetched yet; the agent's log says why")
	}
}

// Probes serves /metrics, /healthz and /readyz.
func (a *Agent) Probes() http.Handler { return a.probes }

func (a *Agent) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	host, _, err := net.SplitHostPort(r.Host)
	if err != nil {
		host = r.Host
	}
	var handler http.Handler
	switch path := r.URL.EscapedPath(); {
	case r.Method == http.MethodConnect:
		handler = a.handler(writeAPIError, a.serveConnect)
	case !endpoint.IsLoopback(host): // A web page can reach loopback through a name of its own.
		handler = a.handler(a.Preset.writeError, func(http.ResponseWriter, *http.Request) error {
			return refusal{forbidden, "FOREIGN_HOST", "the Host header must be 127.0.0.1, [::1] or localhost", ""}
		})
	case path == "/healthz", path == "/readyz", path == "/metrics":
		handler = a.probes
	case strings.HasPrefix(path, openStackPath):
		handler = a.handler(writeOpenStackError, a.serveOpenStack)
	case strings.HasPrefix(path, relayPath):
		handler = a.handler(writeAPIError, a.serveBaseURL)
	case path == identityPath:
		handler = a.handler(writeOAuthError, a.serveManagedIdentity)
	case path == googlePath:
		handler = a.handler(writeOAuthError, a.serveGoogleToken)
	default:
		w.Header().Set("Cache-Control", "no-store")
		handler = a.handler(a.Preset.writeError, func(w http.ResponseWriter, r *http.Request) error { return a.Preset.serve(a, w, r) })
	}
	handler.ServeHTTP(w, r)
}

// handler counts the answers of one protocol, and writes its refusals.
func (a *Agent) handler(writeError func(http.ResponseWriter, refusal), serve func(http.ResponseWriter, *http.Request) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := serve(w, r); err != nil {
			refused := a.refuse(err)
			if refused.reason == string(fault.RateLimited) {
				w.Header().Set("Retry-After", "1")
				w.Header().Set("Connection", "close") // An idle connection would take another's place.
			}
			writeError(w, refused)
		} else {
			a.answers.WithLabelValues("OK").Inc()
		}
	})
}

// Variables returns what leads a controller to the agent at url, for OpenStack, Azure and API tokens.
func (a *Agent) Variables(ctx context.Context, url string) (variables []string, err error) {
	c := a.catalog.Load()
	if c == nil {
		return a.openStackVariables(url), nil
	} else if len(c.azure) > 0 {
		variables, err = a.azureVariables(ctx, url, c)
	}
	if len(c.openStack) > 0 {
		variables = append(variables, a.openStackVariables(url)...)
	}
	return append(variables, a.tokenVariables(url, c.tokens)...), err
}
