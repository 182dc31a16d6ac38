package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/kube/adoption"
	"github.com/credbroker/credbroker/internal/ref"
)

// A Name is that of an object in a namespace.
type Name struct{ Namespace, Name string }

func (n Name) String() string { return n.Namespace + "/" + n.Name }

func nameOf(o *kube.Object) Name { return Name{o.GetNamespace(), o.GetName()} }

func parseName(text string) (Name, error) {
	namespace, name, _ := strings.Cut(strings.TrimSpace(text), "/")
	if !ref.IsName(namespace) || !ref.IsName(name) {
		return Name{}, fmt.Errorf("must be NAMESPACE/NAME, each of %s", ref.NameRule)
	}
	return Name{namespace, name}, nil
}

// A Pattern is NAMESPACE/NAME, in which a * stands for any text.
type Pattern struct {
	Name
	expression *regexp.Regexp
}

// ParsePattern returns errors that read on from the name of the flag or argument.
func ParsePattern(text string) (Pattern, error) {
	text = strings.TrimSpace(text)
	if _, err := parseName(strings.ReplaceAll(text, "*", "x")); err != nil {
		return Pattern{}, err
	}
	namespace, name, _ := strings.Cut(text, "/")
	expression := "^" + strings.ReplaceAll(regexp.QuoteMeta(text), `\*`, "([^/]*)") + "$"
	return Pattern{Name{namespace, name}, regexp.MustCompile(expression)}, nil
}

func (p Pattern) matches(name Name) bool { return p.expression.MatchString(name.String()) }

var variable = regexp.MustCompile(`\$\([^)]*\)?`)

// A Plan makes a Job for each Secret. Its strings may hold $(namespace), $(name), and $(1) and so on for each * in
// From. A Secret's labels and annotations are never variables, since its tenant may have written them.
type Plan struct {
	From     Pattern
	Selector string

	To, Credential string
	// Labels and Annotations are written as KEY=VALUE.
	Labels, Annotations []string
	TenantKubeconfigs   []string
}

// selects reports whether the Plan is for all Secrets that match, and not for one by name.
func (p Plan) selects() bool { return p.Selector != "" || p.From.expression.NumSubexp() > 0 }

// Check finds the mistakes that would fail every Secret.
func (p Plan) Check() error {
	sample := strings.NewReplacer("*", "x")
	_, err := p.Job(Name{sample.Replace(p.From.Namespace), sample.Replace(p.From.Name.Name)})
	if err == nil && p.From.expression.NumSubexp() > 0 && !variable.MatchString(p.To) {
		return errors.New("--to would be the same for every Secret; put $(name), $(namespace) or $(1) in it")
	}
	return err
}

// Job fills the Plan in for a Secret that From matches.
func (p Plan) Job(from Name) (Job, error) {
	values := map[string]string{"$(namespace)": from.Namespace, "$(name)": from.Name}
	for i, part := range p.From.expression.FindStringSubmatch(from.String())[1:] {
		values["$("+strconv.Itoa(i+1)+")"] = part
	}
	var unknown error
	fill := func(text string) string {
		return variable.ReplaceAllStringFunc(text, func(name string) string {
			value, ok := values[name]
			if !ok {
				unknown = fmt.Errorf("%.64s is no variable; use $(namespace), $(name), or $(1) for the first * of the source", name)
			}
			return value
		})
	}
	job := Job{From: from, Credential: fill(p.Credential), IsSelected: p.selects()}
	for _, path := range p.TenantKubeconfigs {
		job.TenantKubeconfigs = append(job.TenantKubeconfigs, fill(path))
	}
	var toErr, labelErr, annotationErr error
	job.To, toErr = parseName(fill(p.To))
	if toErr != nil {
		toErr = fmt.Errorf("--to %w", toErr)
	}
	job.Labels, labelErr = parsePairs("--label", p.Labels, fill)
	job.Annotations, annotationErr = parsePairs("--annotation", p.Annotations, fill)
	for key, value := range job.Labels {
		if len(validation.IsValidLabelValue(value)) > 0 {
			labelErr = fmt.Errorf("--label %s would have a value that Kubernetes does not allow; use an annotation", key)
		}
	}
	return job, cmp.Or(unknown, toErr, labelErr, annotationErr)
}

func parsePairs(flag string, pairs []string, fill func(string) string) (map[string]string, error) {
	reserved := []string{adoption.Source, adoption.SourceUID, adoption.SwappedAt, adoption.UndoneAt}
	parsed := map[string]string{}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok || len(validation.IsQualifiedName(key)) > 0 {
			return nil, fmt.Errorf("%s must be KEY=VALUE, with a key that Kubernetes allows", flag)
		}
		if slices.Contains(reserved, key) || config.CopiesData(key) {
			return nil, fmt.Errorf("%s cannot set %s; choose a key of your own", flag, key)
		}
		parsed[key] = fill(value)
	}
	return parsed, nil
}

// Select returns the names of a Plan's Secrets, in order.
func (a *Adopter) Select(ctx context.Context, p Plan) (names []Name, _ error) {
	if !p.selects() {
		return []Name{p.From.Name}, nil
	}
	l := listing{resource: core("secrets"), selector: p.Selector}
	if !strings.Contains(p.From.Namespace, "*") {
		l.namespace = p.From.Namespace
	}
	err := a.each(ctx, a.Platform, l, func(o *kube.Object) {
		if p.From.matches(nameOf(o)) && canHoldRoot(o) {
			names = append(names, nameOf(o))
		}
	})
	slices.SortFunc(names, func(a, b Name) int { return cmp.Compare(a.String(), b.String()) })
	return names, err
}
