package broker_test

import (
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func TestShowIsHeldToTheOperatorsTenants(t *testing.T) {
	r := New(t, "acme", "globex")
	r.Configure(Credential("acme") + Credential("globex") + TenantOperator("acme"))
	admin := r.Start().As("admin-acme")
	reply, err := admin.ShowCredential(t.Context(), &pb.ShowCredentialRequest{Ref: Ref("env:MACHINE_ACME")})
	r.Must(err)
	Contains(t, reply.GetDocument(), `"kind":"Credential"`, Subject("acme"), Role("acme"))
	if strings.Contains(reply.String(), Root("acme").Secret) {
		t.Error("the reply has the root")
	}

	_, foreign := admin.ShowCredential(t.Context(), &pb.ShowCredentialRequest{Ref: Ref("globex")})
	_, absent := admin.ShowCredential(t.Context(), &pb.ShowCredentialRequest{Ref: Ref("absent")})
	if Reason(foreign) != fault.NotAllowed || absent == nil || foreign.Error() != absent.Error() {
		t.Errorf("another tenant's Credential: %v\nnone at all: %v", foreign, absent)
	}
}
