package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/credbroker/credbroker/internal/printable"
)

const (
	maxDepth = 100
	// Aliases may add this many nodes to a document, and ten for each one written.
	aliasAllowance = 10_000
	// A file with this many errors is not a configuration.
	maxFileErrors = 1000
)

// parse reads the documents of one file, and checks each on its own.
func parse(path string, text []byte, report *Report) Set {
	p := parser{path: path, report: report}
	stream := yaml.NewDecoder(bytes.NewReader(text))
	for len(report.faulty) < maxFileErrors {
		var document yaml.Node
		if err := stream.Decode(&document); errors.Is(err, io.EOF) {
			return p.set
		} else if err != nil {
			report.Errorf(Origin{File: path}, "", "is not valid YAML or JSON: %s; %s",
				printable.Clip(strings.TrimPrefix(err.Error(), "yaml: "), 200), syntaxHint(text))
			return p.set
		}
		n := document.Content[0]
		if err := checkSize(n); err != nil {
			report.Errorf(Origin{File: path, Line: n.Line}, "", "%v", err)
			return p.set
		}
		p.document(n)
	}
	report.Errorf(Origin{File: path}, "", "has over %d errors; the rest was not read", maxFileErrors)
	return p.set
}

func syntaxHint(text []byte) string {
	switch {
	case bytes.Contains(text, []byte("\n\t")):
		return "YAML is indented with spaces, and this file has tabs"
	case bytes.Contains(text, []byte("\u00a0")):
		return "this file has non-breaking spaces; replace them with plain ones"
	default:
		return "check the indentation and quotes there, and quote a value that begins with *"
	}
}

type parser struct {
	path   string
	report *Report
	set    Set
	count  int
}

func (p *parser) document(n *yaml.Node) {
	switch n = resolve(n); {
	case n.Tag == "!!null", n.Kind == yaml.MappingNode && len(n.Content) == 0:
		return
	case n.Kind == yaml.SequenceNode:
		for _, item := range n.Content {
			p.document(item)
		}
		return
	}
	p.count++
	d := &decoder{at: Origin{File: p.path, Line: n.Line, Index: p.count}, report: p.report}
	fields := d.fields(n, "")
	top := map[string]*yaml.Node{}
	for _, f := range fields {
		top[f.name] = f.value
	}
	switch kind := text(top["kind"]); {
	case len(top) == 0:
	case kind == "" && top["keys"] != nil && top["apiVersion"] == nil && top["spec"] == nil:
		// A JWKS file, kept beside the Issuer that names it.
	case kind == "List" && top["items"] != nil:
		p.count--
		p.document(top["items"])
	default:
		p.typed(d, kind, fields, top)
	}
}

func (p *parser) typed(d *decoder, kind string, fields []field, top map[string]*yaml.Node) {
	if !slices.Contains([]string{"Issuer", "Credential", "Operator"}, kind) {
		d.report.Errorf(d.at, "kind", "must be Issuer, Credential or Operator; keep other files out of this directory")
		return
	}
	d.at.Kind = kind
	d.metadata(top["metadata"])
	if text(top["apiVersion"]) != APIVersion {
		d.report.Errorf(d.at, "apiVersion", "must be %s", APIVersion)
	}
	known := []string{"apiVersion", "kind", "metadata", "spec", "status"} // kubectl adds the last.
	for _, f := range fields {
		if !slices.Contains(known, f.name) {
			d.unknown(f, "", known)
		}
	}
	spec := func(into any) {
		if top["spec"] == nil {
			d.report.Errorf(d.at, "spec", "is missing; add it")
			return
		}
		d.decode(top["spec"], reflect.ValueOf(into).Elem(), "spec")
	}
	switch kind {
	case "Issuer":
		doc := &Issuer{Origin: d.at}
		spec(&doc.Spec)
		doc.check(d.report)
		p.set.Issuers = append(p.set.Issuers, doc)
	case "Credential":
		doc := &Credential{Origin: d.at}
		spec(&doc.Spec)
		doc.check(d.report)
		p.set.Credentials = append(p.set.Credentials, doc)
	default:
		doc := &Operator{Origin: d.at}
		spec(&doc.Spec)
		doc.check(d.report)
		p.set.Operators = append(p.set.Operators, doc)
	}
}

// metadata sets the document's name. Fields that Kubernetes tools add are let through unread.
func (d *decoder) metadata(n *yaml.Node) {
	known := []string{"name", "namespace", "labels", "annotations", "creationTimestamp", "uid", "resourceVersion", "generation"}
	var fields []field
	if n != nil {
		fields = d.fields(n, "metadata")
	}
	if i := slices.IndexFunc(fields, func(f field) bool { return f.name == "name" }); i >= 0 {
		d.at.Name = text(fields[i].value)
	}
	for _, f := range fields {
		if !slices.Contains(known, f.name) {
			d.unknown(f, "metadata", known)
		}
	}
	checkName(d.at, "metadata.name", d.at.Name, d.report)
}

func text(n *yaml.Node) string {
	if n == nil || n.Tag == "!!null" {
		return ""
	}
	return strings.TrimSpace(n.Value)
}

// checkSize refuses a document that is too deep, or that its aliases would blow up.
func checkSize(root *yaml.Node) error {
	budget := aliasAllowance + 10*countNodes(root)
	var walk func(n *yaml.Node, depth int) error
	walk = func(n *yaml.Node, depth int) error {
		if depth > maxDepth {
			return fmt.Errorf("is nested deeper than the limit of %d levels", maxDepth)
		}
		if budget -= weight(resolve(n)); budget < 0 {
			return errors.New("has YAML aliases that expand past the limit of ten times its size; write the values out")
		}
		for _, child := range resolve(n).Content {
			if err := walk(child, depth+1); err != nil {
				return err
			}
		}
		return nil
	}
	return walk(root, 1)
}

func countNodes(n *yaml.Node) int {
	count := weight(n)
	for _, child := range n.Content {
		count += countNodes(child)
	}
	return count
}

// weight counts a long scalar as several nodes, since each use of it is work.
func weight(n *yaml.Node) int { return 1 + len(n.Value)/64 }
