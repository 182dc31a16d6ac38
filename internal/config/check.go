package config

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/providers"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/text/pemfile"
	"github.com/credbroker/credbroker/internal/text/printable"
)

const (
	// maxCredentials also bounds Operators and Bootstraps, of which each tenant may have its own.
	maxCredentials = 200_000
	maxIssuers     = 10_000
	defaultTTL     = time.Hour
	// MaxSubject is the longest subject, in bytes.
	MaxSubject = 1024
)

func (c *Credential) check(r *Report) {
	c.Tenant = cmp.Or(c.Spec.Tenant, c.Name)
	if c.Spec.Tenant != "" {
		checkName(c.Origin, "spec.tenant", c.Tenant, r)
	}
	c.checkSource(r)
	checkCallers(c.Origin, c.Spec.Callers, r)
	for i, caller := range c.Spec.Callers {
		if strings.HasPrefix(caller.Subject, "system:serviceaccount:*:") {
			r.Warnf(c.Origin, index("spec.callers", i),
				"matches service accounts in every namespace; name the tenant's")
		}
	}

	if len(c.Spec.Endpoints) == 0 {
		r.Errorf(c.Origin, "spec.endpoints", "is required: list the URLs that this credential may be sent to")
	}
	for i, text := range c.Spec.Endpoints {
		if url, err := endpoint.Parse(text); err != nil {
			r.Errorf(c.Origin, index("spec.endpoints", i), "%v", err)
		} else {
			c.Endpoints = append(c.Endpoints, url)
		}
	}

	c.TTL = defaultTTL
	if c.Spec.TTL != "" {
		if ttl, err := time.ParseDuration(c.Spec.TTL); err != nil || ttl <= 0 {
			r.Errorf(c.Origin, "spec.ttl", "must be a duration with a unit, such as 1h or 45m")
		} else {
			c.TTL = ttl
		}
	}
	if c.Spec.CABundle != "" {
		if _, err := pemfile.Pool([]byte(c.Spec.CABundle)); err != nil {
			r.Errorf(c.Origin, "spec.caBundle", "%v", err)
		}
	}
	if c.Spec.Bootstrap != "" {
		checkName(c.Origin, "spec.bootstrap", c.Spec.Bootstrap, r)
	}
	c.checkPlaceholderVersions(r)
	c.setProvider()
	if c.Provider() == "" {
		r.Errorf(c.Origin, "spec", "needs exactly one of %s", providers.SpecFields())
	} else {
		c.checkRules(r)
		c.applyKnownAPI(r)
		c.checkProbe(r)
		c.checkProfiles(r)
	}
}

func (c *Credential) checkSource(r *Report) {
	from, field := c.Spec.From, ""
	if c.Spec.RootEntry != "" && from.SecretRef == nil {
		r.Errorf(c.Origin, "spec.rootEntry", "chooses from a file in a Secret; remove it, or use from.secretRef")
	}
	switch {
	case from.EnvRef != nil && from.SecretRef == nil && from.Ambient == nil:
		c.Source, field = ref.Ref{Kind: ref.Env, Name: from.EnvRef.Name}, "spec.from.envRef"
	case from.SecretRef != nil && from.EnvRef == nil && from.Ambient == nil:
		c.Source, field = ref.Ref{
			Kind: ref.Secret, Namespace: from.SecretRef.Namespace,
			Name: from.SecretRef.Name,
		}, "spec.from.secretRef"
	case from.Ambient != nil && from.EnvRef == nil && from.SecretRef == nil:
		return
	default:
		r.Errorf(c.Origin, "spec.from", "needs exactly one of envRef, secretRef and ambient")
		return
	}
	if err := c.Source.Check(); err != nil {
		r.Errorf(c.Origin, field, "%v", err)
	}
}

func (o *Operator) check(r *Report) {
	checkCallers(o.Origin, o.Spec.Callers, r)
	refuseProfiles(o.Origin, o.Spec.Callers, r)
	if len(o.Spec.Verbs) == 0 {
		r.Errorf(o.Origin, "spec.verbs", "is required: list one or more of read, revoke and placeholder")
	}
	for i, verb := range o.Spec.Verbs {
		if !slices.Contains(Verbs(), verb) {
			r.Errorf(o.Origin, index("spec.verbs", i), "must be read, revoke or placeholder")
		}
	}
	if o.Spec.Tenants != nil && len(o.Spec.Tenants) == 0 {
		r.Errorf(o.Origin, "spec.tenants", "is empty; list tenants, or remove the field to allow all")
	}
	for i, tenant := range o.Spec.Tenants {
		checkName(o.Origin, index("spec.tenants", i), tenant, r)
	}
}

func checkCallers(at Origin, callers []Caller, r *Report) {
	if len(callers) == 0 {
		r.Errorf(at, "spec.callers", "is required: list at least one issuer and subject")
	}
	for i, c := range callers {
		if c.Issuer == "" {
			r.Errorf(at, index("spec.callers", i)+".issuer", "is required: the name of an Issuer document")
		}
		field := index("spec.callers", i) + ".subject"
		switch {
		case c.Subject == "":
			r.Errorf(at, field, "is required: a token's sub claim, or a certificate's URI or DNS name")
		case len(c.Subject) > MaxSubject || !printable.Is(c.Subject):
			r.Errorf(at, field, "must be at most %d bytes, with no line break or invisible character", MaxSubject)
		case strings.Contains(c.Subject, "**"):
			r.Errorf(at, field, "has **, but a * never crosses : or /; write one * for each segment")
		}
		checkNodeLabel(at, index("spec.callers", i)+".nodeLabel", c.NodeLabel, r)
		checkPodLabels(at, index("spec.callers", i)+".podLabels", c, r)
	}
}

func checkNodeLabel(at Origin, field, label string, r *Report) {
	key, _, ok := strings.Cut(label, "=")
	prefix, _, _ := strings.Cut(key, "/")
	switch {
	case label == "":
	case !ok || key == "" || strings.ContainsAny(label, " ,!"):
		r.Errorf(at, field, "must be one KEY=VALUE, such as node-restriction.kubernetes.io/pool=controllers")
	case prefix == "node-role.kubernetes.io" || key == "kubernetes.io/role":
		r.Errorf(at, field, "is a node's role, which the broker never consults; give the nodes a label of your own")
	case !strings.HasSuffix("."+prefix, ".node-restriction.kubernetes.io"):
		r.Warnf(at, field,
			"is a label that a kubelet can give its own node; use a key under node-restriction.kubernetes.io/")
	}
}

func checkName(at Origin, field, name string, r *Report) {
	if !ref.IsName(name) {
		r.Errorf(at, field, "must be a name of %s", ref.NameRule)
	}
}

// LimitOf returns how many documents of a kind may be in force. An Issuer that
// a template yields does not count, since it comes with a Credential that does.
func LimitOf(kind string) int {
	if kind == "Issuer" {
		return maxIssuers
	}
	if kind == TemplateKind {
		return maxTemplates
	}
	return maxCredentials
}

// check sorts the set, and checks what concerns several documents.
func (s *Set) check(dir string, r *Report) {
	for _, kind := range []string{"Issuer", "Credential", "Operator", "Bootstrap", TemplateKind} {
		if len(Origins(s, kind)) > LimitOf(kind) {
			r.Errorf(Origin{File: dir}, "", "holds more %ss than the limit of %d", kind, LimitOf(kind))
			*s = Set{}
		}
	}
	s.sort(r)
	CheckReferences(s, s, r)
	s.checkTenantIssuers(r)
}

// CheckReferences checks some documents against the Issuers and Credentials that they name, which s must have.
func CheckReferences(documents, s *Set, r *Report) {
	for _, c := range documents.Credentials {
		s.checkIssuers(c.Origin, c.Tenant, c.Spec.Callers, r)
	}
	for _, o := range documents.Operators {
		s.checkIssuers(o.Origin, "", o.Spec.Callers, r)
	}
	for _, b := range documents.Bootstraps {
		s.checkIssuers(b.Origin, "", b.Spec.Callers, r)
		s.checkUses(b, r)
	}
	for _, t := range documents.Templates {
		s.checkTemplateIssuers(t, r)
	}
}

func (s *Set) sort(r *Report) {
	sortUnique(s.Issuers, func(d *Issuer) *Origin { return &d.Origin }, r)
	sortUnique(s.Credentials, func(d *Credential) *Origin { return &d.Origin }, r)
	sortUnique(s.Bootstraps, func(d *Bootstrap) *Origin { return &d.Origin }, r)
	sortUnique(s.Templates, func(d *Template) *Origin { return &d.Origin }, r)
	sortUnique(s.Operators, func(d *Operator) *Origin { return &d.Origin }, r)
}

func (s *Set) issuer(name string) *Issuer {
	if at, found := slices.BinarySearchFunc(s.Issuers, name,
		func(i *Issuer, name string) int { return strings.Compare(i.Name, name) }); found {
		return s.Issuers[at]
	}
	return nil
}

func (s *Set) credential(name string) *Credential {
	if at, found := slices.BinarySearchFunc(s.Credentials, name,
		func(c *Credential, name string) int { return strings.Compare(c.Name, name) }); found {
		return s.Credentials[at]
	}
	return nil
}

// checkIssuers checks a document's callers against their Issuers. tenant is empty unless it is a Credential.
func (s *Set) checkIssuers(at Origin, tenant string, callers []Caller, r *Report) {
	for i, c := range callers {
		if issuer := s.issuer(c.Issuer); issuer == nil {
			r.Errorf(at, index("spec.callers", i)+".issuer",
				"no Issuer is named %q; add one, or use an Issuer's metadata.name", printable.Clip(c.Issuer, 253))
		} else {
			issuer.checkEntry(at, tenant, i, c, r)
		}
	}
}

func sortUnique[D any](docs []D, origin func(D) *Origin, r *Report) {
	slices.SortFunc(docs, func(x, y D) int {
		a, b := origin(x), origin(y)
		if a.Name != b.Name {
			return strings.Compare(a.Name, b.Name)
		}
		return cmp.Or(strings.Compare(a.File, b.File), cmp.Compare(a.Index, b.Index))
	})
	for i := 1; i < len(docs); i++ {
		if first, second := origin(docs[i-1]), origin(docs[i]); first.Name == second.Name {
			r.Errorf(*second, "metadata.name",
				"is also the name of the %s at %s; rename or remove one", first.Kind, first.Place())
		}
	}
}
