package broker

import (
	"context"
	"fmt"
	"slices"

	"github.com/credbroker/credbroker/internal/config"
)

// maxLogged is how many problems of one load go to the log.
const maxLogged = 20

// Follow reloads the documents whenever they change, until ctx ends.
func (b *Broker) Follow(ctx context.Context) {
	var surveyed *state
	config.Watch(ctx, b.logger, func() []string {
		dirs := b.reload(false)
		if s := b.state.Load(); s != surveyed {
			surveyed = s
			b.surveySources(s)
		}
		return dirs
	})
}

// Reload reads every document again. If any is invalid, the last good set stays in force.
func (b *Broker) Reload() { b.reload(true) }

func (b *Broker) reload(reread bool) (dirs []string) {
	b.loading.Lock()
	defer b.loading.Unlock()
	var report config.Report
	if next := b.loader.load(b.state.Load(), b.resources.snapshot(), reread, &report); next != nil {
		if errs := config.Invalid(report.Errors()); len(errs) > 0 {
			b.refused.Store(&errs)
			b.metrics.reloads.WithLabelValues("refused").Inc()
			b.logger.Error("the reload was refused; the last good configuration stays in force", "errors", firstProblems(errs))
		} else {
			b.metrics.reloads.WithLabelValues("loaded").Inc()
			b.refused.Store(nil)
			b.adopt(next, &report)
		}
	}
	if b.loader.files == nil {
		return nil
	}
	return b.loader.files.Directories()
}

// reloadResources goes by the last good files, so that broken ones hold no resource's change back.
func (b *Broker) reloadResources() {
	b.loading.Lock()
	defer b.loading.Unlock()
	var report config.Report
	old := b.state.Load()
	report.Add(old.fileProblems...)
	b.adopt(b.loader.build(old.files, b.resources.snapshot(), old, &report), &report)
}

func (b *Broker) adopt(s *state, report *config.Report) {
	old := b.state.Swap(s)
	if old == nil {
		old = &state{}
	} else {
		close(old.replaced)
	}
	if b.secrets != nil {
		b.secrets.Retain(s.set.Credentials)
	}
	logged := make(map[config.Problem]bool, len(old.invalid))
	for _, p := range old.invalid {
		logged[p] = true
	}
	for _, problem := range firstProblems(slices.DeleteFunc(slices.Clone(s.invalid), func(p config.Problem) bool { return logged[p] })) {
		b.logger.Error("a resource is invalid, and grants nothing", "error", problem)
	}
	b.logger.Info("configuration loaded",
		"issuers", len(s.set.Issuers), "credentials", len(s.set.Credentials), "operators", len(s.set.Operators))
	if len(s.set.Credentials) == 0 {
		b.logger.Warn("there is no Credential, so every request is refused; documents go in .yaml, .yml or .json files, or in --crd-namespace")
	}
	warnings := report.Warnings()
	if old.files == s.files { // Only resources have changed, and their warnings are in their conditions.
		warnings = nil
	}
	for _, warning := range firstProblems(warnings) {
		b.logger.Warn("configuration warning", "warning", warning)
	}
}

func firstProblems(problems []config.Problem) (out []string) {
	for _, p := range problems[:min(len(problems), maxLogged)] {
		out = append(out, p.String())
	}
	if more := len(problems) - maxLogged; more > 0 {
		out = append(out, fmt.Sprintf("and %d more; 'credctl validate' shows all", more))
	}
	return out
}
