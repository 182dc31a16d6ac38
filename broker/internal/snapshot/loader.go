package snapshot

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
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
	// Resources returns the custom resources, the oldest first. It may be nil.
	Resources func() []*Resource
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
	resources func() []*Resource
	roots     *roots.Cache
	logger    *slog.Logger
	reloads   *prometheus.CounterVec

	current atomic.Pointer[State]
	refused atomic.Pointer[config.Invalid] // the errors of the last reload

	loading sync.Mutex // guards builder
	builder *builder
}

// Load makes the first State. If a file is invalid, the error is a config.Invalid.
func Load(opts Options) (*Loader, error) {
	l := &Loader{resources: opts.Resources, roots: opts.Roots, logger: opts.Logger, builder: newBuilder(opts)}
	if l.resources == nil {
		l.resources = func() []*Resource { return nil }
	}
	var report config.Report
	first := l.builder.load(&State{}, l.resources(), true, &report)
	if err := report.Err(); err != nil {
		return nil, err
	}
	l.adopt(first, &report)
	l.register(opts.Metrics)
	return l, nil
}

func (l *Loader) register(metrics promauto.Factory) {
	gauge := func(name, help string, value func() int) {
		metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value()) })
	}
	gauge("credentials", "Credentials in force.", func() int { return len(l.Current().Entries) })
	gauge("invalid_resources", "Custom resources that are invalid, and grant nothing.",
		func() int { return len(l.Current().Invalid) })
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
	next := l.builder.load(l.Current(), l.resources(), reread, &report)
	errs := config.Invalid(report.Errors())
	switch {
	case next == nil: // Nothing has changed.
	case len(errs) > 0:
		l.refused.Store(&errs)
		l.reloads.WithLabelValues("refused").Inc()
		l.logger.Error("the reload was refused; the last good configuration stays in force", "errors", FirstProblems(errs))
	default:
		l.reloads.WithLabelValues("loaded").Inc()
		l.refused.Store(nil)
		l.adopt(next, &report)
	}
	if l.builder.files == nil {
		return nil
	}
	return l.builder.files.Directories()
}

// ReloadResources goes by the last good files, so that broken ones hold no resource's change back.
func (l *Loader) ReloadResources() {
	l.loading.Lock()
	defer l.loading.Unlock()
	var report config.Report
	old := l.Current()
	report.Add(old.fileProblems...)
	next := l.builder.build(old.files, l.resources(), old, &report)
	l.adopt(next, &report)
}

// adopt puts a State in force, and logs what is new in it.
func (l *Loader) adopt(s *State, report *config.Report) {
	old := l.current.Swap(s)
	if old == nil {
		old = &State{}
	} else {
		close(old.replaced)
	}
	handles := make([]*roots.Handle, 0, len(s.Entries))
	for _, e := range s.Entries {
		handles = append(handles, e.Root)
	}
	l.roots.Retain(handles)

	logged := make(map[config.Problem]bool, len(old.Invalid))
	for _, p := range old.Invalid {
		logged[p] = true
	}
	newlyInvalid := slices.DeleteFunc(slices.Clone(s.Invalid), func(p config.Problem) bool { return logged[p] })
	for _, problem := range FirstProblems(newlyInvalid) {
		l.logger.Error("a resource is invalid, and grants nothing", "error", problem)
	}
	l.logger.Info("configuration loaded",
		"issuers", len(s.Set.Issuers), "credentials", len(s.Set.Credentials), "operators", len(s.Set.Operators))
	if len(s.Set.Credentials) == 0 {
		l.logger.Warn("there is no Credential, so every request is refused; " +
			"documents go in .yaml, .yml or .json files, or in --crd-namespace")
	}
	if old.files == s.files { // Only resources have changed, and their warnings are in their conditions.
		return
	}
	for _, warning := range FirstProblems(report.Warnings()) {
		l.logger.Warn("configuration warning", "warning", warning)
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
