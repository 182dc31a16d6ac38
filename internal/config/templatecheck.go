package config

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/text/printable"
)

const (
	// Each Secret is tried against each template.
	maxTemplates = 1000
	maxBlanks    = 256
	// ownIssuer is how a caller lists the Issuer that is yielded with its Credential.
	ownIssuer = "$(name)"
)

// check compiles the template. It can yield only if it was decoded without an error, and check finds none.
func (t *Template) check(r *Report, isDecoded bool) {
	var own Report
	t.fill = compiler{t, &own}.compile(reflect.ValueOf(t.Spec), "spec", "")
	t.checkSelector(&own)
	if t.Spec.Credential.From != (From{}) {
		own.Errorf(t.Origin, "spec.credential.from", "cannot be set, since the root is each selected Secret; remove it")
	}
	t.checkOwnIssuer(&own)
	if own.errors == 0 {
		example := t.findExample(nil, &own)
		if own.errors == 0 && isDecoded {
			t.example = example
		}
	}
	t.warnOfSharedCallers(&own)
	r.Add(own.All()...)
}

func (t *Template) checkSelector(r *Report) {
	selector := t.Spec.ForEachSecret
	checkName(t.Origin, "spec.forEachSecret.namespace", selector.Namespace, r)
	if !ref.IsName(selector.NamePrefix + "a") {
		r.Errorf(t.Origin, "spec.forEachSecret.namePrefix", "must be the start of a name of %s", ref.NameRule)
	}
	for _, key := range slices.Sorted(maps.Keys(selector.MatchLabels)) {
		value := selector.MatchLabels[key]
		if !metadataKey.MatchString(key) || value != "" && !literalForm.MatchString(value) {
			r.Errorf(t.Origin, join("spec.forEachSecret.matchLabels", key),
				"is not a label that a Secret can have; give one key and its exact value")
		}
	}
}

func (t *Template) checkOwnIssuer(r *Report) {
	if t.Spec.Issuer == nil {
		return
	}
	if !slices.ContainsFunc(t.Spec.Credential.Callers, func(c Caller) bool { return c.Issuer == ownIssuer }) {
		r.Errorf(t.Origin, "spec.credential.callers",
			"has no caller of spec.issuer; add one with issuer: %s, or remove spec.issuer", ownIssuer)
	}
	if t.Spec.Issuer.Tenant != "" {
		r.Errorf(t.Origin, "spec.issuer.tenant", "cannot be set, since it is the Credential's tenant; remove it")
	}
	if jwt := t.Spec.Issuer.JWT; jwt != nil && !hasVariable(jwt.Issuer+jwt.Audience) {
		r.Errorf(t.Origin, "spec.issuer.jwt.audience",
			"would be the same for every tenant, with the same iss; write one such as credbroker-$(name)")
	}
}

// warnOfSharedCallers finds callers that no variable holds to one tenant.
func (t *Template) warnOfSharedCallers(r *Report) {
	if tenant := t.Spec.Credential.Tenant; t.example == nil || tenant != "" && !hasVariable(tenant) {
		return
	}
	for i, caller := range t.Spec.Credential.Callers {
		field := index("spec.credential.callers", i)
		switch {
		case hasVariable(caller.Issuer + caller.tenantPart()):
		case caller.MaySpanTenants():
			r.Warnf(t.Origin, field+".subject",
				"has a wildcard that no variable holds to one tenant, so it would give each root to many tenants; "+
					"write $(name) or $(labels.KEY) where their subjects differ")
		case !hasVariable(caller.Subject) && !t.example.OnlyRelays(caller):
			r.Warnf(t.Origin, field, "is the same for all tenants, and could be handed any tenant's session; "+
				"give it a profile, or put $(name) in its subject")
		}
	}
}

func hasVariable(text string) bool { return strings.Contains(text, "$(") }

// checkTemplateIssuers checks the entries whose Issuer is the same whatever the Secret is.
func (s *Set) checkTemplateIssuers(t *Template, r *Report) {
	var own Report
	for i, caller := range t.Spec.Credential.Callers {
		switch issuer := s.issuer(caller.Issuer); {
		case hasVariable(caller.Issuer):
		case issuer == nil:
			own.Errorf(t.Origin, index("spec.callers", i)+".issuer",
				"no Issuer is named %q; add one, or use an Issuer's metadata.name", printable.Clip(caller.Issuer, 253))
		case issuer.Spec.Tenant == "": // Whether a tenant's Issuer can be listed depends on the Secret.
			issuer.checkEntry(t.Origin, "", i, caller, &own)
		}
	}
	for _, p := range own.All() {
		p.Field = under("spec.credential", p.Field)
		r.Add(p)
	}
}

// under returns where a field of a yielded document is in its template.
func under(parent, field string) string { return strings.Replace(field, "spec", parent, 1) }

// templateWithKeys returns the template, or a copy with the files that its issuer names read in.
func (s *scan) templateWithKeys(t *Template) *Template {
	if t.Spec.Issuer == nil || t.example == nil {
		return t
	}
	var own Report
	outer := s.report
	s.report = &own
	issuer := &Issuer{Origin: t.Origin, Spec: *t.Spec.Issuer}
	read := s.withKeys(*issuer)
	s.report = outer
	for _, p := range own.All() {
		p.Field = under("spec.issuer", p.Field)
		outer.Add(p)
	}
	issuer.inline()
	if len(read.JWKS) == len(issuer.JWKS) && len(read.CA) == len(issuer.CA) { // It names no file.
		return t
	}
	withKeys := *t
	withKeys.jwks, withKeys.ca = read.JWKS, read.CA
	return &withKeys
}
