//go:build e2e

package store_test

import (
	"os"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/store"
	"github.com/credbroker/credbroker/internal/store/postgres"
	"github.com/credbroker/credbroker/internal/testing/pgtest"
)

func init() {
	backends = append(backends, backend{"PostgreSQL", "*.sql", func(tb testing.TB) func(testing.TB, string) database {
		server := pgtest.Start(tb)
		return func(tb testing.TB, fixture string) database {
			url := server.NewDatabase()
			if fixture != "" {
				dump, err := os.ReadFile(fixture)
				must(tb, err)
				conn, err := pgx.Connect(tb.Context(), url)
				must(tb, err)
				defer conn.Close(tb.Context())
				_, err = conn.Exec(tb.Context(), string(dump))
				must(tb, err)
			}
			return func() (*store.Store, error) { return postgres.Open(tb.Context(), secret.New(url)) }
		}
	}})
}
