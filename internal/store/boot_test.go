package store_test

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/credbroker/credbroker/internal/store"
)

func staged(tenant string, n int) *store.Staged {
	id := fmt.Sprint(tenant, n)
	return &store.Staged{ID: id, Tenant: tenant, Machine: "m", TicketHash: id, Created: time.Now(), Expires: time.Now().Add(time.Hour), RetryMillis: 1}
}

func testBootData(t *testing.T, db database) {
	replicas := []*store.Store{db.open(t), db.open(t)}
	var stored, first atomic.Int32
	var racers sync.WaitGroup
	for n := range 20 {
		racers.Go(func() {
			if err := replicas[n%2].Stage(t.Context(), staged("acme", n), []byte{0, 0xff}, 5); err == nil {
				stored.Add(1)
			} else if !errors.Is(err, store.ErrFull) {
				t.Error(err)
			}
		})
	}
	s := replicas[0]
	must(t, s.Stage(t.Context(), staged("globex", 0), []byte("12"), 1))
	for n := range 20 {
		racers.Go(func() {
			r := staged("globex", 0)
			if err := replicas[n%2].Use(t.Context(), r, fmt.Sprint(n)); err != nil {
				t.Error(err)
			} else if r.UsedFrom == fmt.Sprint(n) {
				first.Add(1)
			}
		})
	}
	racers.Wait()
	own, err := s.StagedFor(t.Context(), "acme", "m")
	if err != nil || stored.Load() != 5 || len(own) != 5 || first.Load() != 1 {
		t.Fatalf("%d stored, %d found, %d first uses: %v", stored.Load(), len(own), first.Load(), err)
	}
	testEndOfBootData(t, s, own[0])
}

// testEndOfBootData follows globex's used record, and an unused one, until they are gone.
func testEndOfBootData(t *testing.T, s *store.Store, unused store.Staged) {
	time.Sleep(5 * time.Millisecond)
	for _, want := range []int{1, 0} { // The used one is due, and then claimed.
		if due, err := s.ClaimDue(t.Context(), time.Hour); err != nil || len(due) != want {
			t.Errorf("%d are due, want %d: %v", len(due), want, err)
		}
	}
	if _, sealed, err := s.ByTicket(t.Context(), "globex0"); err != nil || string(sealed) != "12" {
		t.Errorf("got %q, %v", sealed, err)
	}
	must(t, s.Remove(t.Context(), "globex0", time.Now().Add(time.Hour)))
	if r, sealed, err := s.ByTicket(t.Context(), "globex0"); err != nil || sealed != nil || r.Removed.IsZero() {
		t.Errorf("after Remove: %+v, %q, %v", r, sealed, err)
	}
	must(t, s.Remove(t.Context(), unused.ID, time.Now().Add(time.Hour)))
	if must(t, s.Use(t.Context(), &unused, "late")); !unused.Used.IsZero() || unused.UsedFrom != "" {
		t.Errorf("a removed ticket was used: %+v", unused)
	}
	must(t, s.Stage(t.Context(), staged("globex", 1), nil, 1))
	must(t, s.Forget(t.Context(), "globex0"))
	if r, _, err := s.ByTicket(t.Context(), "globex0"); err != nil || r != nil {
		t.Errorf("after Forget: %+v, %v", r, err)
	}
}
