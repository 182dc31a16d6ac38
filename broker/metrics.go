package broker

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/credbroker/credbroker/broker/internal/relay"
	"github.com/credbroker/credbroker/broker/internal/resources"
	"github.com/credbroker/credbroker/broker/internal/roots"
)

// metrics are those that belong to no one package under internal.
// No label's value comes from a caller or a document.
type metrics struct{ relays *prometheus.CounterVec }

// newMetrics takes a nil mirror if the broker reads no custom resources.
func newMetrics(factory promauto.Factory, secrets *roots.Cache, mirror *resources.Mirror) *metrics {
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "failing_kubernetes_watches",
		Help: "Secrets and kinds of resource that stay in force as they were last seen.",
	}, func() float64 {
		failing := secrets.FailingWatches()
		if mirror != nil {
			failing += mirror.FailingWatches()
		}
		return float64(failing)
	})
	return &metrics{relays: factory.NewCounterVec(prometheus.CounterOpts{
		Name: "relayed_requests_total",
		Help: "Requests that the broker made for callers, by the class of their status, echoed or failed.",
	}, []string{"provider", "result"})}
}

func (m *metrics) relayed(provider string, result relay.Result, err error) {
	class := strconv.Itoa(min(result.Status/100, 5)) + "xx"
	if result.Echoed {
		class = "echoed"
	} else if err != nil {
		class = "failed"
	}
	m.relays.WithLabelValues(provider, class).Inc()
}
