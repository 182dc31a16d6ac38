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
	return collect(ctx, s.read, func(role *string) []any { return []any{role} },
		`SELECT role FROM role_policies WHERE due_at <= $1 AND claimed_until <= $1 ORDER BY due_at LIMIT 100`, time.Now().UnixMilli())
}

// ClaimRole returns nil if nothing is due on the role, or another replica is at
// it. A claim that is never finished runs out, and the work is due again.
func (s *Store) ClaimRole(ctx context.Context, role string, d time.Duration) (*Claim, error) {
	now := time.Now()
	c := &Claim{role: role, until: now.Add(d).UnixMilli()}
	err := s.write.QueryRowContext(ctx,
		`UPDATE role_policies SET claimed_until = $1 WHERE role = $2 AND due_at <= $3 AND claimed_until <= $3 RETURNING wanted`,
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
		if _, err := tx.ExecContext(ctx, `SELECT 1 FROM control`+s.dialect.shareLock); err != nil { //nolint:gosec // Constants.
			return err
		}
		result, err := tx.ExecContext(ctx, `UPDATE role_policies SET tried = $1, failure = $2, claimed_until = 0,
			due_at = CASE wanted WHEN $1 THEN $3 ELSE due_at END WHERE role = $4 AND claimed_until = $5`,
			c.wanted, a.Failure, a.Next.UnixMilli(), c.role, c.until)
		if err != nil {
			return err
		}
		if held, err := result.RowsAffected(); err != nil {
			return err
		} else if held == 0 { // Our write may have landed on top of a newer one.
			_, err := tx.ExecContext(ctx,
				`INSERT INTO role_policies (role, wanted) VALUES ($1, $2) ON CONFLICT (role) DO UPDATE SET due_at = 0`, c.role, c.wanted)
			return err
		}
		if a.Next.IsZero() {
			_, err := tx.ExecContext(ctx, `DELETE FROM role_policies WHERE role = $1 AND wanted = $2`, c.role, c.wanted)
			return err
		}
		for _, id := range a.Denied {
			if _, err := tx.ExecContext(ctx, `UPDATE leases SET denied_at = $1 WHERE id = $2`, time.Now().UnixMilli(), id); err != nil {
				return err
			}
		}
		return nil
	})
}

// LastAttempt returns the generation that a role's policy was last written for,
// or tried to be, and what went wrong.
func (s *Store) LastAttempt(ctx context.Context, role string) (generation int64, failure string, err error) {
	err = s.read.QueryRowContext(ctx, `SELECT tried, failure FROM role_policies WHERE role = $1`, role).Scan(&generation, &failure)
	return generation, failure, err
}
