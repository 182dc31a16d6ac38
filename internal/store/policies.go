package store

import (
	"context"
	"database/sql"
	"errors"
	"time"
)

// A Claim is the right to write a role's deny policy, for a while.
type Claim struct {
	role          string
	wanted, until int64
}

// An Attempt is how writing a policy went.
type Attempt struct {
	// Denied are the ids of leases that the policy now denies for the first time.
	Denied []string
	// Failure says why any others are not denied.
	Failure string
	// Next is when to look again. If it is zero, the policy is gone.
	Next time.Time
}

// DueRoles returns some of the roles whose policy should be written or pruned now.
func (s *Store) DueRoles(ctx context.Context) ([]string, error) {
	const query = `SELECT role FROM role_policies WHERE due_at <= $1 AND claimed_until <= $1 ORDER BY due_at LIMIT 100`
	return collect(ctx, s.db.Read, func(role *string) []any { return []any{role} }, query, time.Now().UnixMilli())
}

// ClaimRole claims a role's policy for the time d. It returns nil if nothing is due on the role, or if another
// replica holds the claim. A claim that is never finished expires, and the work is then due again.
func (s *Store) ClaimRole(ctx context.Context, role string, d time.Duration) (*Claim, error) {
	now := time.Now()
	c := &Claim{role: role, until: now.Add(d).UnixMilli()}
	err := s.db.Write.QueryRowContext(ctx,
		`UPDATE role_policies SET claimed_until = $1
		WHERE role = $2 AND due_at <= $3 AND claimed_until <= $3 RETURNING wanted`,
		c.until, role, now.UnixMilli()).Scan(&c.wanted)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	return c, err
}

// Finish records an attempt and gives its claim up. The role stays due if more
// was revoked in the meantime.
func (s *Store) Finish(ctx context.Context, c *Claim, a Attempt) error {
	return s.inTransaction(ctx, func(tx *sql.Tx) error {
		// A revoke locks leases and then the role. Waiting for it here keeps the two out of a deadlock.
		if _, err := s.lockGeneration(ctx, tx); err != nil {
			return err
		}
		result, err := tx.ExecContext(ctx, `UPDATE role_policies SET tried = $1, failure = $2, claimed_until = 0,
			due_at = CASE wanted WHEN $1 THEN $3 ELSE due_at END WHERE role = $4 AND claimed_until = $5`,
			c.wanted, a.Failure, a.Next.UnixMilli(), c.role, c.until)
		if err != nil {
			return err
		}
		held, err := result.RowsAffected()
		if err != nil {
			return err
		}
		if held == 0 {
			// The claim had expired, so this attempt may have overwritten a newer policy. The work is due again.
			_, err := tx.ExecContext(ctx, `INSERT INTO role_policies (role, wanted) VALUES ($1, $2)
				ON CONFLICT (role) DO UPDATE SET due_at = 0`, c.role, c.wanted)
			return err
		}
		if a.Next.IsZero() {
			_, err := tx.ExecContext(ctx, `DELETE FROM role_policies WHERE role = $1 AND wanted = $2`, c.role, c.wanted)
			return err
		}
		for _, id := range a.Denied {
			_, err := tx.ExecContext(ctx, `UPDATE leases SET denied_at = $1 WHERE id = $2`, time.Now().UnixMilli(), id)
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// LastAttempt returns the generation of the last attempt to write a role's policy, and why it failed, if it did.
func (s *Store) LastAttempt(ctx context.Context, role string) (generation int64, failure string, err error) {
	const query = `SELECT tried, failure FROM role_policies WHERE role = $1`
	err = s.db.Read.QueryRowContext(ctx, query, role).Scan(&generation, &failure)
	return generation, failure, err
}
