package config

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"reflect"
	"slices"
)

// CallersKey is the same for two Issuers that cannot both be in force. A caller that two
// Issuers vouch for is refused, so the newer would lock out the older one's.
func (i *Issuer) CallersKey() string {
	text := []byte(i.tenantClaims())
	if len(text) == 0 {
		text, _ = json.Marshal(i.Spec) // It holds only strings.
	}
	digest := sha256.Sum256(text)
	return string(digest[:])
}

// Equal reports whether two Issuers differ in nothing but where they are written.
func (i *Issuer) Equal(other *Issuer) bool {
	return i.Name == other.Name && reflect.DeepEqual(i.Spec, other.Spec) &&
		bytes.Equal(i.JWKS, other.JWKS) && bytes.Equal(i.CA, other.CA)
}

// NamedIssuers returns the Issuers that the documents' callers name, sorted and each once.
func (s *Set) NamedIssuers() (names []string) {
	add := func(callers []Caller) {
		for _, c := range callers {
			names = append(names, c.Issuer)
		}
	}
	for _, d := range s.Credentials {
		add(d.Spec.Callers)
	}
	for _, d := range s.Operators {
		add(d.Spec.Callers)
	}
	for _, d := range s.Bootstraps {
		add(d.Spec.Callers)
	}
	for _, d := range s.Templates {
		add(d.Spec.Credential.Callers)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// NamedCredentials returns the Credentials that the documents name, sorted and each once.
func (s *Set) NamedCredentials() (names []string) {
	for _, d := range s.Bootstraps {
		for _, storage := range d.AWSStorages() {
			names = append(names, storage.Credential)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// CheckReferences checks a resource against the documents that it names. s needs to have only those.
func (s *Set) CheckReferences(resource *Set, report *Report) { s.checkReferences(resource, report) }

// NameIsInFiles reports that a resource has the name of a document in the files.
func (r *Report) NameIsInFiles(at Origin) {
	r.Errorf(at, "metadata.name", "is also the name of a %s in --config, which stays in force; rename this one", at.Kind)
}

// PastLimit reports that there is no room for another document of a resource's kind.
func (r *Report) PastLimit(at Origin) {
	r.Errorf(at, "metadata.name", "is past the limit of %d %ss in files and resources together; "+
		"older ones stay in force, so remove one", limitOf(at.Kind), at.Kind)
}

// SameCallers reports that an Issuer has the CallersKey of an older one.
func (r *Report) SameCallers(i *Issuer, older string) { i.reportTwin(older, r) }

// LimitOf returns how many documents of a kind may be in force. An Issuer that
// a template yields does not count, since it comes with a Credential that does.
func LimitOf(kind string) int { return limitOf(kind) }

// Admit checks one resource against the documents of s. Other modules reach it through broker.Check.
func (s *Set) Admit(resource *Set, report *Report) {
	for _, kind := range []string{"Issuer", "Credential", "Operator", "Bootstrap", TemplateKind} {
		for _, at := range resource.Origins(kind) {
			others := s.Origins(kind)
			if slices.ContainsFunc(others, func(other *Origin) bool { return other.Name == at.Name }) {
				report.NameIsInFiles(*at)
			} else if len(others) >= limitOf(kind) {
				report.PastLimit(*at)
			}
		}
	}
	for _, d := range resource.Issuers {
		key := d.CallersKey()
		if at := slices.IndexFunc(s.Issuers, func(i *Issuer) bool { return i.CallersKey() == key }); at >= 0 {
			report.SameCallers(d, s.Issuers[at].Name)
		}
	}
	s.checkReferences(resource, report)
}

// Origins returns those of the documents of one kind.
func (s *Set) Origins(kind string) (all []*Origin) {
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
