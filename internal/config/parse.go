package config

import (
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/credbroker/credbroker/internal/text/yamltree"
)

// A file with this many errors is not a configuration.
const maxFileErrors = 1000

// parse reads the documents of one file, and checks each on its own.
func parse(from input, text []byte, report *Report) Set {
	p := parser{input: from, report: &Report{maxErrors: maxFileErrors}}
	for n, err := range yamltree.Documents(text) {
		if p.report.isFull() {
			break
		}
		if err == nil {
			p.document(n)
			continue
		}
		at := Origin{File: from.path}
		if n != nil {
			at.Line = n.Line
		}
		p.report.Errorf(at, "", "%v", err)
	}
	report.Add(p.report.All()...)
	if p.report.isFull() {
		report.Errorf(Origin{File: from.path}, "", "has over %d errors; the rest was not read", maxFileErrors)
	}
	return p.set
}

type parser struct {
	input
	report *Report
	set    Set
	count  int
}

func (p *parser) document(n *yaml.Node) {
	n = yamltree.Resolve(n)
	switch {
	case n.Tag == "!!null", n.Kind == yaml.MappingNode && len(n.Content) == 0, p.report.isFull():
		return
	case n.Kind == yaml.SequenceNode:
		for _, item := range n.Content {
			p.document(item)
		}
		return
	}
	p.count++
	d := &decoder{input: p.input, at: Origin{File: p.path, Line: n.Line, Index: p.count}, report: p.report}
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
	if !slices.Contains([]string{"Issuer", "Credential", "Operator", "Bootstrap", TemplateKind}, kind) {
		d.report.Errorf(d.at, "kind",
			"must be Issuer, Credential, CredentialTemplate, Operator or Bootstrap; "+
				"keep other files out of this directory")
		return
	}
	errorsBefore := d.report.errors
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
	case TemplateKind:
		doc := &Template{Origin: d.at}
		spec(&doc.Spec)
		doc.check(d.report, d.report.errors == errorsBefore)
		p.set.Templates = append(p.set.Templates, doc)
	case "Bootstrap":
		doc := &Bootstrap{Origin: d.at}
		spec(&doc.Spec)
		doc.check(d.report)
		p.set.Bootstraps = append(p.set.Bootstraps, doc)
	default:
		doc := &Operator{Origin: d.at}
		spec(&doc.Spec)
		doc.check(d.report)
		p.set.Operators = append(p.set.Operators, doc)
	}
}

// metadata sets the document's name. Fields that Kubernetes tools add are let through unread.
func (d *decoder) metadata(n *yaml.Node) {
	known := []string{
		"name", "namespace", "labels", "annotations", "creationTimestamp", "uid", "resourceVersion",
		"generation",
	}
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
