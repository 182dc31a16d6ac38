// Package postgres opens a store in PostgreSQL, which any number of replicas can share.
package postgres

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
	"github.com/credbroker/credbroker/internal/store"
)

// ErrBadURL does not quote the URL, which may hold a password.
var ErrBadURL = errors.New("the database URL cannot be used; write postgres://USER@HOST:PORT/DATABASE, " +
	"percent-encode a password, and check the files that its options name")

// Open connects to the database at url.
func Open(ctx context.Context, url secret.Value) (*store.Store, error) {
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
	s, err := store.Open(ctx, store.Database{
		Read:              f.pool(4),
		Write:             f.pool(7),
		OnClose:           f.stop,
		Goose:             goose.DialectPostgres,
		GooseOptions:      []goose.ProviderOption{goose.WithSessionLocker(locker)},
		CountControlTable: `SELECT count(to_regclass('control'))`,
		LeaseWriters:      4,
		RolledBack:        rolledBack,
		// A replica that freezes during a revoke must not hold up the other replicas' mints for long.
		Begin:     `SET LOCAL idle_in_transaction_session_timeout = '10s'`,
		ShareLock: ` FOR SHARE`,
		NameLock:  `SELECT pg_advisory_xact_lock(1, hashtext($1))`,
	})
	if err != nil {
		return nil, fmt.Errorf("the PostgreSQL database: %w", err)
	}
	return s, nil
}

// rolledBack does not count a fatal error, since that can come after the commit is on disk.
func rolledBack(err error) bool {
	answer, ok := errors.AsType[*pgconn.PgError](err)
	return ok && answer.SeverityUnlocalized == "ERROR"
}
