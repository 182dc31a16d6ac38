package config

import (
	"maps"
	"slices"
)

// KeysReadBy returns the keys of the labels and of the annotations that a template looks at.
func KeysReadBy(t *Template) (labels, annotations []string) {
	read := SecretMeta{Labels: map[string]string{}, Annotations: map[string]string{}}
	maps.Copy(read.Labels, t.Spec.ForEachSecret.MatchLabels)
	for _, b := range t.blanks {
		b.variable.set(&read, "")
	}
	return slices.Sorted(maps.Keys(read.Labels)), slices.Sorted(maps.Keys(read.Annotations))
}

// TenantOf returns the tenant that a Secret is for, even if it yields nothing. It is empty if that cannot be told.
func (t *Template) TenantOf(secret SecretMeta) string {
	if t.Spec.Credential.Tenant == "" {
		return secret.Name
	}
	for _, b := range t.blanks {
		if b.field == "spec.tenant" && b.check(b.variable.of(secret)) != nil {
			return ""
		}
	}
	text, err := parseText(t.Spec.Credential.Tenant)
	if err != nil {
		return ""
	}
	return text.fill(secret)
}
