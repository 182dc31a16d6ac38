package broker_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/credbroker/credbroker/internal/dev/fakests"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// sharedRole has any caller of acme, and globex, use acme's role.
var sharedRole = Credential("acme", "machine-controller", "*") + Revoker + Credential("globex", Role("globex"), Role("acme"))

func member(i int) string { return fmt.Sprint("system:serviceaccount:cluster-acme:", i) }

func deniedBy(t *testing.T, r *Rig, keyID string, policies ...string) bool {
	t.Helper()
	return slices.ContainsFunc(policies, func(policy string) bool { return Evaluate(t, policy, BySession(r.STS.Session(keyID))) == "Deny" })
}

func wantDenied(t *testing.T, r *Rig, want bool, keyIDs ...string) {
	t.Helper()
	for i, id := range keyIDs {
		if policies := r.STS.Policies("acme"); deniedBy(t, r, id, policies...) != want {
			t.Fatalf("session %d: denied should be %v, under %s", i, want, policies)
		}
	}
}

func wantState(t *testing.T, got *pb.Revocation, want pb.RoleOutcome_State) *pb.RoleOutcome {
	t.Helper()
	if roles := got.GetRoles(); len(roles) != 1 || roles[0].GetState() != want || (roles[0].GetValidUntil() == nil) != (want == pb.RoleOutcome_STATE_DENIED) {
		t.Fatalf("got %v, want %v", roles, want)
	}
	return got.GetRoles()[0]
}

func TestDeniesThoseSessionsAlone(t *testing.T) {
	for _, skew := range []time.Duration{0, 4 * time.Minute, -4 * time.Minute} {
		bubble(t, func(t *testing.T, r *Rig) {
			r.STS.Set(fakests.Faults{Skew: skew})
			r.Configure(sharedRole)
			r.BrokerOptions.StorePoll = 2 * time.Second
			operator, caller := r.Start().As(Operator), r.As(member(1))
			revoked, sibling, foreign := caller.KeyID("acme"), r.As(member(2)).KeyID("acme"), r.As(Subject("globex")).KeyID("globex")

			dry, err := operator.Revoke(t.Context(), &pb.RevokeRequest{Selector: acmeTenant, DryRun: true})
			r.Must(err)
			wantState(t, dry.GetRevocation(), pb.RoleOutcome_STATE_PENDING)
			wantDenied(t, r, false, revoked)

			wantState(t, revoke(r, operator, &pb.Selector{Subject: member(1)}), pb.RoleOutcome_STATE_DENIED)
			later := caller.KeyID("acme") // In the very second of the first mint.
			wantDenied(t, r, true, revoked)
			wantDenied(t, r, false, sibling, foreign, later)
			if leasesOf(r, operator, &pb.ListLeasesRequest{AccessKeyId: revoked})[0].GetDeniedAt() == nil {
				t.Error("the lease is not marked")
			}

			time.Sleep(time.Hour - 3*time.Second)
			wantDenied(t, r, true, revoked)
			if time.Sleep(time.Minute); len(r.STS.Policies("acme")) != 0 {
				t.Errorf("not pruned: %s", r.STS.Policies("acme"))
			}
			Contains(t, r.Audit.String(), `"action":"DenyPolicy"`, "removed credbroker-revoked-")
		})
	}
}

func TestWithoutARevokerTheReplySaysUntilWhen(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		acme := r.Start().As(Subject("acme"))
		got := acme.Get("acme")
		outcome := wantState(t, revoke(r, r.As(Operator), acmeTenant), pb.RoleOutcome_STATE_CANNOT_DENY)
		if !outcome.GetValidUntil().AsTime().Equal(got.GetExpiresAt().AsTime()) ||
			!deniedBy(t, r, got.GetAws().GetAccessKeyId(), outcome.GetPolicy()) || deniedBy(t, r, acme.KeyID("acme"), outcome.GetPolicy()) {
			t.Errorf("got %v", outcome)
		}
		wantCalls(t, r, 2)
	})
}

func TestDenialIsRetriedFromTheStore(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.Configure(sharedRole)
		r.BrokerOptions.StorePoll = 250 * time.Millisecond
		revoked := r.Start().As(member(1)).KeyID("acme")
		r.STS.AddRole(Role("revoker"), fakests.Role{})
		outcome := wantState(t, revoke(r, r.As(Operator), acmeTenant), pb.RoleOutcome_STATE_PENDING)
		Contains(t, outcome.GetDetail(), "AccessDenied", "needs iam:PutRolePolicy")

		r.Stop()
		alter(r, fmt.Sprint("UPDATE role_policies SET claimed_until = ", time.Now().Add(12*time.Second).UnixMilli())) // It died in mid-attempt.
		r.STS.AddRole(Role("revoker"), fakests.Role{EditsPolicies: true})
		r.Start()
		time.Sleep(15 * time.Second)
		wantDenied(t, r, true, revoked)
	})
}

func TestConcurrentRevokesFromTwoInstallations(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		elsewhere := New(t, "acme")
		elsewhere.Serve(strings.TrimPrefix(STSURL, "http://"), r.STS)
		elsewhere.Configure(sharedRole)
		r.Configure(sharedRole)
		operators := []*Caller{replicas(r), r.As(Operator), elsewhere.Start().As(Operator)}
		var keys []string
		for i := range 12 {
			keys = append(keys, []*Rig{r, r, elsewhere}[i%3].As(member(i)).KeyID("acme"))
		}
		r.STS.Set(taking(300 * time.Millisecond))
		var all sync.WaitGroup
		for i := range keys {
			all.Go(func() {
				reply, err := operators[i%3].Revoke(t.Context(), &pb.RevokeRequest{Selector: &pb.Selector{Subject: member(i)}})
				if err != nil || reply.GetRevocation().GetRoles()[0].GetState() != pb.RoleOutcome_STATE_DENIED {
					t.Errorf("%v, %v", reply, err)
				}
			})
		}
		all.Wait()
		wantDenied(t, r, true, keys...)
	})
}

func TestAnyCredentialOfTheRoleCanDeny(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.Configure(sharedRole + Revoker + TenantOperator("globex"))
		revoked, admin := r.Start().As(Subject("globex")).KeyID("globex"), r.As("admin-globex")
		r.Setenv("MACHINE_ACME_ACCESS_KEY_ID", "DEACTIVATED")
		wantState(t, revoke(r, admin, &pb.Selector{Tenant: "globex"}), pb.RoleOutcome_STATE_DENIED)
		wantDenied(t, r, true, revoked)

		r.As(Subject("globex")).Get("globex")
		r.Setenv("MACHINE_GLOBEX_ACCESS_KEY_ID", "")
		Contains(t, wantState(t, revoke(r, admin, &pb.Selector{Tenant: "globex"}), pb.RoleOutcome_STATE_PENDING).GetDetail(), "an operator of all tenants")
	})
}

func TestRepeatedRevokesDoNotGrowThePolicy(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.Configure(sharedRole)
		operator, caller := r.Start().As(Operator), r.As(member(1))
		var keys []string
		for range 10 {
			keys = append(keys, caller.KeyID("acme"))
			wantState(t, revoke(r, operator, acmeTenant), pb.RoleOutcome_STATE_DENIED)
		}
		if wantDenied(t, r, true, keys...); len(r.STS.Policies("acme")[0]) > 300 {
			t.Errorf("it has grown to %s", r.STS.Policies("acme"))
		}
	})
}

func TestRoleWithLittleRoom(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.STS.PutPolicy("acme", "own", `{"Statement": [], "Id": "`+strings.Repeat("x", 9500)+`"}`)
		r.Configure(sharedRole)
		operator := r.Start().As(Operator)
		var keys []string
		for i := range 40 {
			keys = append(keys, r.As(member(i)).KeyID("acme"))
		}
		wantState(t, revoke(r, operator, &pb.Selector{Subject: member(39)}), pb.RoleOutcome_STATE_DENIED)
		Contains(t, wantState(t, revoke(r, operator, acmeTenant), pb.RoleOutcome_STATE_PENDING).GetDetail(), "size limit")
		wantDenied(t, r, true, keys[39])
		denied := 0
		for _, l := range leasesOf(r, operator, nil) {
			if wantDenied(t, r, l.GetDeniedAt() != nil, l.GetAccessKeyId()); l.GetDeniedAt() != nil {
				denied++
			}
		}
		if denied < 10 {
			t.Errorf("only %d are denied", denied)
		}
	})
}

func TestRevokeOvertakesAMint(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.Configure(sharedRole)
		r.Start().StartOn(r.Net.Listen(second))
		// The first replica's session is minted, and its reply is slow. Meanwhile the second mints and revokes.
		var slow sync.Once
		r.Serve("127.0.0.1:1", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			r.STS.ServeHTTP(w, req)
			first := false
			if slow.Do(func() { first = true }); first {
				r.At(second, member(1)).Get("acme")
				revoke(r, r.At(second, Operator), acmeTenant)
			}
		}))
		wantDenied(t, r, false, r.As(member(1)).KeyID("acme"))
		if len(r.STS.Policies("acme")) != 1 {
			t.Error("nothing was denied")
		}
	})
}
