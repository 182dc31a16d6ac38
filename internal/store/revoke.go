package store

import (
	"context"
	"database/sql"
	"slices"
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
	return []any{&s.Tenant, &s.Credential, &s.Source, &s.Issuer, &s.Subject, &s.OnlyFor, &s.Operator, &s.Reason, millis{&s.Created}}
}

// A Revocation is one act of an operator.
type Revocation struct {
	// Filter chooses among the live leases.
	Filter Filter
	// Suspensions take effect in the same step.
	Suspensions []Suspension
	// CanDeny says on which roles a deny policy is owed.
	CanDeny func(role string) bool
}

// nextGeneration must come first in a transaction: its lock puts changes in order.
func nextGeneration(ctx context.Context, tx *sql.Tx) (generation int64, err error) {
	err = tx.QueryRowContext(ctx, `UPDATE control SET generation = generation + 1 RETURNING generation`).Scan(&generation)
	return generation, err
}

// Revoke marks leases, and notes the work that is owed at the cloud, in one
// transaction. It returns the leases, newest first, with those revoked before.
func (s *Store) Revoke(ctx context.Context, r Revocation) (leases []Lease, err error) {
	r.Filter.Live = true
	err = s.inTransaction(ctx, func(tx *sql.Tx) error {
		generation, err := nextGeneration(ctx, tx)
		if err != nil {
			return err
		}
		for _, p := range r.Suspensions {
			if _, err := tx.ExecContext(ctx, `INSERT INTO suspensions (`+suspensionColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING`,
				p.Tenant, p.Credential, p.Source, p.Issuer, p.Subject, p.OnlyFor, p.Operator, p.Reason, p.Created.UnixMilli()); err != nil {
				return err
			}
		}
		w := r.Filter.where(&where{})
		if leases, err = collect(ctx, tx, (*Lease).fields, selectLeases+w.String()+` ORDER BY id DESC`, w.args...); err != nil || len(leases) == 0 {
			return err
		}
		Mark(leases, generation)
		//nolint:gosec // The text is made of constants and placeholders.
		update := `UPDATE leases SET revoked_at = CASE revoked_at WHEN 0 THEN ` + w.arg(time.Now().UnixMilli()) + ` ELSE revoked_at END, revoked_in = ` +
			w.arg(generation) + `, deny_before = ` + w.arg(leases[0].DenyBefore.UnixMilli()) + w.String()
		if _, err := tx.ExecContext(ctx, update, w.args...); err != nil {
			return err
		}
		for _, role := range Roles(leases) {
			if !r.CanDeny(role) {
				continue
			}
			if _, err := tx.ExecContext(ctx,
				`INSERT INTO role_policies (role, wanted) VALUES ($1, $2) ON CONFLICT (role) DO UPDATE SET wanted = $2, due_at = 0`, role, generation); err != nil {
				return err
			}
		}
		return nil
	})
	return leases, err
}

// Mark sets in memory what a revoke stores, or with generation 0 would. Leases that share one time to deny
// before also share one statement of a policy, in which room is scarce.
func Mark(leases []Lease, generation int64) {
	var latest time.Time
	for _, l := range leases {
		if l.MintedBefore.After(latest) {
			latest = l.MintedBefore
		}
	}
	for i := range leases {
		leases[i].RevokedIn, leases[i].DenyBefore = generation, latest
		if leases[i].Revoked.IsZero() && generation > 0 {
			leases[i].Revoked = time.Now()
		}
	}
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
	err = s.inTransaction(ctx, func(tx *sql.Tx) error {
		if _, err := nextGeneration(ctx, tx); err != nil {
			return err
		}
		lifted, err = collect(ctx, tx, (*Suspension).fields, `DELETE FROM suspensions`+w.String()+` RETURNING `+suspensionColumns, w.args...)
		return err
	})
	return lifted, err
}

// Generation returns a number that changes with each revoke, suspend and resume.
func (s *Store) Generation(ctx context.Context) (generation int64, err error) {
	err = s.read.QueryRowContext(ctx, `SELECT generation FROM control`).Scan(&generation)
	return generation, err
}

// Suspensions returns all that are in force, oldest first.
func (s *Store) Suspensions(ctx context.Context) ([]Suspension, error) {
	return collect(ctx, s.read, (*Suspension).fields, `SELECT `+suspensionColumns+` FROM suspensions ORDER BY created_at`)
}

// Revoked returns the revoked leases that expire after a time, of one role or,
// if that is empty, of all.
func (s *Store) Revoked(ctx context.Context, role string, after time.Time) ([]Lease, error) {
	w := &where{conditions: []string{"revoked_at > 0"}}
	w.add("expires_at >", after.UnixMilli())
	if role != "" {
		w.add("role =", role)
	}
	return collect(ctx, s.read, (*Lease).fields, selectLeases+w.String(), w.args...)
}
