// Package store keeps leases, revocations, suspensions and boot data in an SQL database. It holds no secret:
// boot data is encrypted under a key that the store never sees.
//
// The packages sqlite and postgres open a Store. This one imports no driver, so a program that only uses
// its types stays small.
package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"
)

// A Store is safe for concurrent use, and several replicas can each have one on the same database.
//
// Other modules can reach its methods through package broker, so a method can never change once it is released.
// Write a further query as a function that takes the Store.
type Store struct {
	db           Database
	installation string
	adds         addQueue
}

// Installation returns a random name that all replicas of one database share.
func (s *Store) Installation() string { return s.installation }

// Close closes the connections.
func (s *Store) Close() error {
	if s.db.OnClose != nil {
		s.db.OnClose()
	}
	return errors.Join(s.db.Read.Close(), s.db.Write.Close())
}

// inTransaction runs do in a transaction, and commits if do returns nil.
func (s *Store) inTransaction(ctx context.Context, do func(*sql.Tx) error) error {
	tx, err := s.db.Write.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // After a commit there is nothing to undo.
	if s.db.Begin != "" {
		if _, err := tx.ExecContext(ctx, s.db.Begin); err != nil {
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

// collect runs a query, and returns its rows. The function fields says where each column of a row goes.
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

// millis scans a column of milliseconds since 1970 into a time. It leaves the time zero for 0.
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

// A where builds a WHERE clause. Values never go into its text, only into its parameters.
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
	w.conditions = append(w.conditions, column+" IN "+w.list(values))
}

// list returns the placeholders of new parameters, in brackets.
func (w *where) list(values []string) string {
	list := []string{"NULL"} // It matches nothing, and keeps an empty list valid.
	for _, value := range values {
		list = append(list, w.arg(value))
	}
	return "(" + strings.Join(list, ", ") + ")"
}

func (w *where) String() string {
	return " WHERE " + strings.Join(append([]string{"TRUE"}, w.conditions...), " AND ")
}
