package templates

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/credbroker/credbroker/internal/config"
)

// A Summary says what has become of the Secrets that one template selects.
type Summary struct {
	// Overridden counts those whose name a written Credential has.
	Good, Overridden int
	// Bad is in order of name. It must not be changed.
	Bad []BadSecret
	// Failure says why the Secrets cannot be listed. The rest is then as they were last seen.
	Failure string

	doc *config.Template // nil while a list is awaited
}

// publish makes what the loop has found known to all others.
func (r *Runner) publish() {
	for _, t := range r.templates {
		n, last := r.namespaces[t.namespace], t.summary
		next := Summary{
			Good: len(t.yields) - len(t.overridden) - len(t.bad), Overridden: len(t.overridden),
			Bad: last.Bad, Failure: r.failureOf(t, n),
		}
		if n.isAnswered {
			next.doc = t.doc
		}
		if t.badChanged {
			next.Bad = slices.SortedFunc(maps.Values(t.bad), byName)
		} else if next.Good == last.Good && next.Overridden == last.Overridden &&
			next.Failure == last.Failure && next.doc == last.doc {
			continue
		}
		t.badChanged = false

		if next.Failure != "" && last.Failure == "" {
			r.logger.Error("a template's Secrets cannot be listed; it yields nothing new",
				"template", t.name, "error", next.Failure)
		} else if next.Failure == "" && last.Failure != "" {
			r.logger.Info("a template's Secrets are listed again", "template", t.name)
		}
		r.mu.Lock()
		t.summary = next
		onChange := r.onChange
		r.mu.Unlock()
		onChange(t.name)
	}
}

func (r *Runner) failureOf(t *template, n *namespace) string {
	switch {
	case n.err != nil:
		return fmt.Sprintf("the Secrets in %s cannot be listed: %v", n.name, n.err)
	case t.doc != nil && len(t.doc.Spec.ForEachSecret.MatchLabels) > 0 && !r.roots.FromAPI():
		return "it selects by label, and a mounted Secret has no labels; remove matchLabels, or --secrets-dir"
	default:
		return ""
	}
}

func byName(a, b BadSecret) int {
	return cmp.Or(strings.Compare(a.Name, b.Name), strings.Compare(a.Namespace, b.Namespace))
}

// OnChange replaces the function that is called when a template's Summary has changed. It must not block.
func (r *Runner) OnChange(listener func(template string)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.onChange = listener
}

// Summary returns false until the yields of that very document are in force, or the list that it waits for has failed.
func (r *Runner) Summary(doc *config.Template) (Summary, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.templates[doc.Name]
	if t == nil || t.summary.doc != doc && t.summary.Failure == "" {
		return Summary{}, false
	}
	return t.summary, true
}

// summaries returns them by the template's name.
func (r *Runner) summaries() map[string]Summary {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := make(map[string]Summary, len(r.templates))
	for name, t := range r.templates {
		all[name] = t.summary
	}
	return all
}

// BadSecrets returns each once, in order of name. One that two templates give to different tenants has no tenant.
func (r *Runner) BadSecrets() []BadSecret {
	var all []BadSecret
	summaries := r.summaries()
	for _, name := range slices.Sorted(maps.Keys(summaries)) {
		all = append(all, summaries[name].Bad...)
	}
	slices.SortStableFunc(all, byName)
	var once []BadSecret
	for _, bad := range all {
		last := len(once) - 1
		if last < 0 || byName(once[last], bad) != 0 {
			once = append(once, bad)
		} else if once[last].Tenant != bad.Tenant {
			once[last].Tenant = ""
		}
	}
	return once
}

// Failures returns a problem for each template whose Secrets cannot be listed, in order of name.
func (r *Runner) Failures() (problems []config.Problem) {
	summaries := r.summaries()
	for _, name := range slices.Sorted(maps.Keys(summaries)) {
		if failure := summaries[name].Failure; failure != "" {
			at := config.Origin{Kind: config.TemplateKind, Name: name}
			problems = append(problems, config.Problem{Origin: at, Message: failure})
		}
	}
	return problems
}

// Unused returns a warning for each template whose Secrets are listed and that selects none, in order of name.
func (r *Runner) Unused() []config.Problem {
	var report config.Report
	summaries := r.summaries()
	for _, name := range slices.Sorted(maps.Keys(summaries)) {
		if s := summaries[name]; s.doc != nil && s.Failure == "" && s.Good+s.Overridden+len(s.Bad) == 0 {
			config.WarnOfNoSecret(s.doc, &report)
		}
	}
	return report.All()
}

func (r *Runner) register(metrics promauto.Factory) {
	secrets := func(state string, count func() int) {
		metrics.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "template_secrets", ConstLabels: prometheus.Labels{"state": state},
			Help: "Secrets that templates select: good, bad, or overridden by a written Credential.",
		}, func() float64 { return float64(count()) })
	}
	sum := func(of func(Summary) int) (n int) {
		for _, s := range r.summaries() {
			n += of(s)
		}
		return n
	}
	secrets("good", func() int { return sum(func(s Summary) int { return s.Good }) })
	secrets("overridden", func() int { return sum(func(s Summary) int { return s.Overridden }) })
	secrets("bad", func() int { return len(r.BadSecrets()) })
	metrics.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "failing_templates", Help: "Templates whose Secrets cannot be listed.",
	}, func() float64 { return float64(len(r.Failures())) })
}
