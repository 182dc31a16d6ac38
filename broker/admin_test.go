package broker_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func TestExplainAgreesWithIssue(t *testing.T) {
	r := New(t, "acme", "globex")
	r.Write("config/more.yaml", Credential("globex", "{name: globex}", "{name: globex-2}")+"  tenant: globex\n")
	operator := r.Start().As(Operator)
	for _, c := range []struct {
		tenant, ref, endpoint string
		want                  fault.Reason
		says                  string
	}{
		{"acme", "env:MACHINE_ACME", Endpoint, "", "credentials.yaml:2"},
		{"acme", "acme", "https://tenant.example", fault.EndpointNotPaired, "add it to spec.endpoints"},
		{"acme", "globex", Endpoint, fault.NotAllowed, `to spec.callers of Credential "globex"`},
		{"acme", "nothing", Endpoint, fault.NotAllowed, "add a Credential"},
		{"globex", "env:MACHINE_GLOBEX", Endpoint, fault.AmbiguousReference, "globex, globex-2"},
	} {
		before := len(r.STS.Calls())
		e, err := operator.Explain(t.Context(), &pb.ExplainRequest{Ref: Ref(c.ref), Endpoint: c.endpoint, Issuer: "platform", Subject: Subject(c.tenant)})
		r.Must(err)
		wantCalls(t, r, before)
		_, err = r.As(Subject(c.tenant)).Try(c.ref, c.endpoint)
		if Reason(err) != c.want || e.GetReason() != string(c.want) || e.GetAllowed() != (c.want == "") {
			t.Errorf("%+v: Issue says %v, and Explain %v", c, err, e)
		}
		Contains(t, e.GetRule()+e.GetFix(), c.says)
	}
}

func TestTenantOperatorSeesNoOtherTenant(t *testing.T) {
	r := New(t, "acme", "globex")
	r.Configure(Credential("acme") + Credential("globex", "cluster-globex", "cluster-acme") + TenantOperator("acme"))
	admin := r.Start().As("admin-acme")
	answers := func(name string) string {
		_, probeErr := admin.Probe(t.Context(), &pb.ProbeRequest{Ref: Ref(name)})
		e, err := admin.Explain(t.Context(), &pb.ExplainRequest{Ref: Ref(name), Endpoint: Endpoint, Issuer: "platform", Subject: Subject("acme")})
		r.Must(err)
		return strings.ReplaceAll(probeErr.Error()+e.GetReason()+e.GetCredential()+e.GetRule()+e.GetFix(), name, "NAME")
	}
	if foreign, absent := answers("globex"), answers("absent"); foreign != absent {
		t.Errorf("another tenant's Credential: %s\nnone at all: %s", foreign, absent)
	}
	status, err := admin.Status(t.Context(), &pb.StatusRequest{})
	r.Must(err)
	if len(status.GetCredentials()) != 1 || strings.Contains(status.String(), "globex") {
		t.Errorf("Status: %v", status)
	}
	wantCalls(t, r, 0)
}

func TestProbeMintsInTheOperatorsName(t *testing.T) {
	r := New(t, "acme").Start()
	probe, err := r.As(Operator).Probe(t.Context(), &pb.ProbeRequest{Ref: Ref("env:MACHINE_ACME")})
	r.Must(err)
	line := r.LastAudit()
	if !probe.GetOk() || !strings.HasPrefix(probe.GetSessionName(), "acme@ops.on-call-") || line.AccessKeyID != probe.GetAccessKeyId() ||
		strings.Contains(probe.String(), "stand-in") {
		t.Errorf("%v, audited as %+v", probe, line)
	}
	if r.As(Subject("acme")).KeyID("acme") == probe.GetAccessKeyId() {
		t.Error("the controller got the probe's session")
	}
}

func TestPaging(t *testing.T) {
	r := New(t)
	want := []string{"a", "b", "c", "d", "e"}
	for i, name := range want {
		subject := []string{Subject("acme"), "system:serviceaccount:cluster-acme:*"}[i%2]
		r.Write("config/"+name+".yaml", Credential(name, Subject(name), subject)+"  tenant: acme\n")
	}
	r.Configure(Credential("other") + TenantOperator("acme"))
	acme, admin := r.Start().As(Subject("acme")), r.As("admin-acme")
	var listed, reported []string
	for token, pages := "", 0; pages == 0 || token != ""; pages++ {
		list, err := acme.ListCredentials(t.Context(), &pb.ListCredentialsRequest{PageSize: 2, PageToken: token})
		r.Must(err)
		status, err := admin.Status(t.Context(), &pb.StatusRequest{PageSize: 2, PageToken: token})
		r.Must(err)
		if token = list.GetNextPageToken(); token != status.GetNextPageToken() || len(list.GetCredentials()) > 2 || pages > 2 {
			t.Fatalf("page %d: %v\n%v", pages, list, status)
		}
		for i, info := range list.GetCredentials() {
			listed, reported = append(listed, info.GetName()), append(reported, status.GetCredentials()[i].GetName())
		}
	}
	if !slices.Equal(listed, want) || !slices.Equal(reported, want) {
		t.Errorf("listed %v, and reported %v", listed, reported)
	}
	if _, err := acme.ListCredentials(t.Context(), &pb.ListCredentialsRequest{PageSize: -1}); Reason(err) != fault.InvalidRequest {
		t.Errorf("a negative size: %v", err)
	}
}
