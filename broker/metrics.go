package broker

import (
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/credbroker/credbroker/broker/internal/relay"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/fault"
)

// No label's value comes from a caller or a document.
type metrics struct {
	decisions, cache, reloads, denials, relays *prometheus.CounterVec
	upstream                                   *prometheus.HistogramVec
}

func newMetrics(b *Broker, registry prometheus.Registerer) *metrics {
	with := promauto.With(prometheus.WrapRegistererWithPrefix("credbroker_", registry))
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	gauge := func(name, help string, value func() float64) {
		with.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value)
	}
	flag := func(name, help string, value func() bool) {
		gauge(name, help, func() float64 {
			if value() {
				return 1
			}
			return 0
		})
	}
	flag("config_last_reload_successful", "0 if the documents on disk are invalid, and older ones are in force.",
		func() bool { return b.refused.Load() == nil })
	flag("audit_writable", "0 if the audit log cannot be written, and nothing is served.",
		func() bool { return b.audit.Err() == nil })
	flag("store_reachable", "0 if the database cannot be read or written, and nothing new is minted.",
		func() bool { return b.storeErr() == nil })
	gauge("secrets_of_wrong_type", "Credentials whose Secret has the wrong type.", func() float64 { return b.state.Load().wrongTypes() })
	gauge("invalid_resources", "Custom resources that are invalid, and grant nothing.", func() float64 { return float64(len(b.state.Load().invalid)) })
	gauge("failing_kubernetes_watches", "Secrets and kinds of resource that stay in force as they were last seen.", func() (n float64) {
		if b.resources != nil {
			n += float64(b.resources.failing.Load())
		}
		if b.secrets != nil {
			n += float64(b.secrets.Stale())
		}
		return n
	})
	gauge("suspensions", "Suspensions in force.", func() float64 { return float64(len(b.news.latest.Load().suspensions)) })
	gauge("credentials", "Credentials in force.", func() float64 { return float64(len(b.state.Load().entries)) })
	gauge("cached_sessions", "Pairs of caller and Credential in the cache.", func() float64 { return float64(b.sessions.EstimatedSize()) })
	m := &metrics{
		decisions: counter("decisions_total", "Decisions, as the audit log has them.", "action", "verdict", "reason"),
		cache:     counter("cache_requests_total", "Credentials released, by hit, miss or stale.", "result"),
		reloads:   counter("config_reloads_total", "Changes of the documents, by loaded or refused.", "result"),
		denials:   counter("deny_policy_writes_total", "Attempts to end sessions or change a deny policy at the cloud, by ok or failed.", "result"),
		relays:    counter("relayed_requests_total", "Requests that the broker made for callers, by the class of their status, echoed or failed.", "provider", "result"),
		upstream: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "upstream_call_duration_seconds", Help: "Calls to a cloud, by OK or the reason of their failure.",
		}, []string{"provider", "result"}),
	}
	// An alert on a counter's increase misses the first one unless it starts at zero.
	m.reloads.WithLabelValues("refused")
	m.decisions.WithLabelValues("FetchBootData", audit.Deny, string(fault.TicketReplayed))
	m.cache.WithLabelValues(stale)
	m.denials.WithLabelValues("failed")
	return m
}

func (m *metrics) decided(line *audit.Entry) {
	m.decisions.WithLabelValues(line.Action, line.Verdict, line.Reason).Inc()
	if line.Cache != "" && line.Verdict == audit.Allow {
		m.cache.WithLabelValues(line.Cache).Inc()
	}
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

func (m *metrics) called(provider string, took time.Duration, err error) {
	result := "OK"
	if err != nil {
		result = string(fault.From(err).Reason)
	}
	m.upstream.WithLabelValues(provider, result).Observe(took.Seconds())
}
