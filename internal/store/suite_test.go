package store_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/credbroker/credbroker/internal/store"
)

// A database opens one more Store on the same data at each call.
type database func() (*store.Store, error)

// A backend makes databases, empty or from one of its fixtures in testdata.
type backend struct {
	name, fixtures string
	start          func(testing.TB) func(tb testing.TB, fixture string) database
}

// 'make e2e' adds PostgreSQL.
var backends = []backend{sqliteBackend}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func (db database) open(tb testing.TB) *store.Store {
	tb.Helper()
	s, err := db()
	must(tb, err)
	tb.Cleanup(func() { _ = s.Close() })
	return s
}

func TestStore(t *testing.T) {
	for _, b := range backends {
		t.Run(b.name, func(t *testing.T) {
			create := b.start(t)
			for name, test := range map[string]func(*testing.T, database){
				"filters and pages": testFilters, "prune": testPrune, "revoke": testRevoke, "suspend": testSuspend, "claims": testClaims,
				"revoke among adds": testRevokeAmongAdds, "start together": testStartTogether, "newer releases": testNewerReleases, "boot data": testBootData,
				"attempts at a launch": testAttempts, "a launch comes back": testLaunchComesBack, "instances": testInstances,
			} {
				t.Run(name, func(t *testing.T) { test(t, create(t, "")) })
			}
			t.Run("fixtures", func(t *testing.T) { testFixtures(t, b.fixtures, create) })
		})
	}
}

// lease returns the nth of a series, created age ago, that lasts an hour.
func lease(n int, age time.Duration) *store.Lease {
	created := time.Now().Add(-age).Truncate(time.Millisecond).UTC()
	return &store.Lease{
		ID: store.NewLeaseID(created), Tenant: fmt.Sprint("t", n%2), Credential: fmt.Sprint("c", n%4), Provider: "aws", Source: fmt.Sprint("env:S", n%3),
		Issuer: "i", Subject: fmt.Sprint("ü'; --", n%5), Endpoint: "https://e.example", KeyID: fmt.Sprint("KEY", n), SessionName: "name", RootVersion: "root",
		Role: fmt.Sprint("role", n%2), Principal: fmt.Sprint("principal", n%6), Created: created, Expires: created.Add(time.Hour), MintedBefore: created.Add(time.Second),
	}
}

// fill adds leases that are 0, 11, 22, ... minutes old, so the first six are live.
func fill(t *testing.T, s *store.Store, n int) (all []store.Lease) {
	t.Helper()
	for i := range n {
		all = append(all, *lease(i, time.Duration(i)*11*time.Minute))
		must(t, s.Add(t.Context(), &all[i], 0))
	}
	return all
}

func keys(leases []store.Lease) string {
	var out []string
	for _, l := range leases {
		out = append(out, strings.TrimPrefix(l.KeyID, "KEY"))
	}
	return strings.Join(out, " ")
}

func testFilters(t *testing.T, db database) {
	s := db.open(t)
	all := fill(t, s, 12)
	got, err := db.open(t).Leases(t.Context(), store.Filter{}, "", 100)
	if diff := cmp.Diff(all, got); err != nil || diff != "" {
		t.Fatal(err, diff)
	}
	for _, c := range []struct {
		store.Filter
		want string
	}{
		{store.Filter{Selector: store.Selector{Tenant: "t1"}}, "1 3 5 7 9 11"},
		{store.Filter{Selector: store.Selector{Credential: "c2", Source: "env:S0"}}, "6"},
		{store.Filter{Selector: store.Selector{Subject: all[1].Subject, Issuer: "i"}}, "1 6 11"},
		{store.Filter{Selector: store.Selector{Subject: all[1].Subject}, Tenants: []string{"t0", "t9"}}, "6"},
		{store.Filter{Tenants: []string{"t0"}, Live: true}, "0 2 4"},
		{store.Filter{Tenants: []string{}}, ""},
		{store.Filter{Since: all[9].Expires, Until: all[2].Created}, "2 3 4 5 6 7 8"},
		{store.Filter{Since: all[9].Expires.Add(-time.Millisecond), Until: all[2].Created.Add(-time.Millisecond)}, "3 4 5 6 7 8 9"},
		{store.Filter{Tenants: []string{"t0"}, Until: all[7].Created}, "8 10"},
		{store.Filter{Since: all[9].Expires, Until: all[4].Created, Live: true}, "4 5"},
		{store.Filter{Since: all[2].Expires, Live: true}, "0 1"},
		{store.Filter{Since: time.Unix(0, 0), Until: all[10].Created}, "10 11"},
		{store.Filter{KeyID: "KEY7"}, "7"},
		{store.Filter{ID: all[8].ID}, "8"},
	} {
		var got []store.Lease
		for after := ""; ; after = got[len(got)-1].ID {
			page, err := s.Leases(t.Context(), c.Filter, after, 2)
			must(t, err)
			if got = append(got, page...); len(page) != 2 {
				break
			}
		}
		if keys(got) != c.want {
			t.Errorf("%+v: got %q", c, keys(got))
		}
	}
}

func testPrune(t *testing.T, db database) {
	s := db.open(t)
	fill(t, s, 9)
	must(t, s.Prune(t.Context(), time.Now().Add(-10*time.Minute)))
	if left, err := s.Leases(t.Context(), store.Filter{}, "", 100); err != nil || keys(left) != "0 1 2 3 4 5 6" {
		t.Error(keys(left), err)
	}
}

func always(string) bool { return true }

func testRevoke(t *testing.T, db database) {
	s, other := db.open(t), db.open(t)
	all := fill(t, s, 12)
	got, err := s.Revoke(t.Context(), store.Revocation{Filter: store.Filter{Selector: store.Selector{Source: "env:S1"}}, CanDeny: func(role string) bool { return role == "role0" }})
	must(t, err)
	seen, err := other.Revoked(t.Context(), "role0", time.Now())
	must(t, err)
	if keys(got) != "1 4" || keys(seen) != "4" || !seen[0].DenyBefore.Equal(all[1].MintedBefore) || seen[0].RevokedIn != 1 || seen[0].Revoked.IsZero() {
		t.Errorf("revoked %s, and the other replica sees %+v", keys(got), seen)
	}
	if due, err := other.DueRoles(t.Context()); err != nil || !slices.Equal(due, []string{"role0"}) {
		t.Error(due, err)
	}
	if err := other.Add(t.Context(), lease(20, 0), 0); !errors.Is(err, store.ErrOutOfDate) {
		t.Errorf("a lease from before the revoke: %v", err)
	}

	// The same caller has a session from another root, minted before the latest of those revoked.
	moved := lease(3, 5*time.Minute)
	moved.Source, moved.KeyID = "env:NEW", "KEYmoved"
	must(t, other.Add(t.Context(), moved, 1))
	if got, err := s.Revoke(t.Context(), store.Revocation{Filter: store.Filter{Selector: store.Selector{Source: "env:S0"}}, CanDeny: always}); err != nil || keys(got) != "0 moved 3" {
		t.Error(keys(got), err)
	}
}

func testSuspend(t *testing.T, db database) {
	s := db.open(t)
	platform := store.Suspension{Selector: store.Selector{Credential: "c"}, Operator: "o", Reason: "r", Created: time.UnixMilli(1).UTC()}
	tenant := store.Suspension{Selector: platform.Selector, OnlyFor: "t", Operator: "admin", Created: time.UnixMilli(2).UTC()}
	for range 2 {
		_, err := s.Revoke(t.Context(), store.Revocation{Filter: store.Filter{Selector: platform.Selector}, Suspensions: []store.Suspension{platform, tenant}})
		must(t, err)
	}
	want := func(got []store.Suspension, err error, want ...store.Suspension) {
		t.Helper()
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Error(err, diff)
		}
	}
	got, err := db.open(t).Suspensions(t.Context())
	want(got, err, platform, tenant)
	got, err = s.Resume(t.Context(), store.Selector{Credential: "c", Tenant: "t"}, nil)
	want(got, err)
	got, err = s.Resume(t.Context(), platform.Selector, []string{"t"})
	want(got, err, tenant)
	got, err = s.Resume(t.Context(), platform.Selector, nil)
	want(got, err, platform)
	if generation, err := s.Generation(t.Context()); err != nil || generation != 5 {
		t.Error(generation, err)
	}
}

func testClaims(t *testing.T, db database) {
	s, ctx := db.open(t), t.Context()
	l := fill(t, s, 1)[0]
	revoke := func() {
		_, err := s.Revoke(ctx, store.Revocation{CanDeny: always})
		must(t, err)
	}
	claim := func(d time.Duration, want bool) *store.Claim {
		t.Helper()
		c, err := s.ClaimRole(ctx, l.Role, d)
		if err != nil || (c != nil) != want {
			t.Fatalf("got %v, %v", c, err)
		}
		return c
	}
	later := time.Now().Add(time.Hour)
	revoke()
	first := claim(time.Hour, true)
	claim(time.Hour, false)
	revoke()
	must(t, s.Finish(ctx, first, store.Attempt{Next: later})) // It has not seen the second revoke.
	lapsed := claim(-time.Second, true)
	must(t, s.Finish(ctx, claim(time.Hour, true), store.Attempt{Denied: []string{l.ID}, Failure: "partly", Next: later}))
	claim(time.Hour, false)
	revoked, _ := s.Revoked(ctx, "", time.Now())
	if tried, failure, err := s.LastAttempt(ctx, l.Role); err != nil || tried != 2 || failure != "partly" || revoked[0].Denied.IsZero() {
		t.Error(tried, failure, err, revoked)
	}
	must(t, s.Finish(ctx, lapsed, store.Attempt{})) // A late write makes the work due again.
	must(t, s.Finish(ctx, claim(time.Hour, true), store.Attempt{}))
	claim(time.Hour, false)
}

// No lease of an old generation may escape a revoke that runs at the same time.
func testRevokeAmongAdds(t *testing.T, db database) {
	adding, revoking := db.open(t), db.open(t)
	for generation := range int64(10) {
		var adders sync.WaitGroup
		var added atomic.Int32
		busy := make(chan struct{}, 1)
		for range 4 {
			adders.Go(func() {
				for range 50 {
					if err := adding.Add(t.Context(), lease(0, 0), generation); err != nil {
						break
					}
					if added.Add(1) == 4 {
						busy <- struct{}{}
					}
				}
			})
		}
		<-busy
		_, err := revoking.Revoke(t.Context(), store.Revocation{CanDeny: always})
		adders.Wait()
		must(t, err)
		all, err := adding.Leases(t.Context(), store.Filter{}, "", 10_000)
		if err != nil || slices.ContainsFunc(all, func(l store.Lease) bool { return l.Revoked.IsZero() }) {
			t.Fatalf("round %d: a lease has escaped (%v)", generation, err)
		}
	}
}

func testStartTogether(t *testing.T, db database) {
	var all sync.WaitGroup
	names := make([]string, 6)
	for i := range names {
		all.Go(func() {
			s, err := db()
			if err != nil {
				t.Error(err)
				return
			}
			names[i] = s.Installation()
			_ = s.Close()
		})
	}
	if all.Wait(); len(slices.Compact(names)) != 1 || names[0] == "" {
		t.Errorf("the installation is %q", names)
	}
}

func testNewerReleases(t *testing.T, db database) {
	s := db.open(t)
	exec := func(statement string) {
		_, err := s.Writer().ExecContext(context.WithoutCancel(t.Context()), statement)
		must(t, err)
	}
	exec(`ALTER TABLE leases ADD COLUMN novelty TEXT NOT NULL DEFAULT ''`)
	exec(fmt.Sprintf(`INSERT INTO goose_db_version (version_id, is_applied) VALUES (%d, TRUE)`, store.Schema+1))
	rolledBack := db.open(t)
	fill(t, rolledBack, 1)
	if got, err := rolledBack.Revoke(t.Context(), store.Revocation{CanDeny: always}); err != nil || len(got) != 1 {
		t.Errorf("after an additive migration: %v, %v", got, err)
	}

	exec(fmt.Sprintf(`UPDATE control SET needs_schema = %d, installation = ''`, store.Schema+1))
	if _, err := db(); !strings.Contains(fmt.Sprint(err), "needs a release of credbroker with schema") {
		t.Errorf("got %v", err)
	}
	var installation string
	if must(t, s.Reader().QueryRowContext(t.Context(), `SELECT installation FROM control`).Scan(&installation)); installation != "" {
		t.Error("the database that was refused has been written to")
	}
}
