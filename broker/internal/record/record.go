// Package record turns the outcome of a request into a verdict, an audit line and a metric.
// Nothing may be given to a caller before its line is written, and [Do] enforces that.
package record

import (
	"cmp"
	"log/slog"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/text/printable"
)

// ErrAuditDown is the answer to every request while the audit log cannot be written.
var ErrAuditDown = fault.New(fault.AuditUnavailable,
	"the broker cannot write its audit log, and serves nothing until it can").Retry(time.Second)

// A Recorder is safe for concurrent use.
type Recorder struct {
	// Log is used directly only for lines that hold nothing back from a caller.
	Log *audit.Log

	logger           *slog.Logger
	decisions, cache *prometheus.CounterVec
}

// New returns a Recorder. No label of its metrics takes a value from a caller or a document.
func New(log *audit.Log, logger *slog.Logger, metrics promauto.Factory) *Recorder {
	r := &Recorder{Log: log, logger: logger}
	r.decisions = metrics.NewCounterVec(prometheus.CounterOpts{
		Name: "decisions_total", Help: "Decisions, as the audit log has them.",
	}, []string{"action", "verdict", "reason"})
	r.cache = metrics.NewCounterVec(prometheus.CounterOpts{
		Name: "cache_requests_total", Help: "Credentials released, by hit, miss or stale.",
	}, []string{"result"})
	metrics.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "audit_writable", Help: "0 if the audit log cannot be written, and nothing is served.",
	}, func() float64 {
		if log.Err() != nil {
			return 0
		}
		return 1
	})
	// An alert on a counter's increase misses the first one unless it starts at zero.
	r.decisions.WithLabelValues("FetchBootData", audit.Deny, string(fault.TicketReplayed))
	r.cache.WithLabelValues("stale")
	return r
}

// Do runs serve, which fills in the line. It returns the result only once that line is written.
func Do[T any](r *Recorder, line audit.Entry, serve func(line *audit.Entry) (T, error)) (T, error) {
	result, err := serve(&line)
	if err := r.Outcome(&line, err); err != nil {
		var nothing T
		return nothing, err
	}
	return result, nil
}

// Outcome writes the line of an outcome. Only if it returns nil may the caller be given anything.
func (r *Recorder) Outcome(line *audit.Entry, outcome error) error {
	r.SetVerdict(line, outcome)
	write := r.Log.Write
	// A caller can repeat a failure at will. A fleet of agents that no document lists gets only empty lists.
	isEmptyList := line.UnlistedAgent && line.Count == 0
	if (line.Verdict != audit.Allow || isEmptyList) && line.RequestID != "" {
		write = r.Log.WriteOrSumChecked
	}
	err := write(*line)
	// A denial stands whether or not it is written: told to retry, an agent would keep its credential.
	if err != nil && line.Verdict != audit.Deny {
		outcome = ErrAuditDown
		r.SetVerdict(line, outcome)
	}
	r.count(line)
	return outcome
}

// Refusal records a call that was turned away before any decision. A flood of them is recorded in sum.
func (r *Recorder) Refusal(line audit.Entry, err error) {
	r.SetVerdict(&line, err)
	r.Log.WriteOrSum(line)
	r.count(&line)
}

// SetVerdict fills in the line's verdict, and the reason and detail of an error.
func (r *Recorder) SetVerdict(line *audit.Entry, err error) {
	if err == nil {
		line.Verdict = cmp.Or(line.Verdict, audit.Allow)
		return
	}
	failure := fault.From(err)
	line.Verdict, line.Reason, line.Detail = audit.Error, string(failure.Reason), failure.Cause()
	if failure.Reason.Denial() {
		line.Verdict = audit.Deny
	} else if failure.Reason == fault.Internal {
		r.logger.Error("internal error", "request_id", line.RequestID, "error", failure.Cause())
	}
}

func (r *Recorder) count(line *audit.Entry) {
	r.decisions.WithLabelValues(line.Action, line.Verdict, line.Reason).Inc()
	if line.Cache != "" && line.Verdict == audit.Allow {
		r.cache.WithLabelValues(line.Cache).Inc()
	}
}

// CheckText refuses a caller's text that is not fit for an audit line or the store.
func CheckText(what, text string, maxBytes int) error {
	if len(text) > maxBytes || !printable.Is(text) || strings.TrimSpace(text) != text {
		return fault.New(fault.InvalidRequest,
			"the %s must be at most %d bytes on one line, with no space around it", what, maxBytes)
	}
	return nil
}
