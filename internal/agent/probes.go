package agent

import (
	"cmp"
	"errors"
	"net/http"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/credbroker/credbroker/internal/agent/intercept"
)

// Listed is closed once the Agent knows which Credentials it serves.
func (a *Agent) Listed() <-chan struct{} { return a.listed.done }

// Ready is closed once the Agent has held a credential, or knows that it has only calls to relay.
// It stays so while the broker is unavailable: an unready pod would help nobody.
func (a *Agent) Ready() <-chan struct{} { return a.ready.done }

// Intercepting is closed once the controller's hosts file is right, and the Agent answers for its names.
func (a *Agent) Intercepting() <-chan struct{} { return a.intercepting.done }

// SetFilesPending keeps the Agent unready while a sidecar has yet to write its controller's files.
func (a *Agent) SetFilesPending(pending bool) { a.filesPending.Store(pending) }

// Probes serves /metrics, /healthz and /readyz.
func (a *Agent) Probes() http.Handler { return a.probes }

func (a *Agent) readiness() error {
	switch {
	case a.interception != nil && !a.intercepting.hasHappened():
		return cmp.Or(a.interception.Problem(), intercept.ErrNoList)
	case a.servesPreset && !a.ready.hasHappened():
		return errors.New("no credential has been fetched yet; the agent's log says why")
	case a.filesPending.Load():
		return errors.New("the controller's files are not written yet")
	default:
		return nil
	}
}

func (a *Agent) registerMetrics(metrics promauto.Factory) {
	a.requests = metrics.NewCounterVec(prometheus.CounterOpts{
		Name: "requests_total", Help: "Requests for a credential or a relay, by OK or the reason of their refusal.",
	}, []string{"result"})
	gauge := func(name, help string, count func() int) {
		metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(count()) })
	}
	gauge("credentials", "Valid credentials in memory.", a.feeds.CountValid)
	gauge("failing_watches", "Credentials and lists of hosts that the broker is not renewing.", a.countFailing)
	gauge("relayed_credentials", "Credentials whose calls go through the broker.",
		func() int { return a.plan.Load().Relayed })
	if a.interception != nil {
		gauge("intercepted_origins", "Origins that are paired with this caller.", a.interception.CountOrigins)
		gauge("unbound_ports", "Ports of those origins that the agent cannot listen on.", a.interception.CountUnbound)
	}
}

func (a *Agent) countFailing() int {
	failing := a.feeds.CountFailing()
	if a.interception != nil && !a.interception.IsFollowing() {
		failing++
	}
	return failing
}

// An event happens once, and can be waited for.
type event struct {
	once sync.Once
	done chan struct{}
}

func newEvent() *event { return &event{done: make(chan struct{})} }

func (e *event) happen() { e.once.Do(func() { close(e.done) }) }

func (e *event) hasHappened() bool {
	select {
	case <-e.done:
		return true
	default:
		return false
	}
}
