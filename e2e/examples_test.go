//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// foreignExamples begin the examples that are none of our documents.
var foreignExamples = []string{
	"backup:\n",                        // targets for injection
	"controllers:\n",                   // part of a gardenlet's configuration
	"placementPolicy:\n",               // values for the chart
	"env:\n",                           // part of a container
	"{\n  \"Version\": \"2012-10-17\"", // an IAM policy
}

func TestDocsExamples(t *testing.T) {
	examples := map[string]string{}
	for _, p := range allPages(t) {
		for _, b := range p.blocks {
			if b.language == "yaml" || b.language == "yml" || b.language == "json" || strings.Contains(b.text, "apiVersion: credbroker.io/") {
				examples[fmt.Sprintf("%s:%d", p.path, b.line)] = b.text
			}
		}
	}
	files, err := filepath.Glob("../deploy/examples/*.y*ml")
	if err != nil || len(files) == 0 {
		t.Fatalf("deploy/examples has no examples: %v", err)
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		examples[strings.TrimPrefix(file, "../")] = string(text)
	}
	maps.DeleteFunc(examples, func(_, text string) bool { return isForeignExample(text) })
	if t.Logf("%d examples", len(examples)); len(examples) < 10 {
		t.Error("too few examples were found")
	}
	for name, text := range examples {
		t.Run(name, func(t *testing.T) { newWorld(t).validateExample(text) })
	}
}

func isForeignExample(text string) bool {
	for _, start := range foreignExamples {
		if strings.HasPrefix(text, start) {
			return true
		}
	}
	return strings.Contains(text, "apiVersion") && !regexp.MustCompile(`apiVersion\W+credbroker`).MatchString(text)
}

// validateExample adds what an example refers to but leaves out. One with no
// apiVersion is taken for part of a Credential's spec.
func (w *world) validateExample(text string) {
	if !strings.Contains(text, "apiVersion") {
		var document, fields map[string]any
		w.Must(yaml.Unmarshal([]byte(Credential("acme")), &document))
		w.Must(yaml.UnmarshalStrict([]byte(text), &fields))
		maps.Copy(document["spec"].(map[string]any), fields)
		whole, err := yaml.Marshal(document)
		w.Must(err)
		text = string(whole)
	}
	w.Write("example/example.yaml", text)
	if !strings.Contains(text, "kind: Issuer\nmetadata: {name: platform}") {
		w.Write("example/issuer.yaml", "{apiVersion: credbroker.io/v1, kind: Issuer, metadata: {name: platform}, spec: {kubernetes: {}}}")
	}
	for _, match := range regexp.MustCompile(`\bcredential: ([\w-]+)`).FindAllStringSubmatch(text, -1) {
		w.Write("example/"+match[1]+".yaml", Credential("acme", "{name: acme}", "{name: "+match[1]+"}")+"  tenant: acme\n")
	}
	for _, match := range regexp.MustCompile(`\b(caFile|jwksFile): ([\w.-]+)`).FindAllStringSubmatch(text, -1) {
		w.run("cp", map[string]string{"caFile": "ca.crt", "jwksFile": "config/jwks.json"}[match[1]], "example/"+match[2])
	}
	Contains(w.t, w.run("credctl", "validate", "example"), "valid: ")
}
