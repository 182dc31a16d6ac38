package store

import (
	"context"
	"database/sql"
	"errors"
	"time"
)

// ErrFull says that a tenant has as much staged as it may.
var ErrFull = errors.New("the tenant has too much staged")

// ErrTooLarge says that a tenant's sealed data would be more than MaxSealed.
var ErrTooLarge = errors.New("the tenant has too many bytes staged")

// MaxSealed returns how many bytes of encrypted data a tenant may have, given its limit on staged machines.
func MaxSealed(machines int) int { return max(64<<20, machines*(64<<10)) }

// Staged is the record of one machine's boot data.
type Staged struct {
	ID, Tenant, Machine, Issuer, Subject string
	Storage, Place, TicketHash           string
	Created, Expires                     time.Time
	RetryMillis                          int64
	Launch                               Launch

	// The rest is zero at first.
	Used     time.Time
	UsedFrom string
	Removed  time.Time
}

// Closes returns when the data can no longer be fetched.
func (s *Staged) Closes() time.Time {
	if s.Used.IsZero() {
		return s.Expires
	}
	return s.Used.Add(time.Duration(s.RetryMillis) * time.Millisecond)
}

const stagedColumns = `id, tenant, machine, issuer, subject, storage, place, ticket_hash,
	created_at, expires_at, retry_ms, used_at, used_from, removed_at,
	launch_hash, stub, attempts, outcome, instance, address`

func (s *Staged) fields() []any {
	return []any{
		&s.ID, &s.Tenant, &s.Machine, &s.Issuer, &s.Subject, &s.Storage, &s.Place, &s.TicketHash,
		millis{&s.Created},
		millis{&s.Expires},
		&s.RetryMillis,
		millis{&s.Used},
		&s.UsedFrom,
		millis{&s.Removed},
		&s.Launch.Hash, &s.Launch.Stub, &s.Launch.Attempts, &s.Launch.Outcome, &s.Launch.Instance, &s.Launch.Address,
	}
}

// Stage adds a record. It returns ErrFull if the tenant already has limit records that are not removed, of a refused
// launch, or past both their expiry and their retry window. It returns ErrTooLarge if the tenant would have too many bytes.
func (s *Store) Stage(ctx context.Context, r *Staged, sealed []byte, limit int) error {
	return s.forTenant(ctx, r.Tenant, func(tx *sql.Tx) error {
		if err := checkRoom(ctx, tx, r.Tenant, len(sealed), limit); err != nil {
			return err
		}
		return insertStaged(ctx, tx, r, sealed)
	})
}

// forTenant runs a transaction that takes turns with the tenant's others.
func (s *Store) forTenant(ctx context.Context, tenant string, do func(*sql.Tx) error) error {
	return s.inTransaction(ctx, func(tx *sql.Tx) error {
		if s.db.NameLock != "" {
			if _, err := tx.ExecContext(ctx, s.db.NameLock, tenant); err != nil {
				return err
			}
		}
		return do(tx)
	})
}

func checkRoom(ctx context.Context, tx *sql.Tx, tenant string, bytes, limit int) error {
	var count, size int
	// A refused launch is left over only if its storage was failing, and must not hold a place once that is back.
	err := tx.QueryRowContext(ctx, `SELECT
		count(CASE WHEN (expires_at > $2 OR used_at + retry_ms > $2) AND (launch_hash = '' OR attempts + outcome > 0) THEN 1 END),
		coalesce(sum(length(sealed)), 0)
		FROM boot_data WHERE tenant = $1 AND removed_at = 0`, tenant, time.Now().UnixMilli()).Scan(&count, &size)
	switch {
	case err != nil:
		return err
	case count >= limit:
		return ErrFull
	case size+bytes > MaxSealed(limit):
		return ErrTooLarge
	}
	return nil
}

func insertStaged(ctx context.Context, tx *sql.Tx, r *Staged, sealed []byte) error {
	_, err := tx.ExecContext(ctx, `INSERT INTO boot_data (`+stagedColumns+`, due_at, sealed)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, 0, '', 0, $12, $13, $14, 0, '', $15, $10, $16)`,
		r.ID, r.Tenant, r.Machine, r.Issuer, r.Subject, r.Storage, r.Place, r.TicketHash,
		r.Created.UnixMilli(), r.Expires.UnixMilli(), r.RetryMillis,
		r.Launch.Hash, r.Launch.Stub, r.Launch.Attempts, r.Launch.Address, sealed)
	return err
}

// ByTicket returns a record and its sealed data, or nil if there is none.
func (s *Store) ByTicket(ctx context.Context, hash string) (*Staged, []byte, error) {
	var r Staged
	var sealed []byte
	row := s.db.Read.QueryRowContext(ctx, `SELECT `+stagedColumns+`, sealed FROM boot_data WHERE ticket_hash = $1`, hash)
	err := row.Scan(append(r.fields(), &sealed)...)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil, nil
	}
	return &r, sealed, err
}

// Use records a ticket's first use, unless the ticket was used before or its data is removed.
// Either way, it updates r to say who used the ticket first.
func (s *Store) Use(ctx context.Context, r *Staged, from string) error {
	now := time.Now().UnixMilli()
	return s.db.Write.QueryRowContext(ctx, `UPDATE boot_data SET
		used_from = CASE WHEN used_from = '' AND removed_at = 0 THEN $1 ELSE used_from END,
		due_at = CASE used_at + removed_at WHEN 0 THEN $2 + retry_ms ELSE due_at END,
		used_at = CASE used_at + removed_at WHEN 0 THEN $2 ELSE used_at END
		WHERE id = $3 RETURNING `+stagedColumns, from, now, r.ID).Scan(r.fields()...)
}

// Unuse takes back a first use whose data was never sent. It keeps the ticket bound to the address,
// since another fetch from there may have got the data.
func (s *Store) Unuse(ctx context.Context, id string) error {
	_, err := s.db.Write.ExecContext(ctx,
		`UPDATE boot_data SET used_at = 0, due_at = expires_at WHERE id = $1 AND removed_at = 0`, id)
	return err
}

// StagedFor returns a machine's records that are not removed.
func (s *Store) StagedFor(ctx context.Context, tenant, machine string) ([]Staged, error) {
	const query = `SELECT ` + stagedColumns + ` FROM boot_data WHERE tenant = $1 AND machine = $2 AND removed_at = 0`
	return collect(ctx, s.db.Read, (*Staged).fields, query, tenant, machine)
}

// Remove drops a record's data, and has the sweeper look again at the given time.
func (s *Store) Remove(ctx context.Context, id string, due time.Time) error {
	_, err := s.db.Write.ExecContext(ctx, `UPDATE boot_data SET sealed = NULL, due_at = $1,
		removed_at = CASE removed_at WHEN 0 THEN $2 ELSE removed_at END WHERE id = $3`,
		due.UnixMilli(), time.Now().UnixMilli(), id)
	return err
}

// Forget deletes a record.
func (s *Store) Forget(ctx context.Context, id string) error {
	_, err := s.db.Write.ExecContext(ctx, `DELETE FROM boot_data WHERE id = $1`, id)
	return err
}

// ClaimDue returns some records that are due. They are due again after d, unless the sweeper has dealt with them.
func (s *Store) ClaimDue(ctx context.Context, d time.Duration) ([]Staged, error) {
	now := time.Now()
	// Reading first saves an idle broker a write.
	const anyDue = `SELECT EXISTS (SELECT 1 FROM boot_data WHERE due_at <= $1)`
	var found bool
	if err := s.db.Read.QueryRowContext(ctx, anyDue, now.UnixMilli()).Scan(&found); err != nil || !found {
		return nil, err
	}
	const claim = `UPDATE boot_data SET due_at = $1
		WHERE due_at <= $2 AND id IN (SELECT id FROM boot_data WHERE due_at <= $2 ORDER BY due_at LIMIT 100)
		RETURNING ` + stagedColumns
	return collect(ctx, s.db.Write, (*Staged).fields, claim, now.Add(d).UnixMilli(), now.UnixMilli())
}
