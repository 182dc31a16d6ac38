package store

import (
	"context"
	"database/sql"
	"slices"
	"strings"
	"time"
)

// A Suspension refuses new requests until it is lifted.
type Suspension struct {
	Selector
	// OnlyFor is empty if an operator of all tenants made it. Otherwise it holds
	// for this tenant alone, whose operators may lift it.
	OnlyFor          string
	Operator, Reason string
	Created          time.Time
}

const suspensionColumns = `tenant, credential, source, issuer, subject, only_for, operator, reason, created_at`

func (s *Suspension) fields() []any {
	return []any{
		&s.Tenant, &s.Credential, &s.Source, &s.Issuer, &s.Subject, &s.OnlyFor, &s.Operator, &s.Reason,
		millis{&s.Created},
	}
}

// A Revocation is one act of an operator.
type Revocation struct {
	// Filter chooses among the live leases.
	Filter Filter
	// Suspensions take effect in the same step.
	Suspensions []Suspension
	// CanDeny reports whether the broker can write a deny policy on a role.
	CanDeny func(role string) bool
}

// Revoke marks leases as revoked, and notes which roles need a new deny policy, in one transaction.
// It returns the leases that match, newest first, including any that were revoked already.
func (s *Store) Revoke(ctx context.Context, r Revocation) (leases []Lease, err error) {
	r.Filter.Live = true
	err = s.inNextGeneration(ctx, func(tx *sql.Tx, generation int64) (err error) {
		for _, p := range r.Suspensions {
			_, err := tx.ExecContext(ctx, `INSERT INTO suspensions (`+suspensionColumns+`)
				VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING`,
				p.Tenant, p.Credential, p.Source, p.Issuer, p.Subject,
				p.OnlyFor, p.Operator, p.Reason, p.Created.UnixMilli())
			if err != nil {
				return err
			}
		}
		leases, err = markRevoked(ctx, tx, r.Filter, generation)
		if err != nil {
			return err
		}
		for _, role := range Roles(leases) {
			if !r.CanDeny(role) {
				continue
			}
			_, err := tx.ExecContext(ctx, `INSERT INTO role_policies (role, wanted) VALUES ($1, $2)
				ON CONFLICT (role) DO UPDATE SET wanted = $2, due_at = 0`, role, generation)
			if err != nil {
				return err
			}
		}
		return nil
	})
	return leases, err
}

// markRevoked gives all the leases the same DenyBefore. They can then share one
// statement of a deny policy, whose size is limited.
func markRevoked(ctx context.Context, tx *sql.Tx, f Filter, generation int64) ([]Lease, error) {
	w := f.where(&where{})
	var latest int64
	//nolint:gosec // The text is made of constants and placeholders.
	row := tx.QueryRowContext(ctx, `SELECT coalesce(max(minted_before), 0) FROM leases`+w.String(), w.args...)
	if err := row.Scan(&latest); err != nil || latest == 0 {
		return nil, err
	}
	mark := func(w *where) error {
		before := w.arg(latest)
		now := w.arg(time.Now().UnixMilli())
		//nolint:gosec // The text is made of constants and placeholders.
		_, err := tx.ExecContext(ctx, `UPDATE leases SET
			revoked_at = CASE revoked_at WHEN 0 THEN `+now+` ELSE revoked_at END,
			deny_before = CASE WHEN deny_before < `+before+` THEN `+before+` ELSE deny_before END,
			revoked_in = `+w.arg(generation)+w.String(), w.args...)
		return err
	}
	// marked returns a WHERE clause for the leases that this transaction has marked.
	marked := func(w *where) string {
		recently := w.arg(time.Now().Add(-time.Minute).UnixMilli())
		return ` WHERE revoked_at > 0 AND expires_at > ` + recently + ` AND revoked_in = ` + w.arg(generation)
	}
	if err := mark(w); err != nil {
		return nil, err
	}
	if f.Source != "" {
		// A session of the same name from another root will be denied too, so it must not be served.
		w = Filter{Live: true}.where(&where{})
		w.add("minted_before <=", latest)
		w.conditions = append(w.conditions, `(role, principal) IN (SELECT role, principal FROM leases`+marked(w)+`)`)
		if err := mark(w); err != nil {
			return nil, err
		}
	}
	w = &where{}
	query := selectLeases + marked(w)
	leases, err := collect(ctx, tx, (*Lease).fields, query, w.args...)
	slices.SortFunc(leases, func(a, b Lease) int { return strings.Compare(b.ID, a.ID) })
	return leases, err
}

// Roles returns the roles of some leases, in order.
func Roles(leases []Lease) (roles []string) {
	for _, l := range leases {
		roles = append(roles, l.Role)
	}
	slices.Sort(roles)
	return slices.Compact(roles)
}

// Resume lifts the suspensions that have exactly this selector. If tenants is not
// nil, it lifts only those that operators of these tenants made.
func (s *Store) Resume(ctx context.Context, selector Selector, tenants []string) (lifted []Suspension, err error) {
	w := &where{}
	w.add("tenant =", selector.Tenant)
	w.add("credential =", selector.Credential)
	w.add("source =", selector.Source)
	w.add("issuer =", selector.Issuer)
	w.add("subject =", selector.Subject)
	if tenants != nil {
		w.in("only_for", tenants)
	}
	err = s.inNextGeneration(ctx, func(tx *sql.Tx, _ int64) (err error) {
		query := `DELETE FROM suspensions` + w.String() + ` RETURNING ` + suspensionColumns
		lifted, err = collect(ctx, tx, (*Suspension).fields, query, w.args...)
		return err
	})
	return lifted, err
}

// Generation returns a number that changes with each revoke, suspend and resume.
func (s *Store) Generation(ctx context.Context) (generation int64, err error) {
	err = s.db.Read.QueryRowContext(ctx, `SELECT generation FROM control`).Scan(&generation)
	return generation, err
}

// Suspensions returns the suspensions that are in force, oldest first.
func (s *Store) Suspensions(ctx context.Context) ([]Suspension, error) {
	const query = `SELECT ` + suspensionColumns + ` FROM suspensions ORDER BY created_at`
	return collect(ctx, s.db.Read, (*Suspension).fields, query)
}

// Revoked returns the revoked leases that expire after a time, of one role or,
// if that is empty, of all.
func (s *Store) Revoked(ctx context.Context, role string, after time.Time) ([]Lease, error) {
	w := &where{conditions: []string{"revoked_at > 0"}}
	w.add("expires_at >", after.UnixMilli())
	if role != "" {
		w.add("role =", role)
	}
	return collect(ctx, s.db.Read, (*Lease).fields, selectLeases+w.String(), w.args...)
}
