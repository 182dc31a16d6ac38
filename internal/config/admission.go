package config

import (
	"encoding/json"
	"slices"
)

// An Admission adds custom resources to the documents of files, one at a time.
// It must get all resources of a kind together, and after the kinds that they name.
type Admission struct {
	kind    string
	set     *Set   // the files, and the resources of earlier kinds
	added   []*Set // the resources of this kind
	inFiles map[string]bool
	issuers map[string]string // the name that has each spec
}

// NewAdmission begins with the documents of the files.
func NewAdmission(files *Set) *Admission {
	a := &Admission{set: files, issuers: map[string]string{}}
	for _, i := range slices.Backward(files.Issuers) {
		a.issuers[specText(i)] = i.Name
	}
	return a
}

// specText is the same for two Issuers that cannot both be in force.
func specText(i *Issuer) string {
	if claims := i.tenantClaims(); claims != "" {
		return claims
	}
	text, _ := json.Marshal(i.Spec) // It holds only strings.
	return string(text)
}

// Check reports why a resource cannot join what has been added so far.
func (a *Admission) Check(kind string, resource *Set, report *Report) {
	if kind != a.kind {
		a.set, a.added = a.Set(), nil
		a.kind, a.inFiles = kind, map[string]bool{}
		for _, at := range a.set.origins(kind) {
			a.inFiles[at.Name] = true
		}
	}
	for _, at := range resource.origins(kind) {
		if a.inFiles[at.Name] {
			report.Errorf(*at, "metadata.name",
				"is also the name of a %s in --config, which stays in force; rename this one", kind)
		} else if limit := limitOf(kind); len(a.inFiles)+len(a.added) >= limit {
			report.Errorf(*at, "metadata.name", "is past the limit of %d %ss in files and resources together; "+
				"older ones stay in force, so remove one", limit, kind)
		}
	}
	for _, d := range resource.Issuers {
		// A caller that two Issuers vouch for is refused, so the newer would lock out the older one's.
		if older, ok := a.issuers[specText(d)]; ok {
			d.reportTwin(older, report)
		}
	}
	a.set.checkReferences(resource, report)
}

// Add puts the resource that was checked last in force.
func (a *Admission) Add(resource *Set) {
	a.added = append(a.added, resource)
	for _, d := range resource.Issuers {
		a.issuers[specText(d)] = d.Name
	}
}

// Set returns all that is in force.
func (a *Admission) Set() *Set {
	if len(a.added) == 0 {
		return a.set
	}
	var merged Set
	for _, s := range append([]*Set{a.set}, a.added...) {
		merged.Issuers = append(merged.Issuers, s.Issuers...)
		merged.Credentials = append(merged.Credentials, s.Credentials...)
		merged.Operators = append(merged.Operators, s.Operators...)
		merged.Bootstraps = append(merged.Bootstraps, s.Bootstraps...)
		merged.Templates = append(merged.Templates, s.Templates...)
	}
	merged.sort(&Report{})
	return &merged
}

// Admit checks one resource against the documents of s. Other modules reach it through broker.Check.
func (s *Set) Admit(resource *Set, report *Report) {
	for _, kind := range []string{"Issuer", "Credential", "Operator", "Bootstrap", TemplateKind} {
		if len(resource.origins(kind)) > 0 {
			NewAdmission(s).Check(kind, resource, report)
		}
	}
}

// origins returns those of the documents of one kind.
func (s *Set) origins(kind string) (all []*Origin) {
	switch kind {
	case "Issuer":
		for _, d := range s.Issuers {
			all = append(all, &d.Origin)
		}
	case "Credential":
		for _, d := range s.Credentials {
			all = append(all, &d.Origin)
		}
	case "Operator":
		for _, d := range s.Operators {
			all = append(all, &d.Origin)
		}
	case TemplateKind:
		for _, d := range s.Templates {
			all = append(all, &d.Origin)
		}
	case "Bootstrap":
		for _, d := range s.Bootstraps {
			all = append(all, &d.Origin)
		}
	}
	return all
}
