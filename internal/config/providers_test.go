package config

import (
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/providers"
)

func TestOnlyTheTableLetsACredentialBeHandedOut(t *testing.T) {
	if (providers.Provider{}).HandedOut || !(&Credential{}).OnlyRelayed() {
		t.Error("a zero value may be handed out")
	}
	for _, p := range providers.Served() {
		spec := map[string]any{}
		if p.SpecField == "aws" { // With no role, it is only relayed.
			spec["roleARN"] = "arn:aws:iam::111122223333:role/machines"
		}
		fields := map[string]any{p.SpecField: spec, "callers": []Caller{{Issuer: "platform", Subject: "a"}}}
		doc := ParseResource("ns", "Credential", "a", fields, &Report{}).Credentials[0]
		if doc.Provider() != p.SpecField || doc.OnlyRelayed() == p.HandedOut {
			t.Errorf("%s: the provider is %q, OnlyRelayed %v", p.Name, doc.Provider(), doc.OnlyRelayed())
		}
	}
}

func TestEveryProviderFieldIsInTheTable(t *testing.T) {
	spec := reflect.TypeFor[CredentialSpec]()
	known := fieldsOf(spec)
	for i, name := range known.names {
		inTable := slices.ContainsFunc(providerFields, func(p *providerField) bool { return p.SpecField == name })
		if spec.FieldByIndex(known.indexes[i]).Type.Kind() == reflect.Pointer && !inTable {
			t.Errorf("spec.%s has no row in internal/providers", name)
		}
	}
}

// eachField visits the fields of a spec at every depth. only makes a spec in which just that field is set.
func eachField(t reflect.Type, wrap func(any) any, visit func(name string, t reflect.Type, only func(any) any)) {
	switch t.Kind() {
	case reflect.Pointer:
		eachField(t.Elem(), wrap, visit)
	case reflect.Slice:
		eachField(t.Elem(), func(v any) any { return wrap([]any{v}) }, visit)
	case reflect.Struct:
		known := fieldsOf(t)
		for i, name := range known.names {
			field := t.FieldByIndex(known.indexes[i]).Type
			only := func(v any) any { return wrap(map[string]any{name: v}) }
			visit(name, field, only)
			eachField(field, only, visit)
		}
	default:
	}
}

func TestNoResourceCanNameAFile(t *testing.T) {
	soundsLikeFile := regexp.MustCompile(`(?i)file|path|dir|config|socket|command`)
	notFiles := []string{"path", "paths", "instanceProfile", "profile", "addToProfiles"} // URL paths, and profiles.
	refused := 0
	for kind, spec := range map[string]any{
		"Issuer": IssuerSpec{}, "Credential": CredentialSpec{}, "Operator": OperatorSpec{}, "Bootstrap": BootstrapSpec{},
	} {
		eachField(reflect.TypeOf(spec), func(v any) any { return v }, func(name string, field reflect.Type, only func(any) any) {
			if !soundsLikeFile.MatchString(name) || slices.Contains(notFiles, name) {
				return
			}
			var report Report
			ParseResource("ns", kind, "a", only("some/file"), &report)
			isRefusal := func(p Problem) bool { return strings.Contains(p.String(), name+": names a file") }
			if field.Kind() != reflect.String || !slices.ContainsFunc(report.Errors(), isRefusal) {
				t.Errorf("a resource may set %s of a %s; make it a string whose name ends in File: %v", name, kind, report.Errors())
			}
			refused++
		})
	}
	if refused < 5 {
		t.Errorf("only %d fields were tried", refused)
	}
}
