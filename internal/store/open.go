package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"embed"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/pressly/goose/v3"

	"github.com/credbroker/credbroker/internal/retry"
)

const (
	// schema is the number of the last migration.
	schema = 3

	migrationTries = 5
	// slowMigration tells a lost race, which fails at once, from a wait for a lock that has timed out.
	slowMigration = 2500 * time.Millisecond
)

//go:embed migrations/*.sql
var migrations embed.FS

// A Database is what a driver's package supplies: the connections, and all that differs between databases.
type Database struct {
	// Reads have connections of their own, so that a queue of writes never delays the poll for revocations.
	Read, Write *sql.DB
	// OnClose, unless nil, is called before the connections are closed.
	OnClose func()

	// Goose and GooseOptions say how to run the migrations.
	Goose        goose.Dialect
	GooseOptions []goose.ProviderOption
	// CountControlTable is a query that returns 1 if a table named control exists, and otherwise 0.
	CountControlTable string
	// LeaseWriters is how many transactions may add leases at once.
	LeaseWriters int
	// RolledBack reports whether the error of a commit proves that nothing was written.
	RolledBack func(error) bool

	// The rest is empty for a database that runs one writing transaction at a time.

	// Begin is the first statement of every transaction.
	Begin string
	// ShareLock ends a SELECT, and keeps others from changing its rows until the transaction ends.
	ShareLock string
	// NameLock is a statement that makes transactions take turns if they give it the same name.
	NameLock string
}

// Open brings the database's schema up to date, and returns a Store on it. If it fails, it closes db.
func Open(ctx context.Context, db Database) (*Store, error) {
	s := &Store{db: db}
	if err := s.prepare(ctx); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// prepare writes nothing to a database that this version cannot use.
func (s *Store) prepare(ctx context.Context) error {
	if err := s.checkSchema(ctx); err != nil {
		return err
	}
	if err := s.migrate(ctx); err != nil {
		return err
	}
	// The first replica to start names the installation, and the others read that name.
	const query = `UPDATE control SET installation = CASE installation WHEN '' THEN $1 ELSE installation END
		RETURNING installation`
	name := strings.ToLower(rand.Text()[:12])
	return s.db.Write.QueryRowContext(ctx, query, name).Scan(&s.installation)
}

// checkSchema refuses a database that a later version has changed in a way that this one cannot work with.
func (s *Store) checkSchema(ctx context.Context) error {
	var tables, needs int
	if err := s.db.Read.QueryRowContext(ctx, s.db.CountControlTable).Scan(&tables); err != nil {
		return err
	}
	if tables == 0 {
		return nil // The database is new.
	}
	if err := s.db.Read.QueryRowContext(ctx, `SELECT needs_schema FROM control`).Scan(&needs); err != nil {
		return fmt.Errorf("it has a table named control that is damaged, or is not credbroker's: %w", err)
	}
	if needs > schema {
		return fmt.Errorf("it needs a release of credbroker with schema %d, and this one has %d; "+
			"upgrade, or restore an older backup", needs, schema)
	}
	return nil
}

func (s *Store) migrate(ctx context.Context) error {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(s.db.Goose, s.db.Write, files, s.db.GooseOptions...)
	if err != nil {
		return err
	}
	// Each migration is one transaction. If two replicas start it together, one of them may fail.
	// That one tries again, and finds the migration done.
	pauses := retry.NewBackoff(50*time.Millisecond, 200*time.Millisecond)
	for try := 1; ; try++ {
		start := time.Now()
		_, err := provider.Up(ctx)
		if err == nil || try == migrationTries || time.Since(start) > slowMigration {
			return err
		}
		if !pauses.Wait(ctx) {
			return err
		}
	}
}
