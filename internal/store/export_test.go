package store

import "database/sql"

// The tests are in package store_test, since they import the drivers' packages, which import this one.

const (
	Schema      = schema
	MintColumns = mintColumns
)

var IDPrefix = idPrefix

func (s *Store) Reader() *sql.DB { return s.db.Read }
func (s *Store) Writer() *sql.DB { return s.db.Write }
