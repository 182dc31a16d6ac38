package store_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/credbroker/credbroker/internal/store"
)

func launchOf(tenant string, n int, hash string) *store.Staged {
	r := staged(tenant, n)
	r.Launch = store.Launch{Hash: hash, Stub: "stub of " + r.ID, Address: "address-" + hash}
	return r
}

func launchesOf(t *testing.T, s *store.Store, hash string) []store.Staged {
	t.Helper()
	known, err := store.Launches(t.Context(), s, hash)
	must(t, err)
	return known
}

// attempt joins the newest record with r's hash, or else adds r.
func attempt(t *testing.T, s *store.Store, r store.Staged) error {
	for {
		known, err := store.Launches(t.Context(), s, r.Launch.Hash)
		if err != nil {
			return err
		}
		if len(known) > 0 {
			r = known[0]
		}
		if err := store.StageLaunch(t.Context(), s, &r, []byte("sealed"), 1, known); !errors.Is(err, store.ErrRaced) {
			return err
		}
	}
}

func testAttempts(t *testing.T, db database) {
	replicas := []*store.Store{db.open(t), db.open(t)}
	var racers sync.WaitGroup
	for n := range 10 {
		racers.Go(func() {
			if err := attempt(t, replicas[n%2], *launchOf("acme", n, "h")); err != nil {
				t.Error(err)
			}
		})
	}
	racers.Wait()
	s := replicas[0]
	known := launchesOf(t, s, "h")
	if len(known) != 1 || known[0].Launch.Attempts != 10 {
		t.Fatalf("got %+v", known)
	}

	r := &known[0]
	for i, c := range []struct {
		outcome, want      store.Outcome
		instance, wantName string
	}{
		{store.NoInstance, store.NoInstance, "", ""},
		{store.PerhapsInstance, store.PerhapsInstance, "", ""},
		{store.OneInstance, store.OneInstance, "i", "i"},
		{store.NoInstance, store.OneInstance, "", "i"},
	} {
		must(t, store.SettleLaunch(t.Context(), s, r, c.outcome, c.instance))
		if l := r.Launch; l.Attempts != 9-i || l.Outcome != c.want || l.Instance != c.wantName || l.IsRefused() {
			t.Errorf("after %+v: %+v", c, l)
		}
	}
	must(t, s.Stage(t.Context(), staged("globex", 0), nil, 1))
	if plain := launchesOf(t, s, ""); len(plain) > 0 {
		t.Errorf("%+v is no launch", plain)
	}
}

func testLaunchComesBack(t *testing.T, db database) {
	s, r := db.open(t), launchOf("acme", 0, "h")
	must(t, attempt(t, s, *r))
	stale := launchesOf(t, s, "h")
	must(t, store.SettleLaunch(t.Context(), s, r, store.NoInstance, ""))
	// The record is about to be removed, so nothing may join it.
	for _, known := range [][]store.Staged{stale, launchesOf(t, s, "h")} {
		if err := store.StageLaunch(t.Context(), s, &known[0], nil, 1, known); !errors.Is(err, store.ErrRaced) || !r.Launch.IsRefused() {
			t.Errorf("joining %+v: %v", r.Launch, err)
		}
	}
	must(t, s.Stage(t.Context(), staged("acme", 1), nil, 1)) // It holds no place, even if its removal has failed.
	must(t, s.Remove(t.Context(), r.ID, time.Now().Add(-time.Minute)))

	if err := attempt(t, s, *r); !errors.Is(err, store.ErrFull) {
		t.Errorf("over the limit: %v", err)
	}
	must(t, s.Forget(t.Context(), "acme1"))
	must(t, attempt(t, s, *r))
	back, sealed, err := s.ByTicket(t.Context(), r.TicketHash)
	if err != nil || string(sealed) != "sealed" || !back.Removed.IsZero() || back.Launch.Attempts != 1 {
		t.Errorf("got %+v and %q: %v", back, sealed, err)
	}
	if due, err := s.ClaimDue(t.Context(), time.Hour); err != nil || len(due) > 0 {
		t.Errorf("the sweeper would take %+v: %v", due, err)
	}
}

func testInstances(t *testing.T, db database) {
	s := db.open(t)
	for n, tenant := range []string{"acme", "acme", "acme", "globex"} {
		r := launchOf(tenant, n, fmt.Sprint(n))
		must(t, store.StageLaunch(t.Context(), s, r, nil, 10, nil))
		must(t, store.SettleLaunch(t.Context(), s, r, store.OneInstance, fmt.Sprint("i", n)))
	}
	must(t, s.Remove(t.Context(), "acme2", time.Now()))
	for want, names := range map[string][]string{
		"[]":            {"i2", "i3", "address-3", "'; --"},
		"[acme0]":       {"i0", "address-0"},
		"[acme0 acme1]": append(slices.Repeat([]string{"other"}, 1200), "i0", "address-1"),
	} {
		found, err := store.StagedForInstances(t.Context(), s, "acme", names)
		must(t, err)
		var ids []string
		for _, r := range found {
			ids = append(ids, r.ID)
		}
		slices.Sort(ids)
		if fmt.Sprint(ids) != want {
			t.Errorf("got %v, want %s", ids, want)
		}
	}
}
