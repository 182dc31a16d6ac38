package roots

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/credbroker/credbroker/internal/providers"
)

// registerAges adds the gauges of the roots' ages. They go by each root's last read, so a scrape waits for no source.
func (c *Cache) registerAges(metrics promauto.Factory) {
	for _, provider := range providers.Served() {
		metrics.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "oldest_root_age_seconds", ConstLabels: prometheus.Labels{"provider": provider.SpecField},
			Help: "The age of the oldest root whose source tells one, or 0 if there is none.",
		}, func() float64 { return c.oldestAge(provider.SpecField).Seconds() })
	}
	metrics.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "roots_of_unknown_age", Help: "Credentials whose root is a variable, is unreadable, or was not read yet.",
	}, c.countUnknownAges)
}

func (c *Cache) oldestAge(provider string) time.Duration {
	var oldest *Handle
	var age time.Duration
	now := time.Now()
	for _, h := range c.handles() {
		changed := h.Last().ChangedAt
		if !changed.IsZero() && now.Sub(changed) > age && h.doc.Provider() == provider {
			oldest, age = h, now.Sub(changed)
		}
	}
	// Only a read finds that an idle Credential's root was replaced. The next scrape then shows that.
	if oldest != nil && !oldest.isGood(oldest.latest.Load()) {
		oldest.refreshInBackground()
	}
	return age
}

func (c *Cache) countUnknownAges() (n float64) {
	for _, h := range c.handles() {
		if h.Last().ChangedAt.IsZero() && h.doc.Spec.From.Ambient == nil {
			n++
		}
	}
	return n
}
