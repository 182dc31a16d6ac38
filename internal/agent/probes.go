package agent

import (
	"errors"
	"net/http"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Listed is closed once the Agent knows which Credentials it serves.
func (a *Agent) Listed() <-chan struct{} { return a.listed.done }

// Ready is closed once the Agent has held a credential, or knows that it has only calls to relay.
// It stays so while the broker is unavailable: an unready pod would help nobody.
func (a *Agent) Ready() <-chan struct{} { return a.ready.done }

// Probes serves /metrics, /healthz and /readyz.
func (a *Agent) Probes() http.Handler { return a.probes }

func (a *Agent) readiness() error {
	if !a.ready.hasHappened() {
		return errors.New("no credential has been fetched yet; the agent's log says why")
	}
	return nil
}

func (a *Agent) registerMetrics(metrics promauto.Factory) {
	a.requests = metrics.NewCounterVec(prometheus.CounterOpts{
		Name: "requests_total", Help: "Requests for a credential or a relay, by OK or the reason of their refusal.",
	}, []string{"result"})
	gauge := func(name, help string, count func() int) {
		metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(count()) })
	}
	gauge("credentials", "Valid credentials in memory.", a.feeds.CountValid)
	gauge("failing_watches", "Credentials that the broker is not renewing at present.", a.feeds.CountFailing)
	gauge("relayed_credentials", "Credentials whose calls go through the broker.",
		func() int { return a.plan.Load().Relayed })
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
