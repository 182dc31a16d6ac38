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
	"fmt"
	"slices"
	"strings"

	"github.com/maypok86/otter/v2"
	"github.com/tidwall/btree"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/limit"
	"github.com/credbroker/credbroker/internal/outbound"
)

// A Policy is one set of documents, indexed. It is safe for concurrent use, and
// never changes: [Policy.With] makes a new one.
type Policy struct {
	issuerIndex
	patterns patternIndex
	// selectable is what a reference selects whoever asks. Only operators learn of it.
	selectable selection

	// These are shared with the Policies that With makes.
	outside Outside
	logins  limit.Cache[[sha256.Size]byte, login]
	digests *digests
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
		issuerIndex: newIssuerIndex(),
		patterns:    patternIndex{byEnds: &btree.Map[uint64, []*pattern]{}},
		outside:     outside,
		logins:      otter.Must(&otter.Options[[sha256.Size]byte, login]{MaximumSize: maxLogins}),
		digests:     newDigests(),
	}
	p.add(set, previous, report)
	p.Warn(set, report)
	return p
}

// With returns p without some of its documents and with others, at a cost that follows their number and not
// the size of p. It reports the errors in the added Issuers. A login that p remembers stays good for as long as its
// Issuer does. Others may use p meanwhile, but only one goroutine at a time may call With.
func (p *Policy) With(removed, added *config.Set, report *config.Report) *Policy {
	next := &Policy{
		issuerIndex: p.issuerIndex, patterns: p.patterns.clone(), selectable: p.selectable.clone(),
		outside: p.outside, logins: p.logins, digests: p.digests,
	}
	if len(removed.Issuers)+len(added.Issuers) > 0 {
		next.issuerIndex = p.issuersWithout(removed.Issuers)
	}
	next.remove(removed)
	next.add(added, p, report)
	return next
}

func (p *Policy) add(set *config.Set, previous *Policy, report *config.Report) {
	for _, doc := range set.Issuers {
		p.addIssuer(doc, previous, report)
	}
	for _, doc := range set.Credentials {
		p.selectable.add(doc)
		p.patterns.edit(doc.Spec.Callers, func(pat *pattern) { pat.add(doc) })
	}
	for _, doc := range set.Operators {
		p.patterns.edit(doc.Spec.Callers, func(pat *pattern) { pat.operators = append(pat.operators, doc) })
	}
	for _, doc := range set.Bootstraps {
		p.patterns.edit(doc.Spec.Callers, func(pat *pattern) { pat.bootstraps = append(pat.bootstraps, doc) })
	}
}

func (p *Policy) remove(set *config.Set) {
	for _, doc := range set.Credentials {
		p.selectable.remove(doc)
		p.patterns.edit(doc.Spec.Callers, func(pat *pattern) { pat.remove(doc) })
	}
	for _, doc := range set.Operators {
		p.patterns.edit(doc.Spec.Callers, func(pat *pattern) { pat.operators = without(pat.operators, doc) })
	}
	for _, doc := range set.Bootstraps {
		p.patterns.edit(doc.Spec.Callers, func(pat *pattern) { pat.bootstraps = without(pat.bootstraps, doc) })
	}
}

// Warn reports what is doubtful about some of p's documents in the light of the others.
// Any change can alter that, so it is worked out when someone asks.
func (p *Policy) Warn(set *config.Set, report *config.Report) {
	p.warnOfStagedRoots(set.Bootstraps, report)
	p.warnOfSharedCallers(set, report)
}

// warnOfSharedCallers finds callers that serve two tenants. Either tenant's Machines could then select the other's
// Credential. A caller that is only relayed may serve many, unless a wildcard makes it one of the tenants' own.
func (p *Policy) warnOfSharedCallers(set *config.Set, report *config.Report) {
	for _, doc := range set.Credentials {
		for _, caller := range doc.Spec.Callers {
			if warning := p.sharedCaller(doc, caller); warning != "" {
				report.Warnf(doc.Origin, "spec.callers", "%s", warning)
				break
			}
		}
	}
}

func (p *Policy) sharedCaller(doc *config.Credential, caller config.Caller) (warning string) {
	// A pattern taken as a subject matches itself and the wider patterns.
	for pat := range p.patterns.matching(caller.Issuer, caller.Subject) {
		other := pat.ofAnotherTenant(doc.Tenant)
		switch {
		case other == nil:
		case !doc.OnlyRelays(caller), pat.Subject != caller.Subject && !other.OnlyRelays(pat.Caller):
			return fmt.Sprintf("%s may also use Credential %q of tenant %q, so one tenant's Machines can select the "+
				"other's; give each tenant its own caller", caller.Subject, other.Name, other.Tenant)
		case pat.MaySpanTenants():
			return fmt.Sprintf("%s also matches %s of Credential %q of tenant %q, which gives that root to many "+
				"tenants; narrow the wildcard", caller.Subject, pat.Subject, other.Name, other.Tenant)
		}
	}
	return ""
}

// Credentials returns up to limit of the Credentials that list the caller, in
// order of name, beginning after the given name.
func (p *Policy) Credentials(c Caller, after string, limit int) []*config.Credential {
	var out []*config.Credential
	for pat := range p.admitting(c) {
		out = pat.appendPage(out, after, limit)
	}
	out = distinct(c.withinTenant(out))
	return out[:min(limit, len(out))]
}

// distinct sorts docs by name, in place, and drops repeats.
func distinct(docs []*config.Credential) []*config.Credential {
	slices.SortFunc(docs, func(a, b *config.Credential) int { return strings.Compare(a.Name, b.Name) })
	return slices.Compact(docs)
}
