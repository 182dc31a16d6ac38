// Package sqlite opens a store in an SQLite file, which serves a broker with one replica.
package sqlite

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

	"github.com/credbroker/credbroker/internal/store"
)

const (
	fileName     = "credbroker.db"
	busyTimeout  = 5 * time.Second
	smallestPage = 512
	// maxChecked is the size of the largest file that is checked for damage at start-up.
	maxChecked = 256 << 20
)

var errDamaged = errors.New("its pages are inconsistent")

// Open opens the database in a directory, and creates both if they are missing.
func Open(ctx context.Context, dir string) (*store.Store, error) {
	path, err := filepath.Abs(filepath.Join(dir, fileName))
	if err != nil {
		return nil, err
	}
	s, err := openFile(ctx, path)
	if err != nil {
		return nil, explain(path, err)
	}
	return s, nil
}

// explain adds the cause and the fix to an error from opening the file.
func explain(path string, err error) error {
	code := 0
	if failure, ok := errors.AsType[*sqlite.Error](err); ok {
		code = failure.Code() & 0xff // The higher bits only add detail.
	}
	switch {
	case code == sqlite3.SQLITE_BUSY, code == sqlite3.SQLITE_LOCKED:
		return fmt.Errorf("%s is locked by another program; stop that, or choose another --data-dir (%w)", path, err)
	case code == sqlite3.SQLITE_CORRUPT, code == sqlite3.SQLITE_NOTADB, errors.Is(err, errDamaged):
		return fmt.Errorf("%s is corrupt, and was left as it is; "+
			"restore a backup, or move it away to start with no leases and no suspensions (%w)", path, err)
	case errors.Is(err, os.ErrPermission), code == sqlite3.SQLITE_READONLY, code == sqlite3.SQLITE_CANTOPEN:
		return fmt.Errorf("%s cannot be written; give a --data-dir that can (%w)", path, err)
	}
	return fmt.Errorf("the database %s: %w", path, err)
}

func openFile(ctx context.Context, path string) (*store.Store, error) {
	info, err := os.Stat(path)
	if err != nil {
		if err := create(path); err != nil {
			return nil, err
		}
	}
	exists := info != nil
	if exists && 0 < info.Size() && info.Size() < smallestPage { // SQLite would take some such files for new ones.
		return nil, errDamaged
	}
	read := pool(path, 4, "_pragma=query_only(1)")
	if exists && info.Size() <= maxChecked {
		if err := checkPages(ctx, read); err != nil {
			_ = read.Close()
			return nil, err
		}
	}
	return store.Open(ctx, store.Database{
		Read:              read,
		Write:             pool(path, 1, "_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_txlock=immediate"),
		Goose:             goose.DialectSQLite3,
		CountControlTable: `SELECT count(*) FROM sqlite_master WHERE type = 'table' AND name = 'control'`,
		LeaseWriters:      1,
		RolledBack:        rolledBack,
	})
}

// create makes an empty file that only its owner can read. SQLite would make it readable by all.
func create(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return fmt.Errorf("%w; give a --data-dir that can be written", err)
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600) //nolint:gosec // The operator's path.
	if errors.Is(err, os.ErrExist) {
		return nil // Another process was faster.
	}
	if err != nil {
		return err
	}
	return file.Close()
}

func pool(path string, connections int, options string) *sql.DB {
	query := fmt.Sprintf("_pragma=busy_timeout(%d)&%s", busyTimeout.Milliseconds(), options)
	name := url.URL{Scheme: "file", Path: path, RawQuery: query}
	db, _ := sql.Open("sqlite", name.String()) // It fails only for an unknown driver.
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	return db
}

// checkPages reads the whole file, and returns errDamaged if SQLite finds a fault in it.
func checkPages(ctx context.Context, db *sql.DB) error {
	var result string
	if err := db.QueryRowContext(ctx, `PRAGMA quick_check(1)`).Scan(&result); err != nil {
		return err
	}
	if result != "ok" {
		return errDamaged
	}
	return nil
}

// rolledBack does not count a failed sync, since such a commit may still be found at the next start.
func rolledBack(err error) bool {
	failure, ok := errors.AsType[*sqlite.Error](err)
	return ok && (failure.Code() == sqlite3.SQLITE_FULL || failure.Code() == sqlite3.SQLITE_IOERR_WRITE)
}
