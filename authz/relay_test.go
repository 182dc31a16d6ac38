package authz_test

import (
	"net/http"
	"strings"
	"testing"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func TestExplainSaysThatItCannotSeeAnAction(t *testing.T) {
	r := New(t, "acme")
	r.Write("config/more.yaml", Credential("globex")+"  rules: [{actions: [ec2:DescribeVpcs]}]\n")
	e, err := r.Start().As(Operator).Explain(t.Context(), &pb.ExplainRequest{
		Ref: Ref("globex"), Endpoint: Endpoint, Method: http.MethodPost, Issuer: "platform", Subject: Subject("globex"),
	})
	if err != nil || !e.GetAllowed() || !strings.Contains(e.GetRule(), "also judged by its action") {
		t.Errorf("got %v, %v", e, err)
	}
}
