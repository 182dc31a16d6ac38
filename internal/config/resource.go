package config

import "encoding/json"

// ParseResource reads a custom resource as the one document of a Set, and checks
// it on its own. Whoever may write resources has no say over the broker's disk,
// so a field that names a file is an error.
func ParseResource(namespace, kind, name string, spec any, report *Report) Set {
	place := "resource " + namespace + "/" + name
	text, err := json.Marshal(map[string]any{
		"apiVersion": APIVersion, "kind": kind,
		"metadata": map[string]any{"name": name}, "spec": spec,
	})
	if err != nil {
		report.Errorf(Origin{File: place}, "spec", "%v", err)
		return Set{}
	}
	var own Report
	set := parse(input{path: place, isResource: true}, text, &own)
	for _, i := range set.Issuers {
		i.Line = 0
		i.inline()
	}
	for _, c := range set.Credentials {
		c.Line = 0
	}
	for _, t := range set.Templates {
		t.Line = 0
	}
	for _, p := range own.All() {
		p.Line = 0
		report.Add(p)
	}
	return set
}
