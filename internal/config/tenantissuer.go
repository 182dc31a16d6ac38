package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// tenantProfile is the only profile that the callers of a tenant's Issuer can have.
const tenantProfile = "csi"

// checkTenant refuses whatever would give a tenant's admin, who controls the Issuer's keys and tokens, a hold on
// other callers or on the broker.
func (i *Issuer) checkTenant(r *Report) {
	if i.Spec.Tenant == "" {
		return
	}
	checkName(i.Origin, "spec.tenant", i.Spec.Tenant, r)
	switch jwt := i.Spec.JWT; {
	case i.Spec.Kubernetes != nil:
		r.Errorf(i.Origin, "spec.kubernetes", "cannot be a tenant's, since a cluster that publishes another's key "+
			"would be sent that one's tokens for review; use jwt")
	case i.Spec.X509 != nil:
		r.Errorf(i.Origin, "spec.x509",
			"cannot be a tenant's, since every caller's certificate would be tried against its CA; use jwt")
	case jwt == nil:
	case jwt.TokenFile != "":
		r.Errorf(i.Origin, "spec.jwt.tokenFile", "would send a token of the broker's to the tenant's cluster; "+
			"remove it, and set jwks if the keys are not public")
	case jwt.JWKS == "" && jwt.JWKSFile == "" && jwt.JWKSURL == "":
		r.Errorf(i.Origin, "spec.jwt", "needs jwks, jwksFile or jwksURL in a tenant's Issuer, "+
			"since discovery would let the tenant say what the broker fetches")
	}
}

// tenantClaims returns the text by which a token finds a tenant's Issuer. It is empty for any other Issuer.
// Keys are no part of it: they are public, so one tenant could list another's.
func (i *Issuer) tenantClaims() string {
	if i.Spec.Tenant == "" || i.Spec.JWT == nil {
		return ""
	}
	return fmt.Sprintf("%q %q", i.Spec.JWT.Issuer, i.Spec.JWT.Audience)
}

// ReportTwin reports that an Issuer would accept the callers of one that came before it.
func ReportTwin(i *Issuer, older string, r *Report) {
	if i.Spec.Tenant == "" {
		r.Errorf(i.Origin, "spec", "accepts the same callers as Issuer %q, which stays in force; remove one", older)
		return
	}
	r.Errorf(i.Origin, "spec.jwt.audience", "is also that of Issuer %q, with the same iss; "+
		"give each tenant's cluster an audience of its own, such as credbroker-%s", older, i.Spec.Tenant)
}

// checkEntry says whether a document may list a caller of this Issuer. tenant is empty unless it is a Credential.
func (i *Issuer) checkEntry(at Origin, tenant string, n int, entry Caller, r *Report) {
	switch {
	case entry.HasConditions() && i.Spec.Kubernetes == nil:
		r.Errorf(at, index("spec.callers", n),
			"has podBound, podLabels, noHostNetwork or nodeLabel, which need a kubernetes Issuer")
	case i.Spec.Tenant == "":
	case tenant != i.Spec.Tenant:
		r.Errorf(at, index("spec.callers", n)+".issuer", "is the Issuer of tenant %q, which only that tenant's "+
			"Credentials can list; use one of the platform's Issuers", i.Spec.Tenant)
	case entry.Profile != tenantProfile:
		r.Errorf(at, index("spec.callers", n)+".profile",
			"must be %s, since the tenant's admin can make any token of Issuer %q", tenantProfile, i.Name)
	case strings.Contains(entry.Subject, "*"):
		r.Errorf(at, index("spec.callers", n)+".subject", "cannot have a * with a tenant's Issuer, since each "+
			"subject that the tenant made up would get its own share of the broker; list each subject in full")
	}
}

// SuitsTenantIssuer reports whether the entry is one that a caller of a tenant's Issuer can have.
func (c Caller) SuitsTenantIssuer() bool {
	return c.Profile == tenantProfile && !strings.Contains(c.Subject, "*")
}

// checkTenantIssuers checks what concerns the Issuers of several tenants.
func (s *Set) checkTenantIssuers(r *Report) {
	names := map[string]string{}
	for _, i := range s.Issuers {
		claims := i.tenantClaims()
		if older, taken := names[claims]; taken {
			ReportTwin(i, older, r)
		} else if claims != "" {
			names[claims] = i.Name
		}
	}
	if len(names) > 0 {
		WarnOfSharedRoots(s, r)
	}
}

// WarnOfSharedRoots finds the Credentials through which a tenant's admin acts in another tenant's account.
func WarnOfSharedRoots(s *Set, r *Report) {
	users := map[sharedRoot][]*Credential{} // Each has up to two, of different tenants.
	for _, c := range s.Credentials {
		root := c.sharedRoot()
		if known := users[root]; len(known) == 0 || len(known) == 1 && known[0].Tenant != c.Tenant {
			users[root] = append(known, c)
		}
	}
	isTenants := func(entry Caller) bool { return cmp.Or(s.issuer(entry.Issuer), &Issuer{}).Spec.Tenant != "" }
	for _, c := range s.Credentials {
		known := users[c.sharedRoot()]
		other := slices.IndexFunc(known, func(d *Credential) bool { return d.Tenant != c.Tenant })
		if other >= 0 && slices.ContainsFunc(c.Spec.Callers, isTenants) {
			r.Warnf(c.Origin, "spec.from", "is also the root of Credential %q of tenant %q, so the admin of "+
				"tenant %q's cluster can reach that tenant's volumes; give each tenant its own cloud account",
				known[other].Name, known[other].Tenant, c.Tenant)
		}
	}
}

// A sharedRoot is the same for Credentials that are known to act in one cloud account.
type sharedRoot struct{ provider, source, account string }

func (c *Credential) sharedRoot() sharedRoot {
	root := sharedRoot{provider: c.Provider(), source: c.SourceName()}
	if c.Spec.AWS != nil { // One root can assume roles in many accounts.
		root.account, _, _ = strings.Cut(c.Spec.AWS.RoleARN, ":role/")
	}
	return root
}
