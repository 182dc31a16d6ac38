package store

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"
)

// LongestLife is more than any session lasts. With it, a search for live leases
// can pass over the old ones by their ids.
const LongestLife = 25 * time.Hour

// A Lease records one mint.
type Lease struct {
	ID                                   string
	Tenant, Credential, Provider, Source string
	Issuer, Subject, Endpoint            string
	KeyID, SessionName, RootVersion      string
	// Role is the cloud role on which a deny policy can end the session.
	// Principal is the name by which that policy picks the session out.
	Role, Principal  string
	Created, Expires time.Time
	// MintedBefore is a time just after the mint, by the cloud's clock.
	MintedBefore time.Time

	// The rest is zero until a revoke.
	Revoked time.Time
	// RevokedIn is the generation of the lease's latest revoke.
	RevokedIn int64
	// DenyBefore is the latest MintedBefore among the leases that were revoked together with this one.
	DenyBefore time.Time
	// Denied is when the session was ended at the cloud.
	Denied time.Time
}

const (
	mintColumns = `id, tenant, credential, provider, source, issuer, subject, endpoint, key_id, session_name, root_version,
		role, principal, created_at, expires_at, minted_before`
	selectLeases = `SELECT ` + mintColumns + `, revoked_at, revoked_in, deny_before, denied_at FROM leases`
	insertLease  = `INSERT INTO leases (` + mintColumns + `)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)`
)

func (l *Lease) mintValues() []any {
	return []any{
		l.ID, l.Tenant, l.Credential, l.Provider, l.Source, l.Issuer, l.Subject, l.Endpoint, l.KeyID, l.SessionName,
		l.RootVersion, l.Role, l.Principal, l.Created.UnixMilli(), l.Expires.UnixMilli(), l.MintedBefore.UnixMilli(),
	}
}

func (l *Lease) fields() []any {
	return []any{
		&l.ID, &l.Tenant, &l.Credential, &l.Provider, &l.Source, &l.Issuer, &l.Subject, &l.Endpoint,
		&l.KeyID, &l.SessionName, &l.RootVersion, &l.Role, &l.Principal,
		millis{&l.Created},
		millis{&l.Expires},
		millis{&l.MintedBefore},
		millis{&l.Revoked},
		&l.RevokedIn,
		millis{&l.DenyBefore},
		millis{&l.Denied},
	}
}

// NewLeaseID returns an id that sorts by the time of the lease's creation.
func NewLeaseID(created time.Time) string {
	var random [8]byte
	rand.Read(random[:])
	return fmt.Sprintf("%s%x", idPrefix(created), random)
}

// IsLeaseID reports whether s has the form of a lease's id.
func IsLeaseID(s string) bool { return len(s) == 28 && strings.Trim(s, "0123456789abcdef") == "" }

func idPrefix(t time.Time) string { return fmt.Sprintf("%012x", max(t.UnixMilli(), 0)) }

// A Selector matches a lease or a request if each of its fields does. An empty field matches anything.
type Selector struct{ Tenant, Credential, Source, Issuer, Subject string }

// A Filter chooses leases.
type Filter struct {
	Selector
	ID, KeyID string
	// Tenants, unless nil, are the only ones that may match.
	Tenants []string
	// Live leaves out what has expired.
	Live bool
	// Since leaves out what had expired by then, and Until what was created later. Each may be zero.
	Since, Until time.Time
}

func (f Filter) where(w *where) *where {
	indexed := false
	equal := func(column, value string) {
		if value == "" {
			return
		}
		// Without statistics, the query planner may choose the index of a column that matches many rows.
		// So the most selective column comes first, and an expression hides the later columns' indexes.
		if indexed {
			column += " || ''"
		}
		w.add(column+" =", value)
		indexed = true
	}
	equal("id", f.ID)
	equal("key_id", f.KeyID)
	equal("subject", f.Subject)
	equal("credential", f.Credential)
	equal("tenant", f.Tenant)
	equal("source", f.Source)
	equal("issuer", f.Issuer)
	if f.Tenants != nil && indexed {
		w.in("tenant || ''", f.Tenants)
	} else if f.Tenants != nil {
		w.in("tenant", f.Tenants)
	}
	since := f.Since
	if now := time.Now(); f.Live && since.Before(now) {
		since = now
	}
	if !since.IsZero() {
		w.add("id >", idPrefix(since.Add(-LongestLife)))
		w.add("expires_at >", since.UnixMilli())
	}
	if !f.Until.IsZero() {
		w.add("created_at <=", f.Until.UnixMilli())
	}
	return w
}

// Leases returns up to limit leases, newest first, from after the given id.
func (s *Store) Leases(ctx context.Context, f Filter, after string, limit int) ([]Lease, error) {
	w := f.where(&where{})
	// An index is searched from one upper bound, so the query has only the lower of the two.
	if end := idPrefix(f.Until.Add(time.Millisecond)); !f.Until.IsZero() && (after == "" || end < after) {
		after = end
	}
	if after != "" {
		w.add("id <", after)
	}
	query := selectLeases + w.String() + ` ORDER BY id DESC LIMIT ` + w.arg(limit)
	return collect(ctx, s.db.Read, (*Lease).fields, query, w.args...)
}

// MarkEnded notes that the cloud has ended the sessions of some revoked leases.
func (s *Store) MarkEnded(ctx context.Context, ids []string) error {
	for batch := range slices.Chunk(ids, 500) {
		w := &where{conditions: []string{"denied_at = 0"}}
		w.in("id", batch)
		//nolint:gosec // The text is made of constants and placeholders.
		update := `UPDATE leases SET denied_at = ` + w.arg(time.Now().UnixMilli()) + w.String()
		if _, err := s.db.Write.ExecContext(ctx, update, w.args...); err != nil {
			return err
		}
	}
	return nil
}

// Prune deletes the leases that expired before a time, in small batches so that mints need not wait.
func (s *Store) Prune(ctx context.Context, before time.Time) error {
	const batch = 1000
	for {
		result, err := s.db.Write.ExecContext(ctx,
			`DELETE FROM leases WHERE id IN (SELECT id FROM leases WHERE id < $1 AND expires_at < $2 ORDER BY id LIMIT $3)`,
			idPrefix(before), before.UnixMilli(), batch)
		if err != nil {
			return err
		}
		if deleted, err := result.RowsAffected(); err != nil || deleted < batch {
			return err
		}
	}
}
