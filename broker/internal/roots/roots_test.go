package roots

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/credbroker/credbroker/broker/internal/background"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/ref"
)

// A countingSource has one root of one field. It stands in for the provider too.
type countingSource struct {
	provider.Minter
	reads atomic.Int32
	value atomic.Value
	block chan struct{} // if it is not nil, reads wait for it
}

func (*countingSource) Fields() []root.Field { return []root.Field{{Name: "TOKEN"}} }

func (s *countingSource) getenv(string) string {
	s.reads.Add(1)
	if s.block != nil {
		<-s.block
	}
	return s.value.Load().(string)
}

func withSource(t *testing.T, test func(*testing.T, *countingSource, *Handle)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s, tasks := &countingSource{}, background.New(t.Context())
		defer tasks.Stop()
		s.value.Store("first")
		c := New(Options{Getenv: s.getenv, Tasks: tasks, Logger: slog.New(slog.DiscardHandler)})
		test(t, s, c.Handle(&config.Credential{Source: ref.Ref{Kind: ref.Env, Name: "ACME"}}, s))
	})
}

func version(t *testing.T, h *Handle) root.Version {
	t.Helper()
	v, err := h.Version(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func TestHitsAndIdlenessReadNothing(t *testing.T) {
	withSource(t, func(t *testing.T, s *countingSource, h *Handle) {
		for range 1000 {
			version(t, h)
		}
		time.Sleep(time.Hour)
		if n := s.reads.Load(); n != 1 {
			t.Errorf("%d reads, want 1", n)
		}
	})
}

func TestHitDoesNotWaitForARead(t *testing.T) {
	withSource(t, func(t *testing.T, s *countingSource, h *Handle) {
		version(t, h)
		s.block = make(chan struct{})
		defer close(s.block)
		time.Sleep(refreshAge)
		for range 3 {
			version(t, h)
			synctest.Wait()
		}
		if n := s.reads.Load(); n != 2 {
			t.Errorf("%d reads, want the first and one refresh", n)
		}
		time.Sleep(maxAge)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := h.Version(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("with an old version and a hung source: %v", err)
		}
	})
}

func TestChangeIsNoticedWithinASecond(t *testing.T) {
	withSource(t, func(t *testing.T, s *countingSource, h *Handle) {
		first, changed := version(t, h), h.Changed()
		s.value.Store("second")
		time.Sleep(time.Second)
		if version(t, h) == first {
			t.Error("the version is the old one")
		}
		select {
		case <-changed:
		default:
			t.Error("the change was not signalled")
		}
	})
}

func TestFailingSourceIsNotReadForEveryRequest(t *testing.T) {
	withSource(t, func(t *testing.T, s *countingSource, h *Handle) {
		s.value.Store("")
		for range 1000 {
			if _, err := h.Version(t.Context()); err == nil {
				t.Fatal("an empty root was served")
			}
			time.Sleep(time.Millisecond)
		}
		if n := s.reads.Load(); n > 20 {
			t.Errorf("%d reads for 1000 requests in a second", n)
		}
		s.value.Store("mended")
		time.Sleep(500 * time.Millisecond)
		version(t, h)
	})
}

func TestChangedSecretWakesOnlyItsOwnHandles(t *testing.T) {
	c := New(Options{})
	var woken []string
	for _, name := range []string{"acme", "globex"} {
		h := c.Handle(&config.Credential{Source: ref.Ref{Kind: ref.Secret, Name: name}}, nil)
		h.OnChange(func() { woken = append(woken, name) })
		c.watch(h)
	}
	c.secretChanged(ref.Ref{Kind: ref.Secret, Name: "acme"})
	if !slices.Equal(woken, []string{"acme"}) {
		t.Errorf("woke %v", woken)
	}
}
