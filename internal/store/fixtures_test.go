package store_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/credbroker/credbroker/internal/bootstrap"
	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/store"
)

// contents is all that a database holds.
type contents struct {
	Installation string
	Generation   int64
	Leases       []store.Lease
	Suspensions  []store.Suspension
	DueRoles     []string
	Staged       []store.Staged
	BootData     string
}

var fixtureTicket = bootstrap.Ticket{Value: secret.New("the ticket of the fixtures")}

func contentsOf(t *testing.T, s *store.Store) (c contents) {
	t.Helper()
	var errs [7]error
	c.Installation = s.Installation()
	c.Generation, errs[0] = s.Generation(t.Context())
	c.Leases, errs[1] = s.Leases(t.Context(), store.Filter{}, "", 1000)
	c.Suspensions, errs[2] = s.Suspensions(t.Context())
	c.DueRoles, errs[3] = s.DueRoles(t.Context())
	c.Staged, errs[4] = s.StagedFor(t.Context(), "acme", "worker-1")
	slices.SortFunc(c.Staged, func(a, b store.Staged) int { return strings.Compare(a.ID, b.ID) })
	var sealed, data []byte
	if _, sealed, errs[5] = s.ByTicket(t.Context(), fixtureTicket.Hash()); sealed != nil {
		data, errs[6] = fixtureTicket.Open("here", sealed)
	}
	c.BootData = string(data)
	for _, err := range errs {
		must(t, err)
	}
	return c
}

// Each fixture was written by the release of its schema, and is never written
// again. The file beside it says what it holds. Add one for each new schema.
func testFixtures(t *testing.T, pattern string, create func(testing.TB, string) database) {
	fixtures, err := filepath.Glob(filepath.Join("testdata", pattern))
	if err != nil || len(fixtures) != store.Schema {
		t.Fatalf("schema %d has the fixtures %q (%v)", store.Schema, fixtures, err)
	}
	for _, fixture := range fixtures {
		text, err := os.ReadFile(fixture + ".json")
		must(t, err)
		var want contents
		must(t, json.Unmarshal(text, &want))
		s := create(t, fixture).open(t)
		if diff := cmp.Diff(want, contentsOf(t, s)); diff != "" {
			t.Errorf("%s: %s", fixture, diff)
		}
		must(t, s.Add(t.Context(), lease(0, 0), want.Generation))
	}
}
