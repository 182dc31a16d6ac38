// Package store keeps leases, revocations, suspensions and boot data, in SQLite or
// PostgreSQL. It holds no secret: boot data is sealed under a key that it lacks.
package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/pressly/goose/v3"
)

// schema is the number of the last migration.
const schema = 2

//go:embed migrations/*.sql
var migrations embed.FS

// A Store is safe for concurrent use, also with other replicas' on the same database.
type Store struct {
	// Reads have connections of their own, so that no queue of writes delays a revocation's news.
	read, write  *sql.DB
	dialect      dialect
	installation string
	adds         adds
	failover     *failover // nil with SQLite
}

// dialect is all that differs between the databases.
type dialect struct {
	goose        goose.Dialect
	gooseOptions []goose.ProviderOption
	hasControl   string // a query that counts the tables named control
	shareLock    string // makes a revoke wait for the leases being written, and those for it
	nameLock     string // makes transactions on one name take turns
	leaseWriters int    // transactions at once
	begin        string // the first statement of a transaction
	// rolledBack reports whether the error of a commit proves that nothing was written.
	rolledBack func(error) bool
}

// Installation returns a random name that all replicas of one database share.
func (s *Store) Installation() string { return s.installation }

// Close closes the connections.
func (s *Store) Close() error {
	if s.failover != nil {
		s.failover.stop()
	}
	return errors.Join(s.read.Close(), s.write.Close())
}

// prepare brings the schema up to date. It writes nothing to a database that it cannot use.
func (s *Store) prepare(ctx context.Context) error {
	var tables, needs int
	if err := s.read.QueryRowContext(ctx, s.dialect.hasControl).Scan(&tables); err != nil {
		return err
	}
	if tables > 0 {
		if err := s.read.QueryRowContext(ctx, `SELECT needs_schema FROM control`).Scan(&needs); err != nil {
			return fmt.Errorf("it has a table named control that is damaged, or is not credbroker's: %w", err)
		}
	}
	if needs > schema {
		return fmt.Errorf("it needs a release of credbroker with schema %d, and this one has %d; upgrade, or restore an older backup", needs, schema)
	}
	if err := s.migrate(ctx); err != nil {
		return err
	}
	return s.write.QueryRowContext(ctx,
		`UPDATE control SET installation = CASE installation WHEN '' THEN $1 ELSE installation END RETURNING installation`,
		strings.ToLower(rand.Text()[:12])).Scan(&s.installation)
}

func (s *Store) migrate(ctx context.Context) error {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(s.dialect.goose, s.write, files, s.dialect.gooseOptions...)
	if err != nil {
		return err
	}
	// Each migration is one transaction. Of two replicas that start it together,
	// one may fail, and then finds it done.
	for try := 1; ; try++ {
		start := time.Now()
		if _, err = provider.Up(ctx); err == nil || try == 5 || time.Since(start) > busyTimeout/2 {
			return err
		}
		time.Sleep(time.Duration(try) * 50 * time.Millisecond)
	}
}

// inTransaction commits if do returns nil.
func (s *Store) inTransaction(ctx context.Context, do func(*sql.Tx) error) error {
	tx, err := s.write.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // After a commit there is nothing to undo.
	if s.dialect.begin != "" {
		if _, err := tx.ExecContext(ctx, s.dialect.begin); err != nil {
			return err
		}
	}
	if err := do(tx); err != nil {
		return err
	}
	return tx.Commit()
}

type querier interface {
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
}

// collect runs a query. fields returns where each column of a row goes.
func collect[T any](ctx context.Context, db querier, fields func(*T) []any, query string, args ...any) ([]T, error) {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all []T
	for rows.Next() {
		var one T
		if err := rows.Scan(fields(&one)...); err != nil {
			return nil, err
		}
		all = append(all, one)
	}
	return all, rows.Err()
}

// millis scans a column into a time.
type millis struct{ *time.Time }

func (m millis) Scan(value any) error {
	n, ok := value.(int64)
	if !ok {
		return fmt.Errorf("a time is stored as %T", value)
	}
	if n != 0 {
		*m.Time = time.UnixMilli(n).UTC()
	}
	return nil
}

// A where collects conditions. Their values travel only as parameters.
type where struct {
	conditions []string
	args       []any
}

// arg returns the placeholder of a new parameter.
func (w *where) arg(value any) string {
	w.args = append(w.args, value)
	return fmt.Sprintf("$%d", len(w.args))
}

// add takes a condition that ends in an operator.
func (w *where) add(condition string, value any) {
	w.conditions = append(w.conditions, condition+" "+w.arg(value))
}

func (w *where) in(column string, values []string) {
	list := []string{"NULL"} // It matches nothing, and keeps an empty list valid.
	for _, value := range values {
		list = append(list, w.arg(value))
	}
	w.conditions = append(w.conditions, column+" IN ("+strings.Join(list, ", ")+")")
}

func (w *where) String() string {
	return " WHERE " + strings.Join(append([]string{"TRUE"}, w.conditions...), " AND ")
}
