package store

import (
	"context"
	"database/sql"
	"errors"
	"slices"
)

// ErrRaced says that a launch's records have changed since they were read.
var ErrRaced = errors.New("another attempt at the launch came first")

// A Launch is what a record says of the relayed launch that it is for. It is zero in any other record.
type Launch struct {
	// Hash is the same for each retry. Stub is sealed, and in base64.
	Hash, Stub string
	// Attempts is how many are under way, and Outcome the furthest that any has got.
	Attempts int
	Outcome  Outcome
	// A deletion finds the record by either of these.
	Instance, Address string
}

// An Outcome is what an attempt at a launch has made.
type Outcome int

// The outcomes, from the least to the most. Their numbers are stored.
const (
	NoInstance Outcome = iota
	PerhapsInstance
	OneInstance
)

// IsRefused reports whether every attempt has ended, and none can have made an instance.
func (l Launch) IsRefused() bool { return l.Hash != "" && l.Attempts == 0 && l.Outcome == NoInstance }

// Launches returns the latest records with a launch's hash, the newest first.
func Launches(ctx context.Context, s *Store, hash string) ([]Staged, error) {
	return launches(ctx, s.db.Read, hash)
}

func launches(ctx context.Context, db querier, hash string) ([]Staged, error) {
	const query = `SELECT ` + stagedColumns + ` FROM boot_data WHERE launch_hash = $1 AND launch_hash <> ''
		ORDER BY created_at DESC, id LIMIT 8`
	return collect(ctx, db, (*Staged).fields, query, hash)
}

// StageLaunch is Stage for one attempt at a launch, which SettleLaunch must end. Known is what Launches has returned.
// If r is among those, the attempt joins that record, and brings it back if it was removed.
// StageLaunch returns ErrRaced if the known records are out of date.
func StageLaunch(ctx context.Context, s *Store, r *Staged, sealed []byte, limit int, known []Staged) error {
	return s.forTenant(ctx, r.Tenant, func(tx *sql.Tx) error {
		now, err := launches(ctx, tx, r.Launch.Hash)
		if err != nil {
			return err
		}
		if !slices.Equal(now, known) {
			return ErrRaced
		}
		isKnown := slices.ContainsFunc(known, func(other Staged) bool { return other.ID == r.ID })
		if isKnown && r.Removed.IsZero() {
			// SettleLaunch takes no lock, and may have ended the last attempt since.
			return updateOne(ctx, tx, `UPDATE boot_data SET attempts = attempts + 1
				WHERE id = $1 AND removed_at = 0 AND attempts + outcome > 0`, r.ID)
		}
		if err := checkRoom(ctx, tx, r.Tenant, len(sealed), limit); err != nil {
			return err
		}
		if isKnown {
			return updateOne(ctx, tx, `UPDATE boot_data SET attempts = 1, removed_at = 0, due_at = expires_at, sealed = $1
				WHERE id = $2`, sealed, r.ID)
		}
		r.Launch.Attempts = 1
		return insertStaged(ctx, tx, r, sealed)
	})
}

func updateOne(ctx context.Context, tx *sql.Tx, statement string, args ...any) error {
	result, err := tx.ExecContext(ctx, statement, args...)
	if err != nil {
		return err
	}
	changed, err := result.RowsAffected()
	if err == nil && changed == 0 {
		return ErrRaced
	}
	return err
}

// SettleLaunch ends an attempt, and updates r. The instance may be empty.
func SettleLaunch(ctx context.Context, s *Store, r *Staged, outcome Outcome, instance string) error {
	return s.db.Write.QueryRowContext(ctx, `UPDATE boot_data SET attempts = attempts - 1,
		outcome = CASE WHEN outcome < $1 THEN $1 ELSE outcome END,
		instance = coalesce(nullif($2, ''), instance)
		WHERE id = $3 RETURNING `+stagedColumns, int64(outcome), instance, r.ID).Scan(r.fields()...)
}

// StagedForInstances returns a tenant's records that are not removed, and have one of the names
// as their instance or their address.
func StagedForInstances(ctx context.Context, s *Store, tenant string, names []string) (found []Staged, _ error) {
	for batch := range slices.Chunk(names, 500) {
		w := &where{conditions: []string{"removed_at = 0"}}
		w.add("tenant =", tenant)
		list := w.list(batch)
		w.conditions = append(w.conditions, "(instance IN "+list+" OR address IN "+list+")")
		some, err := collect(ctx, s.db.Read, (*Staged).fields, `SELECT `+stagedColumns+` FROM boot_data`+w.String(), w.args...)
		if err != nil {
			return nil, err
		}
		found = append(found, some...)
	}
	return found, nil
}
