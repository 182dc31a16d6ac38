package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"

	"github.com/credbroker/credbroker/internal/secret"
)

// ErrBadURL does not quote the URL, which may hold a password.
var ErrBadURL = errors.New("the database URL cannot be used; write postgres://USER@HOST:PORT/DATABASE, " +
	"percent-encode a password, and check the files that its options name")

// OpenPostgres connects to a database that any number of replicas may share.
func OpenPostgres(ctx context.Context, url secret.Value) (*Store, error) {
	config, err := pgx.ParseConfig(url.Reveal())
	if err != nil {
		return nil, ErrBadURL
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, 5*time.Second)
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], "credbroker")
	locker, err := lock.NewPostgresSessionLocker(lock.WithLockTimeout(1, 300))
	if err != nil {
		return nil, err
	}
	f := newFailover(ctx, config)
	s := &Store{read: f.pool(4), write: f.pool(7), failover: f, dialect: dialect{
		goose: goose.DialectPostgres, gooseOptions: []goose.ProviderOption{goose.WithSessionLocker(locker)},
		hasControl:   `SELECT count(to_regclass('control'))`,
		leaseWriters: 4,
		shareLock:    ` FOR SHARE`,
		nameLock:     `SELECT pg_advisory_xact_lock(1, hashtext($1))`,
		// A replica that freezes in mid-revoke must not hold up the others' mints for long.
		begin:      `SET LOCAL idle_in_transaction_session_timeout = '10s'`,
		rolledBack: postgresRolledBack,
	}}
	if err := s.prepare(ctx); err != nil {
		_ = s.Close()
		return nil, fmt.Errorf("the PostgreSQL database: %w", err)
	}
	return s, nil
}

// postgresRolledBack does not trust a fatal error, which can come after the commit is on disk.
func postgresRolledBack(err error) bool {
	answer, ok := errors.AsType[*pgconn.PgError](err)
	return ok && answer.SeverityUnlocalized == "ERROR"
}
