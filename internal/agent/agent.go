// Package agent serves a broker's credentials to a controller on the same host,
// in protocols that the controller already speaks. It never holds a root.
package agent

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/endpoint"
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
	Logger      *slog.Logger
}

// An Agent is the http.Handler that a controller calls.
type Agent struct {
	Options
	broker  *client.Client
	probes  http.Handler
	answers *prometheus.CounterVec

	ctx        context.Context //nolint:containedctx // Feeds outlive the requests that start them.
	background sync.WaitGroup

	catalog atomic.Pointer[catalog]
	listing chan struct{} // held while the catalog is being fetched

	mu    sync.Mutex
	feeds map[target]*feed

	ready     chan struct{} // closed once a credential has been held
	markReady func()
}

// Start returns an Agent that fetches ahead until ctx ends. The broker need not be up.
func Start(ctx context.Context, broker *client.Client, opts Options) *Agent {
	a := &Agent{Options: opts, broker: broker, ctx: ctx, listing: make(chan struct{}, 1), feeds: map[target]*feed{}, ready: make(chan struct{})}
	a.markReady = sync.OnceFunc(func() { close(a.ready) })

	registry := monitor.NewRegistry()
	with := promauto.With(prometheus.WrapRegistererWithPrefix("credbroker_agent_", registry))
	a.answers = with.NewCounterVec(prometheus.CounterOpts{
		Name: "requests_total", Help: "Requests for a credential, by OK or the reason of their refusal.",
	}, []string{"result"})
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "credentials", Help: "Valid credentials in memory."},
		func() float64 { return a.count(func(s *supply) bool { return s.credential.Valid() }) })
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "failing_watches", Help: "Credentials that the broker is not renewing at present."},
		func() float64 { return a.count(func(s *supply) bool { return s.err != nil }) })
	a.probes = monitor.Handler(registry, a.readiness)

	a.background.Go(a.followCatalog)
	return a
}

// Wait returns when the Agent has stopped.
func (a *Agent) Wait() { a.background.Wait() }

// Ready is closed once the Agent has held a credential. It stays so while the
// broker is away: an unready pod would help nobody.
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
	switch {
	case !endpoint.IsLoopback(host): // A web page can reach loopback through a name of its own.
		a.refuse(w, refusal{forbidden, "FOREIGN_HOST", "the Host header must be 127.0.0.1, [::1] or localhost", ""})
	case r.URL.Path == "/healthz", r.URL.Path == "/readyz", r.URL.Path == "/metrics":
		a.probes.ServeHTTP(w, r)
	default:
		w.Header().Set("Cache-Control", "no-store")
		if err := a.Preset.serve(a, w, r); err != nil {
			a.refuse(w, err)
		} else {
			a.answers.WithLabelValues("OK").Inc()
		}
	}
}
