package config

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"reflect"
	"slices"
)

// What only the broker's loader needs is a function, since other modules can reach every method of a document.

// CallersKey is the same for two Issuers that cannot both be in force. A caller that two
// Issuers vouch for is refused, so the newer would lock out the older one's.
func CallersKey(i *Issuer) string {
	text := []byte(i.tenantClaims())
	if len(text) == 0 {
		text, _ = json.Marshal(i.Spec) // It holds only strings.
	}
	digest := sha256.Sum256(text)
	return string(digest[:])
}

// EqualIssuers reports whether two Issuers differ in nothing but where they are written.
func EqualIssuers(i, other *Issuer) bool {
	return i.Name == other.Name && reflect.DeepEqual(i.Spec, other.Spec) &&
		bytes.Equal(i.JWKS, other.JWKS) && bytes.Equal(i.CA, other.CA)
}

// NamedIssuers returns the Issuers that the documents' callers name, sorted and each once.
func NamedIssuers(s *Set) (names []string) {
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
func NamedCredentials(s *Set) (names []string) {
	for _, d := range s.Bootstraps {
		for _, storage := range d.AWSStorages() {
			names = append(names, storage.Credential)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// ReportNameInFiles reports that a resource has the name of a document in the files.
func ReportNameInFiles(at Origin, r *Report) {
	r.Errorf(at, "metadata.name", "is also the name of a %s in --config, which stays in force; rename this one", at.Kind)
}

// ReportPastLimit reports that there is no room for another document of a resource's kind.
func ReportPastLimit(at Origin, r *Report) {
	r.Errorf(at, "metadata.name", "is past the limit of %d %ss in files and resources together; "+
		"older ones stay in force, so remove one", LimitOf(at.Kind), at.Kind)
}

// Admit checks one resource against the documents of s. Other modules reach it through broker.Check.
func (s *Set) Admit(resource *Set, report *Report) {
	for _, kind := range []string{"Issuer", "Credential", "Operator", "Bootstrap", TemplateKind} {
		for _, at := range Origins(resource, kind) {
			others := Origins(s, kind)
			if slices.ContainsFunc(others, func(other *Origin) bool { return other.Name == at.Name }) {
				ReportNameInFiles(*at, report)
			} else if len(others) >= LimitOf(kind) {
				ReportPastLimit(*at, report)
			}
		}
	}
	for _, d := range resource.Issuers {
		key := CallersKey(d)
		if at := slices.IndexFunc(s.Issuers, func(i *Issuer) bool { return CallersKey(i) == key }); at >= 0 {
			ReportTwin(d, s.Issuers[at].Name, report)
		}
	}
	CheckReferences(resource, s, report)
}

// Origins returns those of the documents of one kind.
func Origins(s *Set, kind string) (all []*Origin) {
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
