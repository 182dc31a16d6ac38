package templates

import (
	"maps"
	"slices"

	"github.com/credbroker/credbroker/internal/config"
)

// An interest says which Secrets some templates select, and which of their labels and annotations they read.
type interest struct {
	docs                []*config.Template
	labels, annotations map[string]bool
}

func interestOf(docs []*config.Template) interest {
	i := interest{docs: docs, labels: map[string]bool{}, annotations: map[string]bool{}}
	for _, doc := range docs {
		labels, annotations := config.KeysReadBy(doc)
		for _, key := range labels {
			i.labels[key] = true
		}
		for _, key := range annotations {
			i.annotations[key] = true
		}
	}
	return i
}

func (i interest) equal(other interest) bool {
	selectsTheSame := func(a, b *config.Template) bool {
		x, y := a.Spec.ForEachSecret, b.Spec.ForEachSecret
		return x.NamePrefix == y.NamePrefix && maps.Equal(x.MatchLabels, y.MatchLabels)
	}
	return slices.EqualFunc(i.docs, other.docs, selectsTheSame) &&
		maps.Equal(i.labels, other.labels) && maps.Equal(i.annotations, other.annotations)
}

// covers reports whether trim leaves all that a template reads.
func (i interest) covers(doc *config.Template) bool {
	labels, annotations := config.KeysReadBy(doc)
	return !slices.ContainsFunc(labels, func(key string) bool { return !i.labels[key] }) &&
		!slices.ContainsFunc(annotations, func(key string) bool { return !i.annotations[key] })
}

// trim drops what no template reads. Some annotations hold a copy of the Secret's data.
func (i interest) trim(secret config.SecretMeta) (_ config.SecretMeta, isSelected bool) {
	if !slices.ContainsFunc(i.docs, func(doc *config.Template) bool { return doc.Selects(secret) }) {
		return config.SecretMeta{}, false
	}
	secret.Labels, secret.Annotations = only(i.labels, secret.Labels), only(i.annotations, secret.Annotations)
	return secret, true
}

func only(keys map[string]bool, values map[string]string) (kept map[string]string) {
	for key := range keys {
		value, isSet := values[key]
		if !isSet {
			continue
		}
		if kept == nil {
			kept = map[string]string{}
		}
		kept[key] = value
	}
	return kept
}
