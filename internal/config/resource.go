package config

import (
	"encoding/json"
	"reflect"
	"slices"
)

// ParseResource reads a custom resource as the one document of a Set, and checks
// it on its own. Whoever may write resources has no say over the broker's disk,
// so a field that names a file is an error.
func ParseResource(namespace, kind, name string, spec any, report *Report) Set {
	place := "resource " + namespace + "/" + name
	text, err := json.Marshal(map[string]any{"apiVersion": APIVersion, "kind": kind, "metadata": map[string]any{"name": name}, "spec": spec})
	if err != nil {
		report.Errorf(Origin{File: place}, "spec", "%v", err)
		return Set{}
	}
	var own Report
	set := parse(place, text, &own)
	for _, i := range set.Issuers {
		for field, path := range i.paths() {
			if *path != "" {
				own.Errorf(i.Origin, field, "names a file, which a resource cannot; give the content inline, or put this Issuer in --config")
			}
		}
		i.Line = 0
		i.inline()
	}
	for _, c := range set.Credentials {
		c.Line = 0
	}
	for _, p := range own.All() {
		p.Line = 0
		report.Add(p)
	}
	return set
}

// Merge returns a Set with the documents of all, whose names must differ.
func Merge(all ...*Set) *Set {
	var merged Set
	for _, s := range all {
		merged.Issuers = append(merged.Issuers, s.Issuers...)
		merged.Credentials = append(merged.Credentials, s.Credentials...)
		merged.Operators = append(merged.Operators, s.Operators...)
		merged.Bootstraps = append(merged.Bootstraps, s.Bootstraps...)
	}
	merged.sort(&Report{})
	return &merged
}

// Admit checks a resource's Set against what is already in force.
func (s *Set) Admit(resource *Set, report *Report) {
	taken := func(at Origin, found bool) {
		if found {
			report.Errorf(at, "metadata.name", "is also the name of a %s in --config, which stays in force; rename this one", at.Kind)
		}
	}
	for _, d := range resource.Issuers {
		taken(d.Origin, s.issuer(d.Name) != nil)
		// A caller that two Issuers vouch for is refused, so the newer would lock out the older one's.
		if i := slices.IndexFunc(s.Issuers, func(other *Issuer) bool { return reflect.DeepEqual(other.Spec, d.Spec) }); i >= 0 {
			report.Errorf(d.Origin, "spec", "accepts the same callers as Issuer %q, which stays in force; remove one", s.Issuers[i].Name)
		}
	}
	for _, d := range resource.Credentials {
		taken(d.Origin, s.credential(d.Name) != nil)
		s.checkIssuers(d.Origin, d.Spec.Callers, report)
	}
	for _, d := range resource.Bootstraps {
		taken(d.Origin, slices.ContainsFunc(s.Bootstraps, func(b *Bootstrap) bool { return b.Name == d.Name }))
		s.checkIssuers(d.Origin, d.Spec.Callers, report)
		s.checkUses(d, report)
	}
	for _, d := range resource.Operators {
		taken(d.Origin, slices.ContainsFunc(s.Operators, func(o *Operator) bool { return o.Name == d.Name }))
		s.checkIssuers(d.Origin, d.Spec.Callers, report)
	}
}
