package lockout

import (
	"context"
	"testing"
	"time"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/fault"
)

func TestOverlappingRefusalsOfScopesDoNotBlockThePassword(t *testing.T) {
	logins := New(time.Minute)
	begin := func(scope string) func(error) error {
		t.Helper()
		login := provider.Login{Password: true, Scope: scope, Unscoped: func(context.Context) error { return nil }}
		done, err := logins.begin(t.Context(), login, false)
		if err != nil {
			t.Fatalf("%s: %v", scope, err)
		}
		return done
	}
	refused := provider.LoginRefused(fault.New(fault.UpstreamRefused, "no such project"))

	_ = begin("gone")(refused)
	// The first has the turn, and proves the password. The second then needs no turn, and ends sooner.
	first, second := begin("lost"), begin("missing")
	_ = second(refused)
	_ = first(refused)

	if err := begin("healthy")(nil); err != nil {
		t.Fatal(err)
	}
}
