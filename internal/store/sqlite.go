package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/pressly/goose/v3"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

const (
	fileName     = "credbroker.db"
	busyTimeout  = 5 * time.Second
	smallestPage = 512
	// maxChecked is the largest file that is read through at start-up.
	maxChecked = 256 << 20
)

var errDamaged = errors.New("its pages are inconsistent")

// OpenSQLite opens the database in a directory, and makes both if they are missing.
func OpenSQLite(ctx context.Context, dir string) (*Store, error) {
	path, err := filepath.Abs(filepath.Join(dir, fileName))
	if err != nil {
		return nil, err
	}
	s, err := openSQLite(ctx, path)
	if err == nil {
		return s, nil
	}
	code := 0
	if failure, ok := errors.AsType[*sqlite.Error](err); ok {
		code = failure.Code() & 0xff
	}
	switch {
	case code == sqlite3.SQLITE_BUSY, code == sqlite3.SQLITE_LOCKED:
		return nil, fmt.Errorf("%s is locked by another program; stop that, or choose another --data-dir (%w)", path, err)
	case code == sqlite3.SQLITE_CORRUPT, code == sqlite3.SQLITE_NOTADB, errors.Is(err, errDamaged):
		return nil, fmt.Errorf("%s is corrupt, and was left as it is; restore a backup, or move it away to start with no leases and no suspensions (%w)", path, err)
	case errors.Is(err, os.ErrPermission), code == sqlite3.SQLITE_READONLY, code == sqlite3.SQLITE_CANTOPEN:
		return nil, fmt.Errorf("%s cannot be written; give a --data-dir that can (%w)", path, err)
	}
	return nil, fmt.Errorf("the database %s: %w", path, err)
}

// sqliteRolledBack does not trust a failed sync, after which the commit may be found at the next start.
func sqliteRolledBack(err error) bool {
	failure, ok := errors.AsType[*sqlite.Error](err)
	return ok && (failure.Code() == sqlite3.SQLITE_FULL || failure.Code() == sqlite3.SQLITE_IOERR_WRITE)
}

func openSQLite(ctx context.Context, path string) (*Store, error) {
	info, err := os.Stat(path)
	if err != nil { // SQLite would make the file readable by all.
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return nil, fmt.Errorf("%w; give a --data-dir that can be written", err)
		}
		file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600) //nolint:gosec // The operator's path.
		if err == nil {
			err = file.Close()
		}
		if err != nil && !errors.Is(err, os.ErrExist) {
			return nil, err
		}
	}
	if info != nil && 0 < info.Size() && info.Size() < smallestPage { // SQLite takes some such files for new ones.
		return nil, errDamaged
	}
	open := func(connections int, options string) *sql.DB {
		name := url.URL{Scheme: "file", Path: path, RawQuery: fmt.Sprintf("_pragma=busy_timeout(%d)&%s", busyTimeout.Milliseconds(), options)}
		db, _ := sql.Open("sqlite", name.String()) // It fails only for an unknown driver.
		db.SetMaxOpenConns(connections)
		db.SetMaxIdleConns(connections)
		return db
	}
	s := &Store{
		read:  open(4, "_pragma=query_only(1)"),
		write: open(1, "_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_txlock=immediate"),
		dialect: dialect{
			goose: goose.DialectSQLite3, leaseWriters: 1, hasControl: `SELECT count(*) FROM sqlite_master WHERE type = 'table' AND name = 'control'`,
			rolledBack: sqliteRolledBack,
		},
	}
	verdict := "ok"
	if err = nil; info != nil && info.Size() <= maxChecked {
		err = s.read.QueryRowContext(ctx, `PRAGMA quick_check(1)`).Scan(&verdict)
	}
	if verdict != "ok" {
		err = errDamaged
	} else if err == nil {
		err = s.prepare(ctx)
	}
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}
