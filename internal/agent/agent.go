// Package agent serves a broker's credentials to a controller on the same host, in protocols that the
// controller already speaks. It never holds a root.
//
// With a preset, the controller's variables lead it to the agent, and it holds the agent's own placeholder. For a
// request that carries that or is signed with it, the agent either hands out a short-lived credential, or has the
// broker make the call with the real one, which is relaying.
//
// With interception, the controller dials its cloud's real host names, and package intercept makes those
// connections land here. The placeholders are then the broker's, and only the broker can verify them.
// A request that has none goes on to the cloud unchanged (intercept.go).
//
// This package is the entry point, and knows no cloud. It passes each request to one of the protocols that
// protocols.go lists. They share the packages inventory (which Credentials there are), feed (their current
// short-lived credentials), relay, placeholder and refusal.
package agent

import (
	"context"
	"crypto/x509"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/agent/feed"
	"github.com/credbroker/credbroker/internal/agent/intercept"
	"github.com/credbroker/credbroker/internal/agent/inventory"
	podsecret "github.com/credbroker/credbroker/internal/agent/placeholder"
	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/agent/relay"
	"github.com/credbroker/credbroker/internal/agent/tunnel"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/limit"
	"github.com/credbroker/credbroker/internal/monitor"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
)

// Options configure an Agent.
type Options struct {
	Preset Preset
	// References limit the Credentials that are served. The first is the default.
	// With none, all that list this caller are served.
	References []string
	// Placeholder is what the controller proves that it holds. An agent that intercepts may have none.
	// It then serves no preset, and never asks the broker which Credentials there are.
	Placeholder secret.Value
	// PodKey, unless empty, is a second placeholder, for places where a tenant may come to see it, such as a URL.
	PodKey secret.Value
	Logger *slog.Logger
	// Dialer makes the connections that carry no placeholder, and RootCAs, unless nil, vouch for them.
	Dialer  tunnel.Dialer
	RootCAs *x509.CertPool
	// MemoryLimit is the bytes that the whole process is to stay within. Zero is the chart's limit.
	MemoryLimit int64
	// Interception, unless nil, is run by the Agent, and takes the place of Dialer and RootCAs.
	Interception *intercept.Service
	// PinnedBroker, unless nil, is a client that keeps to one replica, for a cloud whose sessions have state.
	PinnedBroker *client.Client
}

// An Agent is the http.Handler that a controller calls.
type Agent struct {
	logger    *slog.Logger
	inventory *inventory.Inventory
	feeds     *feed.Feeds
	relay     *relay.Relay
	proxy     proxy
	// interception is nil unless the agent answers at the clouds' real host names.
	interception *intercept.Service
	servesPreset bool

	// protocols has one entry for each of the definitions, in their order.
	protocols []protocol.Protocol
	// routes are those of all protocols, with the longest path first.
	routes []protocol.Route
	// plan is what the protocols need for the latest list of Credentials. It is never nil.
	plan atomic.Pointer[protocol.Plan]

	// These say that the first list of Credentials, and the first credential, have arrived.
	listed, ready *event
	// intercepting says that the controller's hosts file is right.
	intercepting *event
	// filesPending is true while a sidecar has yet to write its controller's files.
	filesPending atomic.Bool
	background   sync.WaitGroup

	probes   http.Handler
	requests *prometheus.CounterVec
	// refusalLog limits the lines for each reason, so that a flood cannot fill the log.
	refusalLog *limit.Table[string]
}

// Start returns an Agent that keeps its credentials fresh until ctx ends. The broker need not be up.
func Start(ctx context.Context, broker *client.Client, opts Options) *Agent {
	registry := monitor.NewRegistry()
	metrics := promauto.With(prometheus.WrapRegistererWithPrefix("credbroker_agent_", registry))

	a := &Agent{
		logger:       opts.Logger,
		interception: opts.Interception,
		servesPreset: opts.Interception == nil || !opts.Placeholder.Empty(),
		intercepting: newEvent(),
		proxy:        proxy{ctx: ctx},
		listed:       newEvent(),
		ready:        newEvent(),
		refusalLog:   limit.NewTable[string](10, 10*time.Second),
	}
	a.plan.Store(&protocol.Plan{})
	a.inventory = inventory.New(broker, providerNames(), opts.References, a.prepare)
	a.feeds = feed.New(ctx, broker, opts.Logger, a.ready.happen)
	a.relay = relay.New(broker, a.startPassingOn(ctx, opts), opts.MemoryLimit, metrics)
	a.relay.PinTo(opts.PinnedBroker)
	a.startProtocols(protocol.Services{
		Preset:       opts.Preset,
		Placeholders: podsecret.Set{Main: opts.Placeholder, PodKey: opts.PodKey},
		Logger:       opts.Logger,
		Broker:       broker,
		Inventory:    a.inventory,
		Feeds:        a.feeds,
		Relay:        a.relay,
	})
	a.registerMetrics(metrics)
	a.probes = monitor.Handler(registry, a.readiness)

	if a.servesPreset {
		a.background.Go(func() { a.refreshInventory(ctx) })
	}
	if a.interception != nil {
		a.background.Go(func() { a.interception.Run(ctx, broker.Conn(), a.intercepting.happen) })
	}
	return a
}

// startPassingOn sets the dialer of tunnels, and returns the transport of requests that have no placeholder.
func (a *Agent) startPassingOn(ctx context.Context, opts Options) http.RoundTripper {
	if a.interception != nil {
		a.proxy.dialer = a.interception.Dialer()
		return a.interception.Transport()
	}
	a.proxy.dialer = opts.Dialer
	transport := opts.Dialer.Transport(opts.RootCAs)
	context.AfterFunc(ctx, transport.CloseIdleConnections)
	return transport
}

// Wait returns when the Agent has stopped.
func (a *Agent) Wait() {
	a.background.Wait()
	a.feeds.Wait()
}

// Limit bounds the connections of the listener that the Agent answers on.
// The result also has those of the intercepted ports, under the same bound.
func (a *Agent) Limit(listener net.Listener) net.Listener {
	if a.interception != nil {
		return a.interception.Listener(listener, a.relay.Limit)
	}
	return a.relay.Limit(listener)
}

// LimitProbes is Limit for a listener that serves only Probes.
func (a *Agent) LimitProbes(listener net.Listener) net.Listener { return a.relay.LimitProbes(listener) }

// ServeHTTP answers in a cloud's place, as an HTTPS proxy, as a probe, or in the protocol that the path belongs to.
func (a *Agent) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path := r.URL.EscapedPath()
	switch {
	case a.interception != nil && a.interception.Owns(r):
		a.serveInterceptedPort(w, r)
	case r.Method == http.MethodConnect:
		a.answer(w, r, plainly(a.serveConnect))
	case !isForLoopback(r): // A web page can reach loopback through a name of its own.
		a.refuse(w, foreignHost, a.handlerFor("/").WriteError)
	case path == "/healthz", path == "/readyz", path == "/metrics":
		a.probes.ServeHTTP(w, r)
	case !a.servesPreset:
		a.refuse(w, noPreset, a.handlerFor(path).WriteError)
	default:
		a.answer(w, r, a.handlerFor(path))
	}
}

var foreignHost = refusal.New(http.StatusForbidden, "FOREIGN_HOST",
	"the Host header must be 127.0.0.1, [::1] or localhost")

var noPreset = refusal.NotAllowed(
	"the agent only intercepts, so call the cloud's own host; for a preset, give the agent a placeholder too")

func isForLoopback(r *http.Request) bool {
	host, _, err := net.SplitHostPort(r.Host)
	if err != nil {
		host = r.Host
	}
	return endpoint.IsLoopback(host)
}

// handlerFor returns the handler of the route that fits a path best.
func (a *Agent) handlerFor(path string) protocol.Handler {
	i := slices.IndexFunc(a.routes, func(route protocol.Route) bool { return route.Matches(path) })
	return a.routes[i].Handler // One protocol has a route for all other paths.
}

// answer runs a handler, and counts the result.
func (a *Agent) answer(w http.ResponseWriter, r *http.Request, handler protocol.Handler) {
	if err := handler.Serve(w, r); err != nil {
		a.refuse(w, err, handler.WriteError)
		return
	}
	a.requests.WithLabelValues("OK").Inc()
}

// refuse counts and logs an error, and tells the controller of it in the format that write produces.
func (a *Agent) refuse(w http.ResponseWriter, err error, write func(http.ResponseWriter, refusal.Error)) {
	refused := refusal.From(err).ForController()
	a.requests.WithLabelValues(refused.Reason).Inc()
	if _, mayLog := a.refusalLog.Take(refused.Reason, 0); mayLog { // The metric counts the rest.
		a.logger.Warn("a request was refused",
			"reason", refused.Reason, "request_id", refused.RequestID, "error", placeholder.Redact(err.Error()))
	}
	if refused.Reason == string(fault.RateLimited) {
		w.Header().Set("Retry-After", "1")
		w.Header().Set("Connection", "close") // An idle connection would take another's place.
	}
	write(w, refused)
}
