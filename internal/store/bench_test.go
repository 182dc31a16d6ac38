package store_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/credbroker/credbroker/internal/store"
)

// BenchmarkMillionLeases reads pages from a week's leases of 3,000 tenants, one of which has a tenth of them.
func BenchmarkMillionLeases(b *testing.B) {
	const leases, step = 1_000_000, 7 * 24 * 3600 * 1000 / 1_000_000
	for _, backend := range backends {
		b.Run(backend.name, func(b *testing.B) {
			s := backend.start(b)(b, "").open(b)
			hex := map[string]string{"SQLite": `printf('%012x', at)`, "PostgreSQL": `lpad(to_hex(at), 12, '0')`}[backend.name]
			_, err := s.Writer().ExecContext(b.Context(), fmt.Sprintf(`INSERT INTO leases (`+store.MintColumns+`)
				WITH RECURSIVE n (i) AS (SELECT CAST(1 AS BIGINT) UNION ALL SELECT i + 1 FROM n WHERE i < %d),
				m AS (SELECT i, %d + i * %d AS at, CASE i %% 10 WHEN 0 THEN 0 ELSE i %% 3333 END AS t FROM n)
				SELECT %s || '0123456789abcdef', 'tenant-' || t, 'credential-' || t, 'aws', 'secret:cluster-' || t || '/cloud', 'platform',
					'system:serviceaccount:cluster-' || t || ':machine-controller', 'https://ec2.eu-central-1.amazonaws.com', 'ASIA' || i,
					'tenant@cluster.machine-controller-0123456789abcdef', '0123456789ab', 'arn:aws:iam::111122223333:role/machines',
					'AROA0123456789ABCDEFG:tenant@cluster.machine-controller-0123456789abcdef', at, at + 3600000, at FROM m`,
				leases, time.Now().UnixMilli()-leases*step, step, hex))
			must(b, err)
			_, err = s.Writer().ExecContext(b.Context(), map[string]string{"SQLite": `SELECT 1`, "PostgreSQL": `ANALYZE`}[backend.name]) // As autovacuum would.
			must(b, err)

			for _, c := range []struct {
				name string
				store.Filter
				after string
			}{
				{"all", store.Filter{}, ""},
				{"tenant", store.Filter{Selector: store.Selector{Tenant: "tenant-7"}}, ""},
				{"large tenant, deep page", store.Filter{Selector: store.Selector{Tenant: "tenant-0"}}, store.IDPrefix(time.Now().Add(-6 * 24 * time.Hour))},
				{"large tenant, live", store.Filter{Selector: store.Selector{Tenant: "tenant-0"}, Live: true}, ""},
				{"Credential", store.Filter{Selector: store.Selector{Credential: "credential-7"}}, ""},
				{"subject and tenant", store.Filter{Selector: store.Selector{Subject: "system:serviceaccount:cluster-7:machine-controller", Tenant: "tenant-7"}}, ""},
				{"operator of two tenants", store.Filter{Tenants: []string{"tenant-0", "tenant-7"}}, ""},
				{"access key id", store.Filter{KeyID: "ASIA12345"}, ""},
			} {
				b.Run(c.name, func(b *testing.B) {
					for b.Loop() {
						if page, err := s.Leases(b.Context(), c.Filter, c.after, 1000); err != nil || len(page) == 0 {
							b.Fatal(len(page), err)
						}
					}
				})
			}
		})
	}
}
