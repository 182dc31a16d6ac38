package broker_test

import (
	"database/sql"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const second = "second.broker.test:1"

var acmeTenant = &pb.Selector{Tenant: "acme"}

// replicas starts two that poll as often as real ones, and returns an operator at the second.
func replicas(r *Rig) *Caller {
	r.BrokerOptions.StorePoll = 250 * time.Millisecond
	r.Start().StartOn(r.Net.Listen(second))
	return r.At(second, Operator)
}

func revoke(r *Rig, operator *Caller, s *pb.Selector) *pb.Revocation {
	r.TB.Helper()
	reply, err := operator.Revoke(r.TB.Context(), &pb.RevokeRequest{Selector: s})
	r.Must(err)
	return reply.GetRevocation()
}

func suspend(r *Rig, operator *Caller, s *pb.Selector) {
	r.TB.Helper()
	_, err := operator.Suspend(r.TB.Context(), &pb.SuspendRequest{Selector: s, Reason: "incident 7"})
	r.Must(err)
}

func resume(r *Rig, operator *Caller, s *pb.Selector) *pb.ResumeResponse {
	r.TB.Helper()
	reply, err := operator.Resume(r.TB.Context(), &pb.ResumeRequest{Selector: s})
	r.Must(err)
	return reply
}

func leasesOf(r *Rig, operator *Caller, req *pb.ListLeasesRequest) []*pb.Lease {
	r.TB.Helper()
	reply, err := operator.ListLeases(r.TB.Context(), req)
	r.Must(err)
	return reply.GetLeases()
}

// alter runs a statement on the database behind the broker's back.
func alter(r *Rig, statement string) {
	r.TB.Helper()
	db, err := sql.Open("sqlite", r.Path("data/credbroker.db")+"?_pragma=busy_timeout(5000)")
	r.Must(err)
	defer db.Close()
	_, err = db.Exec(statement)
	r.Must(err)
}

func TestEachMintHasOneLease(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		acme, operator := r.Start().As(Subject("acme")), r.As(Operator)
		got := acme.Get("acme")
		want := &pb.Lease{
			Id: got.GetLeaseId(), Provider: "aws", Tenant: "acme", Credential: "acme", Source: "env:MACHINE_ACME", Issuer: "platform", Subject: Subject("acme"),
			Endpoint: Endpoint, AccessKeyId: got.GetAws().GetAccessKeyId(), SessionName: r.LastAudit().SessionName, RootVersion: r.LastAudit().RootVersion,
			IssuedAt: timestamppb.Now(), ExpiresAt: got.GetExpiresAt(),
		}
		r.As(Subject("globex")).Get("globex")
		alter(r, `CREATE TRIGGER full BEFORE INSERT ON leases BEGIN SELECT RAISE(FAIL, 'disk full'); END`)
		acme.Get("acme") // A hit writes nothing.
		if diff := cmp.Diff([]*pb.Lease{want}, leasesOf(r, operator, &pb.ListLeasesRequest{AccessKeyId: want.GetAccessKeyId()}), protocmp.Transform()); diff != "" {
			t.Error(diff)
		}

		time.Sleep(2 * time.Hour)
		acme.Refused("acme", fault.StoreUnavailable) // What is not recorded is not released.
		if all, live := leasesOf(r, operator, nil), leasesOf(r, operator, &pb.ListLeasesRequest{LiveOnly: true}); len(all) != 2 || len(live) != 0 {
			t.Errorf("%d leases, %d of them live", len(all), len(live))
		}
		time.Sleep(27 * time.Hour)
		if left := leasesOf(r, operator, nil); len(left) != 0 {
			t.Errorf("not pruned: %v", left)
		}
	})
}

func TestRevokeBySelector(t *testing.T) {
	const other = "system:serviceaccount:cluster-acme:other"
	holders := [][2]string{{Subject("acme"), "acme"}, {other, "acme"}, {Subject("acme"), "shared-root"}, {Subject("globex"), "globex"}}
	for name, c := range map[string]struct {
		selector *pb.Selector
		want     []int
	}{
		"lease":        {&pb.Selector{LeaseId: "the first"}, []int{0}},
		"subject":      {&pb.Selector{Subject: Subject("acme")}, []int{0, 2}},
		"other issuer": {&pb.Selector{Subject: Subject("acme"), Issuer: "other"}, nil},
		"Credential":   {&pb.Selector{Credential: "acme"}, []int{0, 1}},
		"tenant":       {&pb.Selector{Tenant: "globex"}, []int{3}},
		"source":       {&pb.Selector{Source: "env:MACHINE_ACME"}, []int{0, 1, 2}},
		"two fields":   {&pb.Selector{Credential: "acme", Subject: other}, []int{1}},
		"no lease":     {&pb.Selector{LeaseId: strings.Repeat("0", 28)}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, r *Rig) {
				r.Configure(Credential("acme", "machine-controller", "*") + Credential("acme", "{name: acme}", "{name: shared-root}") + Credential("globex"))
				operator := replicas(r)
				var before []*pb.Credential
				for _, h := range holders {
					before = append(before, r.As(h[0]).Get(h[1]))
				}
				if c.selector.GetLeaseId() == "the first" {
					// It stands for the session that another replica gave the same caller.
					c.selector.LeaseId = r.At(second, holders[0][0]).Get(holders[0][1]).GetLeaseId()
				}
				changed := func() (which []int) {
					time.Sleep(300 * time.Millisecond)
					for i, h := range holders {
						if r.As(h[0]).Get(h[1]).GetLeaseId() != before[i].GetLeaseId() {
							which = append(which, i)
						}
					}
					return which
				}

				dry, err := operator.Revoke(t.Context(), &pb.RevokeRequest{Selector: c.selector, DryRun: true})
				r.Must(err)
				if which := changed(); which != nil {
					t.Errorf("a dry run dropped %v", which)
				}
				done := revoke(r, operator, c.selector)
				line := r.LastAudit()
				if which := changed(); !slices.Equal(which, c.want) || done.GetLeaseCount() != dry.GetRevocation().GetLeaseCount() {
					t.Errorf("dropped %v, want %v; the reply: %v", which, c.want, done)
				}
				if line.Action != "Revoke" || line.Caller != Operator || line.Selector == "" || line.Count != int(done.GetLeaseCount()) {
					t.Errorf("audited as %+v", line)
				}
			})
		})
	}
}

func TestBadOrders(t *testing.T) {
	r := New(t, "acme").Start()
	operator, before := r.As(Operator), r.As(Subject("acme")).KeyID("acme")
	for _, s := range []*pb.Selector{
		nil,
		{},
		{Issuer: "platform"},
		{Tenant: "Acme"},
		{Tenant: "' OR ''='"},
		{Source: "MACHINE_ACME"},
		{Source: "acme"},
		{LeaseId: "ASIA1"},
		{Subject: "system:*"},
		{Subject: "a\x00"},
		{Subject: " " + Subject("acme")},
	} {
		_, revokeErr := operator.Revoke(t.Context(), &pb.RevokeRequest{Selector: s})
		_, suspendErr := operator.Suspend(t.Context(), &pb.SuspendRequest{Selector: s})
		if Reason(revokeErr) != fault.InvalidRequest || Reason(suspendErr) != fault.InvalidRequest {
			t.Errorf("%v: %v, %v", s, revokeErr, suspendErr)
		}
	}
	if _, err := operator.Revoke(t.Context(), &pb.RevokeRequest{Selector: acmeTenant, Reason: "a\nb"}); Reason(err) != fault.InvalidRequest {
		t.Errorf("a reason of two lines: %v", err)
	}
	if got := revoke(r, operator, &pb.Selector{Subject: "' OR ''='"}); got.GetLeaseCount() != 0 || got.GetCredentialCount() != 0 {
		t.Errorf("got %v", got)
	}
	if r.As(Subject("acme")).KeyID("acme") != before {
		t.Error("a bad order revoked something")
	}
}

func TestSuspensionHoldsEverywhereUntilResumed(t *testing.T) {
	for _, s := range []*pb.Selector{acmeTenant, {Credential: "acme"}, {Subject: Subject("acme")}, {Source: "env:MACHINE_ACME"}} {
		bubble(t, func(t *testing.T, r *Rig) {
			operator := replicas(r)
			old, stream := r.As(Subject("acme")).KeyID("acme"), watch(t, r.As(Subject("acme")), "acme")
			stream.next("", 0)
			suspend(r, operator, s)
			Contains(t, r.Audit.String(), `"note":"incident 7"`)
			stream.next(fault.Suspended, 250*time.Millisecond)
			r.As(Subject("acme")).Refused("acme", fault.Suspended)
			r.As(Subject("globex")).Get("globex")
			r.As(Subject("globex")).Refused("acme", fault.NotAllowed)

			r.Stop()
			r.Start().As(Subject("acme")).Refused("acme", fault.Suspended)
			e, err := operator.Explain(t.Context(), &pb.ExplainRequest{Ref: Ref("acme"), Endpoint: Endpoint, Issuer: "platform", Subject: Subject("acme")})
			if err != nil || e.GetReason() != string(fault.Suspended) || statusOf(t, r, "acme").GetSuspended() != (s.GetSubject() == "") {
				t.Errorf("Explain: %v, %v; Status: %v", e, err, statusOf(t, r, "acme"))
			}

			if reply := resume(r, operator, &pb.Selector{Tenant: "acme", Credential: "acme"}); len(reply.GetLifted()) != 0 || len(reply.GetRemaining()) != 1 {
				t.Errorf("another selector: %v", reply)
			}
			resume(r, operator, s)
			if time.Sleep(time.Second); r.As(Subject("acme")).KeyID("acme") == old {
				t.Error("the session from before the suspension is back")
			}
		})
	}
}

func TestSuspendedInTheDocument(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		acme := r.Start().As(Subject("acme"))
		old, stream := acme.KeyID("acme"), watch(t, acme, "acme")
		stream.next("", 0)
		r.Configure(Credential("acme") + "  suspended: true\n")
		stream.next(fault.Suspended, 0)
		acme.Refused("acme", fault.Suspended)
		if r.Configure(Credential("acme")); acme.KeyID("acme") == old {
			t.Error("the session from before the suspension is back")
		}
	})
}

func TestTenantOperatorActsOnItsTenantAlone(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.Configure(Credential("acme") + Credential("globex", "cluster-globex", "cluster-acme") + TenantOperator("acme"))
		caller, admin, operator := r.Start().As(Subject("acme")), r.As("admin-acme"), r.As(Operator)
		caller.Get("acme")
		foreign := caller.Get("globex")
		for _, s := range []*pb.Selector{{LeaseId: foreign.GetLeaseId()}, {Credential: "globex"}} {
			if got := revoke(r, admin, s); got.GetLeaseCount()+got.GetCredentialCount() != 0 {
				t.Errorf("%v: %v", s, got)
			}
		}
		if all := leasesOf(r, admin, nil); len(all) != 1 || all[0].GetTenant() != "acme" {
			t.Errorf("it sees %v", all)
		}
		subject := &pb.Selector{Subject: Subject("acme")}
		suspend(r, admin, subject)
		caller.Refused("acme", fault.Suspended)
		if caller.Get("globex").GetLeaseId() != foreign.GetLeaseId() {
			t.Error("another tenant's session was dropped")
		}

		suspend(r, operator, acmeTenant)
		suspend(r, operator, &pb.Selector{Tenant: "globex"})
		resume(r, admin, subject)
		if reply := resume(r, admin, acmeTenant); len(reply.GetLifted()) != 0 || len(reply.GetRemaining()) != 1 || strings.Contains(reply.String(), "globex") {
			t.Errorf("the platform's suspensions: %v", reply)
		}
		caller.Refused("acme", fault.Suspended)
	})
}

func TestWatchGetsTheReplacement(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		operator := replicas(r)
		stream := watch(t, r.As(Subject("acme")), "acme")
		old := stream.next("", 0)
		revoke(r, operator, acmeTenant)
		if stream.next("", 1500*time.Millisecond).GetLeaseId() == old.GetLeaseId() {
			t.Error("the same session again")
		}
		r.STS.Set(taking(time.Hour))
		revoke(r, operator, acmeTenant)
		stream.next(fault.Revoked, 1500*time.Millisecond)
	})
}

func TestSuspendOvertakesAMint(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.Start().StartOn(r.Net.Listen(second)) // The first will not poll in time.
		r.STS.Set(fakests.Faults{Before: func(http.ResponseWriter, *http.Request, fakests.Call) bool {
			suspend(r, r.At(second, Operator), acmeTenant)
			return false
		}})
		r.As(Subject("acme")).Refused("acme", fault.Suspended)
		r.As(Subject("globex")).Get("globex") // It is overtaken too, and not concerned.
		wantCalls(t, r, 2)
	})
}

func TestDatabaseAway(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.BrokerOptions.StorePoll = time.Second
		acme, globex := r.Start().As(Subject("acme")), r.As(Subject("globex"))
		wantReady := func(want int) {
			t.Helper()
			if got, _ := r.Get("/readyz"); got != want {
				t.Errorf("/readyz says %d, want %d", got, want)
			}
		}
		old := acme.KeyID("acme")
		alter(r, `ALTER TABLE control RENAME TO away`)
		time.Sleep(4 * time.Minute)
		acme.Get("acme")
		globex.Refused("globex", fault.StoreUnavailable)
		wantCalls(t, r, 1)
		wantReady(http.StatusOK)
		Contains(t, r.Metrics(), "credbroker_store_reachable 0")
		if _, err := r.As(Operator).Revoke(t.Context(), &pb.RevokeRequest{Selector: acmeTenant}); Reason(err) != fault.StoreUnavailable {
			t.Errorf("a revoke: %v", err)
		}

		time.Sleep(61 * time.Second)
		acme.Refused("acme", fault.StoreUnavailable)
		wantReady(http.StatusServiceUnavailable)

		alter(r, `ALTER TABLE away RENAME TO control`)
		time.Sleep(2 * time.Second)
		wantReady(http.StatusOK)
		if globex.Get("globex"); acme.KeyID("acme") != old {
			t.Error("the outage cost a session")
		}
	})
}

// The likeliest reason for an order is that something has leaked, and an operator may paste it.
func TestAnOrderRecordsNoPlaceholder(t *testing.T) {
	leaked := placeholder.New(secret.New("a key"), "acme", "acme", 1).Secret().Reveal()
	synctest.Test(t, func(t *testing.T) {
		r := New(t).Start()
		operator := r.As(Operator)
		_, err := operator.Suspend(t.Context(),
			&pb.SuspendRequest{Selector: acmeTenant, Reason: leaked + " was in a ticket"})
		r.Must(err)
		const want = "[placeholder] was in a ticket"
		if note := r.LastAudit().Note; note != want {
			t.Errorf("the audit line has the note %q", note)
		}
		status, err := operator.Status(t.Context(), &pb.StatusRequest{})
		r.Must(err)
		if reason := status.GetSuspensions()[0].GetReason(); reason != want {
			t.Errorf("the suspension has the reason %q", reason)
		}
	})
}

// An operator who has found a placeholder may take it for a name, in any call.
func TestAPlaceholderGivenAsANameIsNotRecorded(t *testing.T) {
	p := placeholder.New(secret.New("a key"), "acme", "acme", 1)
	synctest.Test(t, func(t *testing.T) {
		r := New(t).Start()
		operator, ctx := r.As(Operator), t.Context()
		for _, leaked := range []string{p.Secret().Reveal(), p.UUID().Reveal()} {
			var messages []error
			note := func(_ any, err error) error {
				messages = append(messages, err)
				return err
			}
			for _, s := range []*pb.Selector{
				{Tenant: leaked},
				{Credential: leaked},
				{Subject: "user:" + leaked},
				{Issuer: leaked, Subject: "a"},
				{Source: "secret:roots/" + leaked},
				{LeaseId: leaked},
			} {
				for _, err := range []error{
					note(operator.Suspend(ctx, &pb.SuspendRequest{Selector: s})),
					note(operator.Revoke(ctx, &pb.RevokeRequest{Selector: s})),
					note(operator.Resume(ctx, &pb.ResumeRequest{Selector: s})),
					note(operator.ListLeases(ctx, &pb.ListLeasesRequest{Selector: s})),
				} {
					if Reason(err) != fault.InvalidRequest || !strings.Contains(err.Error(), "holds a placeholder") {
						t.Errorf("got %v for %v", err, s)
					}
				}
			}
			name := Ref(leaked)
			_ = note(operator.ListLeases(ctx, &pb.ListLeasesRequest{AccessKeyId: leaked}))
			_ = note(operator.Explain(ctx, &pb.ExplainRequest{Issuer: leaked, Subject: leaked, Ref: name, Endpoint: Endpoint}))
			_ = note(operator.Probe(ctx, &pb.ProbeRequest{Ref: name}))
			_ = note(operator.ShowCredential(ctx, &pb.ShowCredentialRequest{Ref: name}))
			_ = note(operator.GetPlaceholder(ctx, &pb.GetPlaceholderRequest{Ref: name}))
			status, err := operator.Status(ctx, &pb.StatusRequest{})
			r.Must(err)
			for place, text := range map[string]string{
				"an error": fmt.Sprint(messages), "the audit log": r.Audit.String(), "the log": r.Log.String(),
				"the status": status.String(),
			} {
				if strings.Contains(text, leaked) {
					t.Errorf("%s has the placeholder", place)
				}
			}
		}
	})
}
