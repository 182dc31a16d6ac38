package snapshot

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/roots"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/outbound"
)

// maxLogged is how many problems of one load go to the log.
const maxLogged = 20

// Options configure a Loader.
type Options struct {
	// Dir has the documents that are files. It may be empty.
	Dir string
	// Resources are those of the first State.
	Resources []*Resource
	// EnvPrefix is what every envRef must begin with.
	EnvPrefix string
	Providers map[string]provider.Provider
	Roots     *roots.Cache
	// Issuers fetch their keys from Cluster, which may be nil, or through Dial.
	Cluster *kube.Client
	Dial    outbound.DialFunc

	Logger  *slog.Logger
	Metrics promauto.Factory
}

// A Loader holds the State that is in force, and replaces it. It is safe for concurrent use.
type Loader struct {
	roots         *roots.Cache
	logger        *slog.Logger
	reloads       *prometheus.CounterVec
	subscriptions *subscriptions

	current atomic.Pointer[State]
	refused atomic.Pointer[config.Invalid] // the errors of the last reload

	loading   sync.Mutex // guards the fields below
	builder   *builder
	listeners []func(*State, Delta)
}

// Load makes the first State. If a file is invalid, the error is a config.Invalid.
func Load(opts Options) (*Loader, error) {
	l := &Loader{roots: opts.Roots, logger: opts.Logger, builder: newBuilder(opts), subscriptions: newSubscriptions()}
	l.current.Store(l.builder.firstState())
	var report config.Report
	files := l.builder.readFiles(l.Current(), true, &report)
	if err := report.Err(); err != nil {
		return nil, err
	}
	l.advance(files, Change{Put: opts.Resources}, &report)
	l.register(opts.Metrics)
	return l, nil
}

func (l *Loader) register(metrics promauto.Factory) {
	gauge := func(name, help string, value func() int) {
		metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value()) })
	}
	gauge("credentials", "Credentials in force.", func() int { return l.Current().Len() })
	gauge("invalid_resources", "Custom resources that are invalid, and grant nothing.",
		func() int { return l.Current().invalid.Len() })
	gauge("config_last_reload_successful", "0 if the documents on disk are invalid, and older ones are in force.",
		func() int {
			if len(l.Refused()) > 0 {
				return 0
			}
			return 1
		})
	l.reloads = metrics.NewCounterVec(prometheus.CounterOpts{
		Name: "config_reloads_total", Help: "Changes of the documents, by loaded or refused.",
	}, []string{"result"})
	l.reloads.WithLabelValues("refused") // An alert misses the first increase unless the counter starts at zero.
}

// Current returns the State that is in force.
func (l *Loader) Current() *State { return l.current.Load() }

// Refused returns why the last reload of the files was refused, or nil.
func (l *Loader) Refused() config.Invalid {
	if errs := l.refused.Load(); errs != nil {
		return *errs
	}
	return nil
}

// Run reloads the files whenever they change, until ctx ends.
func (l *Loader) Run(ctx context.Context) {
	var seen *State
	config.Watch(ctx, l.logger, func() []string {
		dirs := l.reloadFiles(false)
		if s := l.Current(); s != seen {
			seen = s
			l.roots.ReadNew(ctx)
		}
		return dirs
	})
}

// Reload reads every file again. If any is invalid, the last good State stays in force.
func (l *Loader) Reload() { l.reloadFiles(true) }

// reloadFiles returns the directories to watch. With reread, it also reads files that look unchanged.
func (l *Loader) reloadFiles(reread bool) (dirs []string) {
	l.loading.Lock()
	defer l.loading.Unlock()
	var report config.Report
	files := l.builder.readFiles(l.Current(), reread, &report)
	errs := config.Invalid(report.Errors())
	switch {
	case files == nil: // Nothing has changed.
	case len(errs) > 0:
		l.refused.Store(&errs)
		l.reloads.WithLabelValues("refused").Inc()
		l.logger.Error("the reload was refused; the last good configuration stays in force", "errors", FirstProblems(errs))
	default:
		l.reloads.WithLabelValues("loaded").Inc()
		l.refused.Store(nil)
		l.advance(files, Change{}, &report)
	}
	if l.builder.files == nil {
		return nil
	}
	return l.builder.files.Directories()
}

// Apply puts a change of Resources in force, and returns the new State.
// It goes by the last good files, so that broken ones hold no change back.
func (l *Loader) Apply(change Change) *State {
	l.loading.Lock()
	defer l.loading.Unlock()
	if len(change.Put)+len(change.Remove) > 0 {
		l.advance(nil, change, nil)
	}
	return l.Current()
}

// OnChange has a function called with each State from now on, in order, just after that is put in force.
// The function must not block, and of the Loader's methods it may call only Current.
func (l *Loader) OnChange(listener func(*State, Delta)) {
	l.loading.Lock()
	defer l.loading.Unlock()
	l.listeners = append(l.listeners, listener)
}

// advance puts the next State in force. files is nil if they have not changed. If not, report has their warnings.
func (l *Loader) advance(files *checkedFiles, change Change, report *config.Report) {
	old := l.Current()
	u := l.builder.update(old)
	if files != nil {
		u.replaceFiles(files)
	}
	u.apply(change)
	next, delta := u.finish()

	for _, e := range delta.Added {
		if !old.hasRootOf(e) {
			l.roots.Hold(e.Root)
		}
	}
	l.current.Store(next)
	close(old.replaced)
	l.subscriptions.wake(next, delta)
	for _, listener := range l.listeners {
		listener(next, delta)
	}
	close(next.announced)
	for _, e := range delta.Removed {
		if !next.hasRootOf(e) {
			l.roots.Release(e.Root)
		}
	}

	l.logChange(old, next, delta)
	if files != nil { // The warnings of resources are in their conditions.
		next.Policy.Warn(files.set, report)
		for _, warning := range FirstProblems(report.Warnings()) {
			l.logger.Warn("configuration warning", "warning", warning)
		}
	}
}

// hasRootOf reports whether s has the handle of an Entry from another State.
func (s *State) hasRootOf(e *Entry) bool {
	own := s.Entry(e.Doc.Name)
	return own != nil && own.Root == e.Root
}

func (l *Loader) logChange(old, next *State, delta Delta) {
	var newlyInvalid []config.Problem
	for _, f := range delta.Judged {
		if f.inForce || f.Overridden {
			continue
		}
		first := f.Report.Errors()[0]
		if last := old.finding(f.ID); last == nil || last.inForce || last.Report.Errors()[0] != first {
			newlyInvalid = append(newlyInvalid, first)
		}
	}
	for _, problem := range FirstProblems(newlyInvalid) {
		l.logger.Error("a resource is invalid, and grants nothing", "error", problem)
	}
	l.logger.Info("configuration loaded", "issuers", len(l.builder.issuers.inForce),
		"credentials", next.Len(), "operators", len(l.builder.operators.inForce))
	if next.Len() == 0 && len(next.Templates) == 0 {
		l.logger.Warn("there is no Credential, so every request is refused; " +
			"documents go in .yaml, .yml or .json files, or in --crd-namespace")
	}
}

// FirstProblems returns as many problems as suit a log or a status, and says how many more there are.
func FirstProblems(problems []config.Problem) (out []string) {
	for _, p := range problems[:min(len(problems), maxLogged)] {
		out = append(out, p.String())
	}
	if more := len(problems) - maxLogged; more > 0 {
		out = append(out, fmt.Sprintf("and %d more; 'credctl validate' shows all", more))
	}
	return out
}
