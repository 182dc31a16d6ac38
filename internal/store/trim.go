package store

import (
	"context"
	"slices"
	"time"
)

// A Trim asks to delete a tenant's oldest dead records, which are those that are only kept as history.
type Trim struct {
	Tenant string
	// Keep is how many records, live or dead, may stay.
	Keep int
	// AtMost is how many may be deleted in one call.
	AtMost int
}

// TrimLeases deletes a tenant's oldest leases, among those that expired before a time. It returns how many
// it deleted, and how many are left. It counts no further than t.Keep + t.AtMost.
func TrimLeases(ctx context.Context, s *Store, t Trim, before time.Time) (deleted, left int, err error) {
	dead := &where{}
	dead.add("id <", idPrefix(before))
	dead.add("expires_at <", before.UnixMilli())
	return s.trim(ctx, t, "leases", dead, "id")
}

// TrimStaged is TrimLeases for boot data, whose records are dead once their data is removed.
func TrimStaged(ctx context.Context, s *Store, t Trim) (deleted, left int, err error) {
	return s.trim(ctx, t, "boot_data", &where{conditions: []string{"removed_at > 0"}}, "removed_at")
}

// trim searches on the connections for reads, so that no write waits for the search.
func (s *Store) trim(ctx context.Context, t Trim, table string, dead *where, orderBy string) (int, int, error) {
	var left int
	count := `SELECT count(*) FROM (SELECT 1 FROM ` + table + ` WHERE tenant = $1 LIMIT $2) AS own`
	err := s.db.Read.QueryRowContext(ctx, count, t.Tenant, t.Keep+t.AtMost).Scan(&left)
	if err != nil || left <= t.Keep {
		return 0, left, err
	}
	dead.add("tenant =", t.Tenant)
	conditions, args := slices.Clip(dead.conditions), slices.Clip(dead.args)
	oldest := `SELECT id FROM ` + table + dead.String() + ` ORDER BY ` + orderBy + ` LIMIT ` + dead.arg(left-t.Keep)
	ids, err := collect(ctx, s.db.Read, func(id *string) []any { return []any{id} }, oldest, dead.args...)
	if err != nil {
		return 0, left, err
	}
	for batch := range slices.Chunk(ids, 500) {
		w := &where{conditions, args} // A retry may have brought a refused launch back since.
		w.in("id", batch)
		//nolint:gosec // The text is made of constants and placeholders.
		if _, err := s.db.Write.ExecContext(ctx, `DELETE FROM `+table+w.String(), w.args...); err != nil {
			return 0, left, err
		}
	}
	return len(ids), left - len(ids), nil
}
