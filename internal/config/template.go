package config

import (
	"reflect"
	"slices"
	"strings"
)

// TemplateKind is the kind of a Template's document.
const TemplateKind = "CredentialTemplate"

// A Template yields one Credential for each Secret that it selects. It is safe for concurrent use.
type Template struct {
	Origin
	Spec TemplateSpec

	// blanks are the places where the spec has variables, and fill puts values there. It is nil if there are none.
	blanks []blank
	fill   filler
	// words are those of the spec's literal text, as samples of what a variable might have to be.
	words []string
	// example is a yield, with which the others share what does not vary. It is nil if the template is invalid.
	example *Credential
	// What the files hold that the spec's issuer names.
	jwks, ca []byte
}

// TemplateSpec describes one Credential for each of some Secrets. A string value in credential or issuer may hold
// $(name), $(labels.KEY) and $(annotations.KEY), which stand for those of the Secret.
type TemplateSpec struct {
	// The Secrets that hold the root credentials. Each yields a Credential of the same name.
	// +nullable
	ForEachSecret SecretSelector `json:"forEachSecret"`
	// The spec of each Credential, without from.
	// +kubebuilder:validation:XValidation:rule="!has(self.from)",message="cannot have from, since the root is the Secret that forEachSecret selects"
	// +nullable
	Credential CredentialSpec `json:"credential"`
	// The spec of an Issuer for the tenant's own cluster. It has the Secret's name and the Credential's tenant, and
	// a caller lists it as $(name).
	// +nullable
	Issuer *IssuerSpec `json:"issuer,omitempty"`
}

// A SecretSelector selects Secrets in one namespace.
type SecretSelector struct {
	// The namespace of the Secrets.
	// +nullable
	Namespace string `json:"namespace"`
	// What the Secrets' names begin with. By default, any name will do.
	// +nullable
	NamePrefix string `json:"namePrefix,omitempty"`
	// Labels that a Secret must all have. A mounted Secret has none, so this needs the Kubernetes API.
	// +nullable
	MatchLabels map[string]string `json:"matchLabels,omitempty"`
}

// SecretMeta is all that a Template learns of a Secret. A mounted Secret has no labels and no annotations.
type SecretMeta struct {
	Namespace, Name     string
	Labels, Annotations map[string]string
}

// Selects reports whether the template is for this Secret.
func (t *Template) Selects(secret SecretMeta) bool {
	selector := t.Spec.ForEachSecret
	if secret.Namespace != selector.Namespace || !strings.HasPrefix(secret.Name, selector.NamePrefix) {
		return false
	}
	for key, want := range selector.MatchLabels {
		if got, ok := secret.Labels[key]; !ok || got != want {
			return false
		}
	}
	return true
}

// WarnOfNoSecret reports that a template selects none, as when its namespace is mistyped.
func WarnOfNoSecret(t *Template, r *Report) {
	r.Warnf(t.Origin, "spec.forEachSecret", "selects no Secret in the namespace %q; unless its first tenant is "+
		"yet to come, check namespace, namePrefix and matchLabels", t.Spec.ForEachSecret.Namespace)
}

// NeedsAPI reports whether the template reads labels or annotations, which a mounted Secret does not have.
func (t *Template) NeedsAPI() bool {
	return len(t.Spec.ForEachSecret.MatchLabels) > 0 ||
		slices.ContainsFunc(t.blanks, func(b blank) bool { return b.variable != nameVariable })
}

// Yield returns the Credential for a Secret that the template selects, and its Issuer if the template has one. Each
// is checked on its own, as ParseResource would check it. If Yield reports an error, the Set is empty.
func (t *Template) Yield(secret SecretMeta, report *Report) Set {
	at := Origin{
		File:  "template " + t.Name + " for Secret " + secret.Namespace + "/" + secret.Name,
		Index: 1, Kind: "Credential", Name: secret.Name,
	}
	if t.example == nil {
		report.Errorf(at, "", "its template is invalid; correct that first")
		return Set{}
	}
	if !t.Selects(secret) {
		report.Errorf(at, "", "is not selected by the template's forEachSecret")
		return Set{}
	}
	var own Report
	set := t.yield(at, secret, &own)
	report.Add(own.All()...)
	if own.errors > 0 {
		return Set{}
	}
	set.Credentials[0].shareWith(t.example)
	return set
}

// yield needs an empty report. The Set is empty if a value is refused, and otherwise is returned even with errors.
func (t *Template) yield(at Origin, secret SecretMeta, report *Report) Set {
	checkName(at, "metadata.name", secret.Name, report)
	for _, b := range t.blanks {
		if err := b.check(b.variable.of(secret)); err != nil {
			report.Errorf(at, b.field, "%v", err)
		}
	}
	if report.errors > 0 {
		return Set{}
	}
	spec := t.Spec
	if t.fill != nil {
		reflect.ValueOf(&spec).Elem().Set(t.fill(secret))
	}
	c := &Credential{Origin: at, Spec: spec.Credential, Template: t.Name}
	detach(&c.Spec)
	c.Spec.From = From{SecretRef: &SecretRef{Namespace: secret.Namespace, Name: secret.Name}}
	c.check(report)
	set := Set{Credentials: []*Credential{c}}
	if spec.Issuer != nil {
		set.Issuers = []*Issuer{t.yieldIssuer(*spec.Issuer, c, report)}
	}
	return set
}

func (t *Template) yieldIssuer(spec IssuerSpec, c *Credential, report *Report) *Issuer {
	i := &Issuer{Origin: Origin{File: c.File, Index: 2, Kind: "Issuer", Name: c.Name}, Spec: spec}
	detach(&i.Spec)
	i.Spec.Tenant = c.Tenant
	i.check(report)
	i.inline()
	if len(i.JWKS) == 0 {
		i.JWKS = t.jwks
	}
	if len(i.CA) == 0 {
		i.CA = t.ca
	}
	for n, caller := range t.Spec.Credential.Callers {
		if caller.Issuer != ownIssuer && c.Spec.Callers[n].Issuer == i.Name {
			report.Errorf(c.Origin, index("spec.callers", n)+".issuer",
				"is also the Secret's name, so the tenant's own Issuer would take its place; rename the Secret")
		} else if caller.Issuer == ownIssuer {
			i.checkEntry(c.Origin, c.Tenant, n, c.Spec.Callers[n], report)
		}
	}
	return i
}

// detach gives a spec its own copy of each struct that it points to, since a check writes defaults there.
func detach(spec any) {
	for _, field := range reflect.ValueOf(spec).Elem().Fields() {
		if field.Kind() == reflect.Pointer && !field.IsNil() {
			field.Set(pointerTo(field.Elem()))
		}
	}
}

func pointerTo(v reflect.Value) reflect.Value {
	pointer := reflect.New(v.Type())
	pointer.Elem().Set(v)
	return pointer
}

// shareWith drops what detach and the checks have made wherever another Credential has the same.
func (c *Credential) shareWith(other *Credential) {
	if slices.Equal(c.Endpoints, other.Endpoints) {
		c.Endpoints = other.Endpoints
	}
	own, others := reflect.ValueOf(&c.Spec).Elem(), reflect.ValueOf(&other.Spec).Elem()
	for i := range own.NumField() {
		field := own.Field(i)
		if field.Kind() == reflect.Pointer && reflect.DeepEqual(field.Interface(), others.Field(i).Interface()) {
			field.Set(others.Field(i))
		}
	}
}
