package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/cloud/knownapi"
)

const (
	maxWords = 32
	// maxTrials bounds the search for values. A template that is valid seldom needs more than a few dozen.
	maxTrials = 2000
)

// samples has a value of each form that some field demands. The first two suit most fields.
var samples = []string{
	"111122223333", "a", "1", "443", "1h", "eu-central-1", "aws", "ec2", "192.0.2.1", "vpce-1", "GET", "bearer",
	"00000000-0000-0000-0000-000000000001", "AzurePublicCloud", "example-project", "EXAMPLE_TOKEN", "https",
	"machine-controller", "csi", "cn-north-1", "us-gov-west-1", "compute", "read",
}

// noteWords keeps the segments of paths, since a variable in one path may have to equal a segment of another.
func (t *Template) noteWords(literals []string) {
	for word := range strings.SplitSeq(strings.Join(literals, "/"), "/") {
		if len(t.words) < maxWords && literalForm.MatchString(word) && !slices.Contains(t.words, word) {
			t.words = append(t.words, word)
		}
	}
}

// A trial is what one made-up Secret yields.
type trial struct {
	values   map[variable]string
	yield    *Credential // nil if a value was refused
	problems []Problem
	errors   int
}

// A search looks for a Secret that yields valid documents.
type search struct {
	template *Template
	more     func(Set, *Report)
	trials   int
}

// TryTemplate reports an error if no Secret could yield documents that pass a further check, such as a provider's. It
// also reports that check's warnings. It does nothing for a template that is already known to be invalid.
func TryTemplate(t *Template, check func(yield Set, report *Report), report *Report) {
	if t.example != nil {
		t.findExample(check, report)
	}
}

// findExample yields for made-up Secrets, and reports the problems of the best yield as the template's own. It
// returns that yield's Credential, which may be nil if there is an error. more may be nil.
func (t *Template) findExample(more func(Set, *Report), report *Report) *Credential {
	s := &search{template: t, more: more}
	best := s.improve(samples[0])
	// A known API fits only its own base path, and neither value improves a trial without the other. Hence v1.
	for _, start := range []string{samples[1], "v1"} {
		if best.errors == 0 {
			break
		}
		if next := s.improve(start); next.isBetterThan(best) {
			best = next
		}
	}
	for _, p := range best.problems {
		if !p.Warning && t.variesAt(p.Field) {
			p.Message += " (a variable stands for one literal, with no : or /)"
		}
		if p.Kind == "Issuer" {
			p.Field = under("spec.issuer", p.Field)
		} else if !strings.HasPrefix(p.Field, "spec.issuer") {
			p.Field = under("spec.credential", p.Field)
		}
		p.Origin = t.Origin
		if !slices.Contains(report.All(), p) {
			report.Add(p)
		}
	}
	return best.yield
}

func (t *Template) variesAt(field string) bool {
	return slices.ContainsFunc(t.blanks, func(b blank) bool { return b.field == field })
}

// improve begins with one value for all variables, and changes one at a time for as long as that helps.
func (s *search) improve(start string) trial {
	values := map[variable]string{nameVariable: start}
	var variables []variable
	for _, b := range s.template.blanks {
		values[b.variable] = start
		if !slices.Contains(variables, b.variable) {
			variables = append(variables, b.variable)
		}
	}
	best := s.try(values)
	candidates := slices.Concat(samples, knownapi.Names(), s.template.words)
	for hasImproved := true; hasImproved; {
		hasImproved = false
		for _, v := range variables {
			for _, candidate := range candidates {
				if best.errors == 0 || s.trials >= maxTrials {
					return best
				}
				if next := s.try(with(best.values, v, candidate)); next.isBetterThan(best) {
					best, hasImproved = next, true
				}
			}
		}
	}
	return best
}

func with(values map[variable]string, v variable, value string) map[variable]string {
	changed := maps.Clone(values)
	changed[v] = value
	return changed
}

func (a trial) isBetterThan(b trial) bool {
	if (a.yield == nil) != (b.yield == nil) { // A refused value hides all other errors.
		return a.yield != nil
	}
	return a.errors < b.errors
}

func (s *search) try(values map[variable]string) trial {
	s.trials++
	t := s.template
	secret := SecretMeta{
		Namespace: t.Spec.ForEachSecret.Namespace, Labels: map[string]string{}, Annotations: map[string]string{},
	}
	for v, value := range values {
		v.set(&secret, value)
	}
	secret.Name = t.Spec.ForEachSecret.NamePrefix + secret.Name

	var report Report
	set := t.yield(Origin{File: t.File, Index: 1, Kind: "Credential", Name: secret.Name}, secret, &report)
	result := trial{values: values}
	if len(set.Credentials) > 0 {
		result.yield = set.Credentials[0]
		if s.more != nil {
			s.more(set, &report)
		}
	}
	for _, p := range report.All() {
		if t.takesKeysAt(p) {
			continue
		}
		result.problems = append(result.problems, p)
		if !p.Warning {
			result.errors++
		}
	}
	return result
}

// takesKeysAt reports whether a problem is about keys that each Secret brings, for which there is no sample.
func (t *Template) takesKeysAt(p Problem) bool {
	field := p.Field
	if p.Kind == "Issuer" {
		field = under("spec.issuer", field)
	}
	return slices.ContainsFunc(t.blanks, func(b blank) bool { return b.holdsKeys && b.field == field })
}
