package budget

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/testing/seeded"
)

const mib = 1 << 20

func holders(names ...string) (all []Holder) {
	for i, name := range names {
		all = append(all, Holder{Kind: []string{"the caller", "the tenant", "the Credential"}[i], Name: name})
	}
	return all
}

// fill takes all that some holders can get, and returns how much that is, and the refusal.
func fill(b *Budget, step int64, holders []Holder) (got int64, err error) {
	for {
		if err := b.Claim().Set(context.Background(), 0, step, holders...); err != nil {
			return got, err
		}
		got += step
	}
}

func TestEachLevelLeavesRoomForItsNeighbours(t *testing.T) {
	for _, c := range []struct {
		holders []Holder
		want    int64
	}{
		{holders("a"), 120 * mib},
		{holders("a", "t"), 80 * mib},
		{holders("a", "t", "c"), 60 * mib},
	} {
		got, err := fill(New(240*mib, "broker"), mib, c.holders)
		refusal := fault.From(err)
		last := c.holders[len(c.holders)-1].Kind
		if got != c.want || refusal.RetryAfter == 0 || !strings.HasPrefix(refusal.Message, last) || !strings.Contains(refusal.Message, "240 MiB") {
			t.Errorf("%v got %d MiB, and then %v", c.holders, got/mib, err)
		}
	}
}

func TestGreedyHoldersLeaveRoomForSmallOnes(t *testing.T) {
	for name, path := range map[string]func(string) []Holder{
		"callers":               func(s string) []Holder { return holders(s, s, s) },
		"tenants of one caller": func(s string) []Holder { return holders("shared", s, s) },
	} {
		b := New(256*mib, "broker")
		for i := range 8 {
			_, _ = fill(b, 256<<10, path(fmt.Sprint(i)))
		}
		if got, _ := fill(b, 256<<10, path("modest")); got < mib {
			t.Errorf("after eight greedy %s, another got %d bytes", name, got)
		}
	}
}

func TestAModestTenantIsServedWhenItsCallerIsOverItsShare(t *testing.T) {
	b := New(256*mib, "broker")
	for _, caller := range []string{"shared", "second", "third"} {
		_, _ = fill(b, mib, holders(caller, "greedy at "+caller))
	}
	if got, _ := fill(b, mib, holders("shared", "greedy at shared")); got > 0 {
		t.Errorf("the greedy tenant got %d bytes more", got)
	}
	if got, _ := fill(b, 256<<10, holders("shared", "modest", "modest")); got < 4*mib {
		t.Errorf("the modest tenant got %d bytes", got)
	}
}

func TestAClaimWaitsBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, who := New(10*mib, "broker"), holders("a", "t", "c")
		first := b.Claim()
		if err := first.Set(t.Context(), 0, 100*mib, who...); err != nil {
			t.Fatal("work that is larger than a share must be served if it is alone: ", err)
		}
		start := time.Now()
		err := b.Claim().Set(t.Context(), time.Second, 2*mib, who...)
		if waited := time.Since(start); err == nil || waited < time.Second || waited > 1100*time.Millisecond {
			t.Errorf("after %v: %v", waited, err)
		}
		time.AfterFunc(500*time.Millisecond, first.Release)
		if err := b.Claim().Set(t.Context(), time.Second, 2*mib, who...); err != nil {
			t.Error("after a release: ", err)
		}
		if err := first.Set(t.Context(), time.Second, 1, who...); !errors.Is(err, context.Canceled) {
			t.Error("a released claim: ", err)
		}
	})
}

func TestClaimsNeverPassTheBudgetAndAllComeBack(t *testing.T) {
	seeded.Fewer(t, 50)
	rapid.Check(t, func(t *rapid.T) {
		b := New(64*mib, "broker")
		claims := make([]*Claim, 40)
		for i := range claims {
			claims[i] = b.Claim()
		}
		for range 200 {
			names := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c"}), 1, 3).Draw(t, "holders")
			claim := claims[rapid.IntRange(0, len(claims)-1).Draw(t, "claim")]
			_ = claim.Set(context.Background(), 0, rapid.Int64Range(0, 20*mib).Draw(t, "size"), holders(names...)...)
			if b.Used() > 64*mib {
				t.Fatalf("%d bytes are in use", b.Used())
			}
		}
		for _, claim := range claims {
			claim.Release()
			claim.Add(1)
		}
		if b.Used() != 0 || len(b.accounts) != 0 {
			t.Fatalf("%d bytes and %d accounts are left", b.Used(), len(b.accounts))
		}
	})
}
