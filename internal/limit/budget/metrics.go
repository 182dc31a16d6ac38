package budget

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Register adds the budget's gauges to a program's metrics.
func (b *Budget) Register(with promauto.Factory) {
	with.NewGauge(prometheus.GaugeOpts{
		Name: "memory_budget_bytes", Help: "The memory that callers' work may take.",
	}).Set(float64(b.size))
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "memory_budget_used_bytes", Help: "How much of the budget is set aside at present.",
	}, func() float64 { return float64(b.Used()) })
}
