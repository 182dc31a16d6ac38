package config

import (
	"slices"
	"testing"
)

func TestOneTemplateForTwoKnownAPIs(t *testing.T) {
	var report Report
	set := ParseResource("credbroker", TemplateKind, "fleet", map[string]any{
		"forEachSecret": map[string]any{"namespace": "roots"},
		"credential": map[string]any{
			"callers":   []any{map[string]any{"issuer": "platform", "subject": "$(name)"}},
			"endpoints": []any{"https://api.$(labels.cloud).$(annotations.tld)/$(annotations.version)"},
			"http":      map[string]any{"api": "$(labels.cloud)"},
		},
	}, &report)
	if err := report.Err(); err != nil {
		t.Fatal(err)
	}
	labels, annotations := KeysReadBy(set.Templates[0])
	if !slices.Equal(labels, []string{"cloud"}) || !slices.Equal(annotations, []string{"tld", "version"}) {
		t.Errorf("it reads the labels %q and the annotations %q", labels, annotations)
	}
}
