package crd

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/credbroker/credbroker/internal/config"
)

type schema struct {
	Description string
	Nullable    bool
	MaxLength   int
	Properties  map[string]schema
	Items       *schema
	Rules       []struct{ Rule string } `json:"x-kubernetes-validations"`
}

// A forgotten marker would go unnoticed, since the definition is valid without it.
func TestEveryFieldHasItsMarkers(t *testing.T) {
	for _, plural := range []string{"issuers", "credentials", "credentialtemplates", "operators", "bootstraps"} {
		text, err := os.ReadFile(filepath.Join("../../../deploy/helm/credbroker/crds", plural+".yaml"))
		if err != nil {
			t.Fatal(err)
		}
		var definition struct {
			Spec struct {
				Versions []struct {
					Schema struct{ OpenAPIV3Schema schema }
				}
			}
		}
		if err := yaml.Unmarshal(text, &definition); err != nil {
			t.Fatal(err)
		}
		spec := definition.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"]
		if len(spec.Properties) == 0 {
			t.Errorf("%s has no spec", plural)
		}
		checkFields(t, plural+".spec", spec)
	}
}

func checkFields(t *testing.T, parent string, s schema) {
	if s.Items != nil {
		s = *s.Items
	}
	for name, field := range s.Properties {
		path := parent + "." + name
		if field.Description == "" || !field.Nullable {
			t.Errorf("%s needs a comment and the marker +nullable; add them, and run 'make crds'", path)
		}
		namesFile := strings.HasSuffix(name, "File") || name == "kubeconfig"
		if namesFile && (len(field.Rules) == 0 || field.Rules[0].Rule != "false") {
			t.Errorf("%s names a file, so it needs the rule that caFile has", path)
		}
		if name == "subject" && field.MaxLength != config.MaxSubject {
			t.Errorf("%s may have %d characters, want %d", path, field.MaxLength, config.MaxSubject)
		}
		checkFields(t, path, field)
	}
}
