package connlimit

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// NewCounter adds the count of evictions to a program's metrics. Its label is the listener's name.
func NewCounter(with promauto.Factory) *prometheus.CounterVec {
	return with.NewCounterVec(prometheus.CounterOpts{
		Name: "connections_evicted_total", Help: "Connections with no login that were closed to make room for others.",
	}, []string{"listener"})
}
