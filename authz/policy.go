// Package authz says who is calling, and whether the operator has paired that
// caller with a credential and an endpoint. It knows nothing of clouds or gRPC.
//
// Start at [Policy.Decide]. Only this package can make a [Caller] or a [Grant],
// so code that takes one cannot be reached without a login or a decision.
//
// The package serves credbroker's own commands. Controllers import client.
package authz

import (
	"crypto/sha256"
	"slices"
	"strings"

	"github.com/maypok86/otter/v2"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/limit"
	"github.com/credbroker/credbroker/internal/outbound"
)

// A Policy is one set of documents, indexed. It is safe for concurrent use, and
// never changes: a reload makes a new one.
type Policy struct {
	jwtIssuers     map[string][]*jwtIssuer // by their iss claim
	clusterIssuers []*jwtIssuer
	certIssuers    []certIssuer
	issuerNames    map[string]bool
	logins         limit.Cache[[sha256.Size]byte, login]
	digests        *digests

	patterns patternIndex
	// selectable is what a reference selects whoever asks. Only operators learn of it.
	selectable selection
}

// Outside is how a Policy reaches its issuers.
type Outside struct {
	Dial outbound.DialFunc
	// Cluster returns the same Cluster for the same kubeconfig, which is empty for
	// the broker's own. If it is nil, the Policy is for decisions and not for logins.
	Cluster func(kubeconfig string) (Cluster, error)
}

// NewPolicy indexes a set of documents, and reports their problems. Keys that
// previous has fetched carry over; it may be nil.
func NewPolicy(set *config.Set, previous *Policy, outside Outside, report *config.Report) *Policy {
	p := &Policy{
		jwtIssuers:  map[string][]*jwtIssuer{},
		issuerNames: map[string]bool{},
		logins:      otter.Must(&otter.Options[[sha256.Size]byte, login]{MaximumSize: maxLogins}),
		digests:     newDigests(),
	}
	for _, doc := range set.Issuers {
		p.issuerNames[doc.Name] = true
		if jwt := doc.Spec.JWT; jwt != nil {
			p.jwtIssuers[jwt.Issuer] = append(p.jwtIssuers[jwt.Issuer],
				newJWTIssuer(doc, previous, outside.Dial, report))
		} else if doc.Spec.Kubernetes != nil {
			p.clusterIssuers = append(p.clusterIssuers, newClusterIssuer(doc, previous, outside, report))
		} else if doc.Spec.X509 != nil {
			p.certIssuers = append(p.certIssuers, newCertIssuer(doc, report))
		}
	}
	for _, doc := range set.Credentials {
		p.addCredential(doc)
	}
	for _, doc := range set.Operators {
		for _, caller := range doc.Spec.Callers {
			pat := p.patterns.add(caller)
			pat.operators = append(pat.operators, doc)
		}
	}
	p.addBootstraps(set.Bootstraps, report)
	p.warnOfSharedCallers(set, report)
	return p
}

func (p *Policy) addCredential(doc *config.Credential) {
	p.selectable.add(doc)
	for _, caller := range doc.Spec.Callers {
		pat := p.patterns.add(caller)
		if n := len(pat.docs); n > 0 && pat.docs[n-1] == doc {
			continue // The document lists this caller twice.
		}
		pat.add(doc)
		if pat.otherTenant == nil && doc.Tenant != pat.docs[0].Tenant {
			pat.otherTenant = doc
		}
	}
}

// warnOfSharedCallers finds callers that serve two tenants. Either tenant's
// Machines could then select the other's Credential.
func (p *Policy) warnOfSharedCallers(set *config.Set, report *config.Report) {
	for _, doc := range set.Credentials {
		for _, caller := range doc.Spec.Callers {
			// A pattern taken as a subject matches itself and the wider patterns.
			if other := p.foreignCredential(caller, doc.Tenant); other != nil {
				report.Warnf(doc.Origin, "spec.callers",
					"%s may also use Credential %q of tenant %q, so one tenant's Machines can select the other's; "+
						"give each tenant its own caller",
					caller.Subject, other.Name, other.Tenant)
				break
			}
		}
	}
}

func (p *Policy) foreignCredential(caller config.Caller, tenant string) *config.Credential {
	for pat := range p.patterns.matching(caller.Issuer, caller.Subject) {
		if len(pat.docs) > 0 && pat.docs[0].Tenant != tenant {
			return pat.docs[0]
		}
		if pat.otherTenant != nil {
			return pat.otherTenant
		}
	}
	return nil
}

// Credentials returns up to limit of the Credentials that list the caller, in
// order of name, beginning after the given name.
func (p *Policy) Credentials(c Caller, after string, limit int) []*config.Credential {
	var out []*config.Credential
	for pat := range p.admitting(c) {
		start, found := pat.place(after)
		if found {
			start++
		}
		out = append(out, pat.docs[start:min(start+limit, len(pat.docs))]...)
	}
	out = distinct(out)
	return out[:min(limit, len(out))]
}

// distinct sorts docs by name, in place, and drops repeats.
func distinct(docs []*config.Credential) []*config.Credential {
	slices.SortFunc(docs, func(a, b *config.Credential) int { return strings.Compare(a.Name, b.Name) })
	return slices.Compact(docs)
}
