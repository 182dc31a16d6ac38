// Crd writes the CustomResourceDefinitions into the directory that it is given,
// from the Go types that documents are read into.
package main

import (
	"encoding/json"
	"log"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/credbroker/credbroker/internal/config"
)

type object = map[string]any

func exactlyOne(fields ...string) object {
	return object{"x-kubernetes-validations": []object{{
		"rule":    "[has(self." + strings.Join(fields, "), has(self.") + ")].exists_one(set, set)",
		"message": "needs exactly one of " + strings.Join(fields, ", "),
	}}}
}

// noFile keeps a field in the schema, or the API server would drop it in silence.
var noFile = object{"x-kubernetes-validations": []object{{"rule": "false", "message": "a resource cannot name a file on the broker's disk"}}}

// rules add to a field's schema, by its name. The broker checks the rest, and says so in Accepted.
var rules = map[string]object{
	"jwksFile": noFile, "caFile": noFile, "tokenFile": noFile, "kubeconfig": noFile,
	"from":        exactlyOne("envRef", "secretRef", "ambient"),
	"callers":     {"minItems": 1},
	"endpoints":   {"minItems": 1},
	"tenants":     {"minItems": 1},
	"verbs":       {"minItems": 1, "items": object{"type": "string", "enum": []string{config.VerbRead, config.VerbRevoke}}},
	"subject":     {"minLength": 1, "maxLength": config.MaxSubject},
	"ttl":         {"pattern": `^([0-9.]+(h|m|s))+$`},
	"maxHopLimit": {"minimum": 1, "maximum": 64},
	"roleARN":     {"pattern": `^arn:[a-z-]+:iam::[0-9]{12}:role/`},
}

func schemaOf(t reflect.Type) object {
	switch {
	case t == reflect.TypeFor[json.RawMessage]():
		return object{"x-kubernetes-preserve-unknown-fields": true}
	case t.Kind() == reflect.Pointer:
		return schemaOf(t.Elem())
	case t.Kind() == reflect.Slice:
		return object{"type": "array", "items": schemaOf(t.Elem())}
	case t.Kind() == reflect.Map:
		return object{"type": "object", "additionalProperties": schemaOf(t.Elem())}
	case t.Kind() != reflect.Struct:
		return object{"type": map[reflect.Kind]string{reflect.String: "string", reflect.Bool: "boolean", reflect.Int: "integer"}[t.Kind()]}
	}
	properties, required := object{}, []string{}
	for _, f := range reflect.VisibleFields(t) {
		name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name == "" {
			continue
		}
		// The API server drops a null unless the field is nullable. A list whose items
		// were commented out would then lift a restriction; this way the broker refuses it.
		properties[name] = with(with(schemaOf(f.Type), rules[name]), object{"nullable": true})
		if options == "" {
			required = append(required, name)
		}
	}
	return object{"type": "object", "properties": properties, "required": required}
}

func with(schema, more object) object {
	maps.Copy(schema, more)
	return schema
}

func column(name, path string) object {
	return object{"name": name, "type": "string", "jsonPath": path}
}

func condition(name, field string) string {
	return `.status.conditions[?(@.type=="` + name + `")].` + field
}

func definition(kind string, spec object, columns ...object) object {
	text, plural := object{"type": "string"}, strings.ToLower(kind)+"s"
	status := object{"type": "object", "properties": object{"rootVersion": text, "conditions": object{
		"type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": []string{"type"},
		"items": object{"type": "object", "required": []string{"type", "status"}, "properties": object{
			"type": text, "status": text, "reason": text, "message": text, "lastTransitionTime": text, "observedGeneration": object{"type": "integer"},
		}},
	}}}
	return object{
		"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": object{"name": plural + "." + config.Group},
		"spec": object{
			"group": config.Group, "scope": "Namespaced", "names": object{"kind": kind, "plural": plural, "categories": []string{"credbroker"}},
			"versions": []object{{
				"name": "v1", "served": true, "storage": true, "subresources": object{"status": object{}},
				"schema": object{"openAPIV3Schema": object{
					"type": "object", "required": []string{"spec"}, "properties": object{"spec": spec, "status": status},
				}},
				"additionalPrinterColumns": slices.Concat([]object{column("Accepted", condition("Accepted", "status"))}, columns,
					[]object{{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}}),
			}},
		},
	}
}

func main() {
	for name, crd := range map[string]object{
		"issuers":    definition("Issuer", with(schemaOf(reflect.TypeFor[config.IssuerSpec]()), exactlyOne("jwt", "kubernetes", "x509"))),
		"bootstraps": definition("Bootstrap", schemaOf(reflect.TypeFor[config.BootstrapSpec]()), column("Tenant", ".spec.tenant")),
		"operators":  definition("Operator", schemaOf(reflect.TypeFor[config.OperatorSpec]()), column("Verbs", ".spec.verbs")),
		"credentials": definition("Credential", schemaOf(reflect.TypeFor[config.CredentialSpec]()),
			column("Verified", condition("Verified", "status")), column("Reason", condition("Verified", "reason")), column("Tenant", ".spec.tenant")),
	} {
		text, err := yaml.Marshal(crd)
		if err == nil {
			//nolint:gosec // A source file, in the directory that the Makefile names.
			err = os.WriteFile(filepath.Join(os.Args[1], name+".yaml"), append([]byte("# Generated by 'make generate'. DO NOT EDIT.\n"), text...), 0o644)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
}
