package revocation

import (
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/store"
)

// MintGap is how long after a revoked mint the next may start. The cloud tells sessions
// of one name apart only by the second of their mint, and would deny both.
const MintGap = 1100 * time.Millisecond

// A List is what operators have revoked and suspended, as of one generation of
// the store. It never changes, so a cache hit needs no lock and no query.
type List struct {
	generation int64
	replaced   chan struct{}

	revoked map[string]bool // by the lease's id
	// deniedBefore has, for each principal, the time before which its sessions are denied at the cloud.
	deniedBefore map[string]time.Time
	// lastRevoke has the latest revocation of each tenant that has a revoked lease.
	lastRevoke map[string]tenantRevoke
	// needsEnding says that some revoked session is not one for a deny policy, and has not been ended yet.
	needsEnding bool

	suspensions []store.Suspension
	suspended   map[target]*store.Suspension
	// patterns has each combination of fields that some suspension uses. A check
	// costs one lookup for each pattern, however many suspensions there are.
	patterns []target
}

type tenantRevoke struct {
	generation int64
	nextMint   time.Time // the earliest start of a mint that the revocation will not deny
}

// A target is what a suspension names: tenant, Credential, source, issuer, subject,
// and the tenant that it is only for. An empty field matches anything.
type target [6]string

func newList(generation int64, revoked []store.Lease, suspensions []store.Suspension) *List {
	list := &List{
		generation: generation, replaced: make(chan struct{}), revoked: make(map[string]bool, len(revoked)),
		deniedBefore: map[string]time.Time{}, lastRevoke: map[string]tenantRevoke{},
		suspensions: suspensions, suspended: map[target]*store.Suspension{},
	}
	// The leases of one order share a time to deny before, which follows the newest of their mints.
	newestMint := map[int64]time.Time{} // by the order's generation
	for _, l := range revoked {
		if l.Created.After(newestMint[l.RevokedIn]) {
			newestMint[l.RevokedIn] = l.Created
		}
	}
	for _, l := range revoked {
		list.revoked[l.ID] = true
		if l.DenyBefore.After(list.deniedBefore[l.Principal]) {
			list.deniedBefore[l.Principal] = l.DenyBefore
		}
		// No policy can deny a session that has no principal. Denied is set once the cloud has ended it.
		if l.Principal == "" && l.Denied.IsZero() {
			list.needsEnding = true
		}
		last := list.lastRevoke[l.Tenant]
		if nextMint := newestMint[l.RevokedIn].Add(MintGap); nextMint.After(last.nextMint) {
			last.nextMint = nextMint
		}
		last.generation = max(last.generation, l.RevokedIn)
		list.lastRevoke[l.Tenant] = last
	}
	for i, s := range suspensions {
		t := target{s.Tenant, s.Credential, s.Source, s.Issuer, s.Subject, s.OnlyFor}
		list.suspended[t] = &suspensions[i]
		pattern := t.pick(target{"x", "x", "x", "x", "x", "x"}) // An x marks each field that the suspension uses.
		if !slices.Contains(list.patterns, pattern) {
			list.patterns = append(list.patterns, pattern)
		}
	}
	return list
}

func (l *List) equal(other *List) bool {
	own := *l
	own.replaced = other.replaced
	return reflect.DeepEqual(&own, other)
}

// pick returns from, without the fields that are empty in t.
func (t target) pick(from target) target {
	for i := range t {
		if t[i] == "" {
			from[i] = ""
		}
	}
	return from
}

// Generation returns the generation of the store that the List was read at.
func (l *List) Generation() int64 { return l.generation }

// Replaced returns a channel that is closed when there is a newer List.
func (l *List) Replaced() <-chan struct{} { return l.replaced }

// IsRevoked reports whether a lease is revoked.
func (l *List) IsRevoked(leaseID string) bool { return l.revoked[leaseID] }

// NextMint returns when a tenant's next mint may start, so that no revocation denies its session.
func (l *List) NextMint(tenant string) time.Time { return l.lastRevoke[tenant].nextMint }

// Denies reports whether a deny policy covers a session that has just been minted.
func (l *List) Denies(s *provider.Session) bool {
	return s.Principal != "" && !s.MintedBefore.After(l.deniedBefore[s.Principal])
}

// RevokedSince reports whether some of a tenant's leases were revoked after an older List was read.
func (l *List) RevokedSince(older *List, tenant string) bool {
	return l.lastRevoke[tenant].generation > older.lastRevoke[tenant].generation
}

// Suspension returns one that holds for a caller of a Credential, or nil.
func (l *List) Suspension(doc *config.Credential, issuer, subject string) *store.Suspension {
	return l.match(target{doc.Tenant, doc.Name, doc.SourceName(), issuer, subject, doc.Tenant})
}

func (l *List) match(t target) *store.Suspension {
	for _, pattern := range l.patterns {
		if s := l.suspended[pattern.pick(t)]; s != nil {
			return s
		}
	}
	return nil
}

// Check refuses a grant that is suspended.
func (l *List) Check(grant authz.Grant) *fault.Error {
	return l.CheckCaller(grant.Credential(), grant.Caller())
}

// CheckCaller refuses a caller whose use of a Credential is suspended.
func (l *List) CheckCaller(doc *config.Credential, caller authz.Caller) *fault.Error {
	s := l.Suspension(doc, caller.Issuer(), caller.Subject())
	if s == nil {
		return nil
	}
	return fault.New(fault.Suspended, "an operator has suspended this caller's use of Credential %q", doc.Name).
		Because("%s", Describe(s))
}

// CheckTenant is CheckCaller for a request that uses no Credential.
func (l *List) CheckTenant(tenant, issuer, subject string) *fault.Error {
	s := l.match(target{tenant, "", "", issuer, subject, tenant})
	if s == nil {
		return nil
	}
	return fault.New(fault.Suspended, "an operator has suspended this tenant or caller").Because("%s", Describe(s))
}

// Describe says who has suspended what.
func Describe(s *store.Suspension) string {
	return fmt.Sprintf("%s has suspended %s", s.Operator, Selector{Selector: s.Selector})
}

// SuspensionsFor returns the suspensions that bear on a scope's tenants.
func (l *List) SuspensionsFor(state *snapshot.State, scope authz.Scope) []store.Suspension {
	all := slices.Clone(l.suspensions)
	if scope.All() {
		return all
	}
	var own []*config.Credential
	for e := range state.Entries("") {
		if scope.Has(e.Doc.Tenant) {
			own = append(own, e.Doc)
		}
	}
	return slices.DeleteFunc(all, func(s store.Suspension) bool {
		if s.OnlyFor != "" {
			return !scope.Has(s.OnlyFor)
		}
		return !scope.Has(s.Tenant) && !slices.ContainsFunc(own, Selector{Selector: s.Selector}.matches)
	})
}
