package aws

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/credbroker/credbroker/internal/store"
	_ "github.com/credbroker/credbroker/internal/testing/seeded"
)

// The policy fits its budget, and denies exactly the sessions that it says it does.
func TestDenyPolicy(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		budget := rapid.IntRange(250, 3000).Draw(t, "budget")
		var revoked []store.Lease
		for i := range rapid.IntRange(1, 40).Draw(t, "leases") {
			at := time.Unix(1_800_000_000+rapid.Int64Range(0, 9).Draw(t, "time"), 0)
			revoked = append(revoked, store.Lease{
				ID: fmt.Sprint(i), Principal: fmt.Sprintf("AROA:tenant@subject-%016x", rapid.IntRange(0, 20).Draw(t, "caller")), MintedBefore: at, DenyBefore: at,
			})
		}
		policy, covered := denyPolicy(revoked, budget)
		var parsed struct {
			Statement []struct {
				Condition struct {
					StringLike   map[string][]string
					DateLessThan map[string]time.Time
				}
			}
		}
		if err := json.Unmarshal([]byte(policy), &parsed); err != nil || len(policy) > budget || len(covered) == 0 || len(covered) < len(revoked) && budget > 2200 {
			t.Fatalf("%d of %d in %d characters: %s (%v)", len(covered), len(revoked), len(policy), policy, err)
		}
		for _, l := range revoked {
			denied := false
			for _, s := range parsed.Statement {
				denied = denied || !s.Condition.DateLessThan["aws:TokenIssueTime"].Before(l.MintedBefore) &&
					slices.ContainsFunc(s.Condition.StringLike["aws:userid"], func(p string) bool { return strings.HasSuffix(l.Principal, strings.TrimPrefix(p, "*")) })
			}
			if denied != slices.Contains(covered, l) {
				t.Fatalf("%+v: denied is %v under %s", l, denied, policy)
			}
		}
	})
}
