package broker_test

import (
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

func countRows(r *Rig, tableAndCondition string) (n int) {
	r.TB.Helper()
	db, err := sql.Open("sqlite", r.Path("data/credbroker.db")+"?_pragma=busy_timeout(5000)")
	r.Must(err)
	defer db.Close()
	r.Must(db.QueryRow(`SELECT count(*) FROM ` + tableAndCondition).Scan(&n))
	return n
}

func TestStageAndReleaseLoopIsBounded(t *testing.T) {
	withBoot(t, Bootstrap("acme")+"  maxStaged: 5\n", func(t *testing.T, r bootRig) {
		live := r.stage(r.acme, "live")
		var released []string
		for range 300 {
			released = append(released, r.stage(r.acme, "m"))
			_, err := r.acme.Release(t.Context(), client.Boot{Machine: "m"})
			r.Must(err)
			time.Sleep(time.Millisecond)
		}
		if rows := countRows(r.Rig, "boot_data"); rows > 150 {
			t.Errorf("%d rows", rows)
		}
		r.fetch("192.0.2.1", live, "")
		r.fetch("192.0.2.1", released[0], fault.Unauthenticated)
		r.fetch("192.0.2.1", released[200], fault.TicketExpired)
	})
}

func TestDataCountsForAsLongAsItCanBeFetched(t *testing.T) {
	withBoot(t, Bootstrap("acme")+"  maxStaged: 1\n  ttl: 5m\n  retryWindow: 20m\n", func(t *testing.T, r bootRig) {
		r.fetch("192.0.2.1", r.stage(r.acme, "first"), "")
		time.Sleep(19 * time.Minute)
		_, err := r.acme.Stage(t.Context(), client.Boot{Machine: "next"}, []byte(bootData))
		Contains(t, fmt.Sprint(err), "RATE_LIMITED", "limit of 1")
		time.Sleep(2 * time.Minute)
		r.stage(r.acme, "next")
	})
}

func TestStagedBytesAreBounded(t *testing.T) {
	withBoot(t, Bootstrap("acme"), func(t *testing.T, r bootRig) {
		r.stage(r.acme, "large")
		alter(r.Rig, `UPDATE boot_data SET sealed = zeroblob(64 * 1024 * 1024 - 10)`)
		_, err := r.acme.Stage(t.Context(), client.Boot{Machine: "next"}, []byte(bootData))
		Contains(t, fmt.Sprint(err), "RATE_LIMITED", "limit of 64 MiB")
		r.stage(r.Client(Target, Subject("globex")), "other")

		r.acme = r.Client(Target, Subject("acme")) // The two share a token file.
		_, err = r.acme.Release(t.Context(), client.Boot{Machine: "large"})
		r.Must(err)
		r.stage(r.acme, "next")
	})
}

// Data that has expired and cannot be removed from its storage counts for no machine, but has a row.
func TestUnremovedStagingsAreBounded(t *testing.T) {
	withBoot(t, Bootstrap("acme")+"  maxStaged: 5\n", func(t *testing.T, r bootRig) {
		alter(r.Rig, `INSERT INTO boot_data (id, tenant, machine, issuer, subject, storage, place, ticket_hash, created_at, expires_at, retry_ms, due_at)
			WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 150) SELECT i, 'acme', i, '', '', '', '', '', 1, 2, 0, 1 << 60 FROM n`)
		_, err := r.acme.Stage(t.Context(), client.Boot{Machine: "next"}, []byte(bootData))
		Contains(t, fmt.Sprint(err), "RATE_LIMITED", "limit of 150 stagings")
	})
}

func TestLeasesOfATenantAreBounded(t *testing.T) {
	const limit = 50_000
	bubble(t, func(t *testing.T, r *Rig) {
		r.Configure(Credential("acme", "machine-controller", "*") + Credential("globex"))
		r.Start()
		// The first 2,000 expire in ten minutes, and the rest in ten hours.
		alter(r, fmt.Sprintf(`INSERT INTO leases (id, tenant, credential, provider, source, issuer, subject, endpoint, key_id, session_name,
				root_version, role, principal, created_at, minted_before, expires_at)
			WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d)
			SELECT printf('%%012x%%016x', %[2]d, i), 'acme', '', '', '', '', '', '', '', '', '', '', '', %[2]d, %[2]d,
				%[2]d + CASE WHEN i <= 2000 THEN 600000 ELSE 36000000 END FROM n`, limit-2, time.Now().UnixMilli()))
		caller := func(name string) *Caller {
			return r.As(strings.Replace(Subject("acme"), "machine-controller", name, 1))
		}
		cached := caller("first").KeyID("acme")
		caller("second").Get("acme")
		Contains(t, caller("third").Refused("acme", fault.RateLimited).Message(), "limit of 50000 live leases")
		wantCalls(t, r, 2)
		r.As(Subject("globex")).Get("globex")
		if caller("first").KeyID("acme") != cached {
			t.Error("the cached session is gone")
		}

		time.Sleep(11 * time.Minute) // By the cloud's clock they may still work.
		caller("third").Refused("acme", fault.RateLimited)
		time.Sleep(6 * time.Minute)
		caller("third").Get("acme")
		all, oldest := countRows(r, "leases WHERE tenant = 'acme'"), countRows(r, "leases WHERE substr(id, 13) <= printf('%016x', 500)")
		if all != limit-500+1 || oldest != 0 {
			t.Errorf("%d leases are left, %d of them among the oldest", all, oldest)
		}
	})
}
