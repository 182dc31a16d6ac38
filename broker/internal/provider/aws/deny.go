package aws

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/store"
)

const (
	// A role's inline policies may total 10,240 characters. This leaves some for its own.
	denyBudget = 8192
	// Up to this size, a policy names sessions in full. A larger one names their hashes.
	readableSize = 2048

	// What each part of the short form adds.
	policyCost    = len(`{"Version":"2012-10-17","Statement":[]}`)
	statementCost = len(`{"Effect":"Deny","Action":"*","Resource":"*","Condition":{"DateLessThan":{"aws:TokenIssueTime":"2006-01-02T15:04:05Z"},"StringLike":{"aws:userid":[]}}},`)
	nameCost      = len(`"*",`) + hashTail
)

func (*cloud) Remedy(revoked []store.Lease) provider.Remedy {
	if revoked[0].Principal == "" { // A bare key, and the sessions of a listed role, never leave the broker.
		return provider.Remedy{}
	}
	policy, covered := denyPolicy(revoked, denyBudget)
	return provider.Remedy{
		Why: "no Credential of this role has spec.aws.revokerRoleARN", Policy: policy,
		Covered: len(covered),
	}
}

// denyPolicy denies as many of a role's revoked sessions as fit a budget, and no
// other. Sessions of one name that are minted later are not denied.
func denyPolicy(revoked []store.Lease, budget int) (policy string, covered []store.Lease) {
	// What has been promised keeps its place, and then the older revokes come first.
	revoked = slices.Clone(revoked)
	slices.SortStableFunc(revoked, func(a, b store.Lease) int {
		if a.Denied.IsZero() != b.Denied.IsZero() {
			return b.Denied.Compare(a.Denied)
		}
		return cmp.Or(cmp.Compare(a.RevokedIn, b.RevokedIn), cmp.Compare(a.ID, b.ID))
	})
	before := map[string]int64{} // by principal
	names := map[int64]int{}     // how many principals have each time
	for _, l := range revoked {
		old, listed := before[l.Principal]
		if wanted := l.DenyBefore.Unix(); old < wanted {
			statements, principals := len(names), len(before)
			if names[wanted] == 0 {
				statements++
			}
			if !listed {
				principals++
			} else if names[old] == 1 {
				statements--
			}
			if policyCost+statements*statementCost+principals*nameCost <= budget {
				names[old]--
				if names[old] <= 0 {
					delete(names, old)
				}
				names[wanted]++
				before[l.Principal] = wanted
			}
		}
	}
	covered = slices.DeleteFunc(revoked,
		func(l store.Lease) bool { return before[l.Principal] < l.MintedBefore.Unix() })
	policy = renderDenials(before, false)
	if len(policy) > min(readableSize, budget/4) {
		policy = renderDenials(before, true)
	}
	return policy, covered
}

func renderDenials(before map[string]int64, short bool) string {
	principals := map[int64][]string{}
	for _, principal := range slices.Sorted(maps.Keys(before)) {
		at := before[principal]
		if short {
			principal = "*" + principal[max(0, len(principal)-hashTail):]
		}
		principals[at] = append(principals[at], principal)
	}
	var statements []any
	for _, at := range slices.Sorted(maps.Keys(principals)) {
		statements = append(statements, statement{Effect: "Deny", Action: "*", Resource: "*", Condition: condition{
			"StringLike":   {"aws:userid": principals[at]},
			"DateLessThan": {"aws:TokenIssueTime": time.Unix(at, 0).UTC().Format(time.RFC3339)},
		}})
	}
	text, _ := json.Marshal(document{policyVersion, statements}) // It holds only strings.
	return string(text)
}
