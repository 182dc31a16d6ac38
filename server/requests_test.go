package server_test

import (
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
	"github.com/credbroker/credbroker/server"
)

func TestEndpointCases(t *testing.T) {
	text, err := os.ReadFile("../internal/endpoint/testdata/endpoints.tsv")
	if err != nil {
		t.Fatal(err)
	}
	r := New(t, "acme")
	acme := r.Start().As(Subject("acme"))
	for _, line := range strings.Split(strings.TrimSpace(string(text)), "\n")[1:] {
		row := strings.Split(line, "\t")
		r.Configure(Credential("acme", Endpoint, `"`+row[0]+`"`) + "    regions: [eu-central-1]\n")
		got, err := acme.Try("acme", row[1])
		want := map[string]codes.Code{"allow": codes.OK, "deny": codes.PermissionDenied, "invalid": codes.InvalidArgument}[row[2]]
		if status.Code(err) != want {
			t.Errorf("%q: got %v", row, err)
		}
		if entry, _ := endpoint.Parse(row[0]); err == nil && got.GetEndpoint() != entry.String() {
			t.Errorf("%q: the reply carries %s, not the allowlist's URL", row, got.GetEndpoint())
		}
	}
}

func TestAuditLineOfARelease(t *testing.T) {
	r := New(t, "acme").Start()
	reply, err := r.As(Subject("acme")).Issue(t.Context(), &pb.IssueRequest{Ref: Ref("env:MACHINE_ACME"), Endpoint: "EC2.eu-central-1.amazonaws.com:443"})
	r.Must(err)
	aws := reply.GetCredential().GetAws()
	want := audit.Entry{
		RequestID: reply.GetRequestId(), Action: "Issue", Verdict: "allow", Issuer: "platform", Caller: Subject("acme"), Peer: "bufconn",
		Tenant: "acme", Credential: "acme", Reference: "env:MACHINE_ACME", Endpoint: Endpoint, Cache: "miss", LeaseID: reply.GetCredential().GetLeaseId(),
		AccessKeyID: aws.GetAccessKeyId(), SessionName: strings.Split(aws.GetAssumedRoleId(), ":")[1], Expiry: reply.GetCredential().GetExpiresAt().AsTime(),
	}
	if diff := cmp.Diff(want, r.LastAudit(), cmpopts.IgnoreFields(want, "Time", "RootVersion")); diff != "" || r.LastAudit().Time.IsZero() {
		t.Error(diff, r.LastAudit())
	}
}

func TestNoSuchCredentialLooksLikeNotYours(t *testing.T) {
	r := New(t, "acme", "globex")
	acme := r.Start().As(Subject("acme"))
	for _, url := range []string{Endpoint, "https://tenant.example", "not a URL"} {
		answers := map[string]bool{}
		for _, reference := range []string{"globex", "absent", "env:MACHINE_GLOBEX", "env:MACHINE_ABSENT", "secret:a/b"} {
			_, err := acme.Try(reference, url)
			answers[err.Error()+string(Reason(err))] = true
		}
		if len(answers) != 1 {
			t.Errorf("the answers differ: %v", answers)
		}
	}
}

func TestMalformedRequests(t *testing.T) {
	r := New(t, "acme")
	acme := r.Start().As(Subject("acme"))
	for _, req := range []*pb.IssueRequest{
		{},
		{Endpoint: Endpoint},
		{Ref: &pb.Ref{Ref: &pb.Ref_EnvRef{}}, Endpoint: Endpoint},
		{Ref: Ref("secret:../../etc"), Endpoint: Endpoint},
		{Ref: Ref(strings.Repeat("a", 1<<20)), Endpoint: Endpoint},
		{Ref: Ref("acme"), Endpoint: Endpoint + "/" + strings.Repeat("a", 2048)},
		{Ref: Ref("acme"), Endpoint: "https://ec2.x@tenant.example/#.amazonaws.com"},
		{Ref: Ref("acme"), Endpoint: "https://ec2.eu-central-1\n\x1b[2J.amazonaws.com"},
	} {
		_, err := acme.Issue(t.Context(), req)
		if line := r.LastAudit(); status.Code(err) != codes.InvalidArgument || line.Verdict != "deny" || strings.ContainsAny(line.Endpoint, "\n\x1b") {
			t.Errorf("%.100v: got %v, audited as %+v", req, err, line)
		}
	}
	for _, raw := range []string{"\xff\xff\xff", "\x12\x02\xc3\x28", "\x0a\x05ab"} {
		garbage := &emptypb.Empty{}
		garbage.ProtoReflect().SetUnknown([]byte(raw))
		if err := acme.Conn.Invoke(t.Context(), pb.CredentialService_Issue_FullMethodName, garbage, garbage); status.Code(err) != codes.InvalidArgument {
			t.Errorf("%q: got %v", raw, err)
		}
		Contains(t, r.LastAudit().Detail, "not valid protobuf")
	}
	_, err := acme.Try("acme", strings.Repeat("a", 2<<20))
	Contains(t, err.Error(), "ResourceExhausted", "2097152")
	if len(r.Audit.String()) > 20_000 {
		t.Errorf("the audit log has grown to %d bytes", len(r.Audit.String()))
	}
}

func TestUnlistedMethodIsDenied(t *testing.T) {
	server.UnlistWhoAmI(t)
	if _, err := New(t).Start().As(Operator).WhoAmI(t.Context(), &pb.WhoAmIRequest{}); status.Code(err) != codes.PermissionDenied {
		t.Errorf("got %v", err)
	}
}

func TestCallerRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme", "globex")
		r.ServerOptions.CallerRate = 5
		acme := r.Start().As(Subject("acme"))
		for range 10 {
			acme.Get("acme")
		}
		refusal := r.As(Subject("acme")).Refused("acme", fault.RateLimited) // A new token is no way round.
		info, wait := refusal.Details()[0].(*errdetails.ErrorInfo), refusal.Details()[1].(*errdetails.RetryInfo).GetRetryDelay().AsDuration()
		if refusal.Code() != codes.ResourceExhausted || info.GetMetadata()["request_id"] != r.LastAudit().RequestID || info.GetDomain() != "credbroker.io" {
			t.Errorf("%v, audited as %+v", refusal.Proto(), r.LastAudit())
		}
		r.As(Subject("globex")).Get("globex")
		if time.Sleep(wait); wait != 200*time.Millisecond {
			t.Errorf("told to wait %v", wait)
		}
		acme.Get("acme")
	})
}
