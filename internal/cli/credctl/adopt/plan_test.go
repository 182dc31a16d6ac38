package adopt

import (
	"fmt"
	"testing"

	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/kube"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func planFor(t *testing.T, source string, p Plan) Plan {
	t.Helper()
	var err error
	p.From, err = ParsePattern(source)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestSelecting(t *testing.T) {
	withRig(t, func(r *rig) {
		for _, text := range []string{"a/key-1", "a/key-2", "a/key-3", "b/key-4", "a/other", "a/key-root"} {
			name, err := parseName(text)
			r.Must(err)
			r.cluster.edit(name, func(o *kube.Object) {
				o.SetLabels(values{"name": name.Name})
				if name.Name == "key-root" {
					o.Object["type"] = rootType
				}
			})
		}
		for want, plan := range map[string]Plan{
			"[a/key-1 a/key-2 a/key-3]": planFor(t, "a/key-*", Plan{}),
			"[a/key-2 b/key-4]":         planFor(t, "*/key-*", Plan{Selector: "name notin (key-1, key-3)"}),
			"[a/missing]":               planFor(t, " a/missing\n", Plan{}),
		} {
			names, err := r.adopter.Select(r.t.Context(), plan)
			r.Must(err)
			r.wantEqual(fmt.Sprint(names), want)
		}
	})
}

func TestPlans(t *testing.T) {
	plan := planFor(t, "garden-*/key-*", Plan{
		To: "roots/$(1).$(name)", Labels: []string{"project=$(1)"}, Annotations: []string{"a=$(namespace)=$(2)"},
		TenantKubeconfigs: []string{"$(2).yaml"},
	})
	job, err := plan.Job(Name{"garden-shop", "key-a-b"})
	const want = "{garden-shop/key-a-b roots/shop.key-a-b map[project:shop] map[a:garden-shop=a-b]  [a-b.yaml] true} <nil>"
	if got := fmt.Sprint(job, err); got != want || plan.Check() != nil {
		t.Errorf("got %s, %v", got, plan.Check())
	}
	for want, bad := range map[string]Plan{
		"the same for every Secret":    {To: "roots/one"},
		"--to must be NAMESPACE/NAME":  {To: "$(name)"},
		"$(2) is no variable":          {To: "roots/$(2)"},
		"$(labels.a) is no variable":   {To: "roots/$(1)", Labels: []string{"a=$(labels.a)"}},
		"--label must be KEY=VALUE":    {To: "roots/$(1)", Labels: []string{"a"}},
		"Kubernetes does not allow":    {To: "roots/$(1)", Labels: []string{"a=b c"}},
		"cannot set credbroker.io/ado": {To: "roots/$(1)", Annotations: []string{"credbroker.io/adopted-from=a/b"}},
	} {
		Contains(t, fmt.Sprint(planFor(t, "a/*", bad).Check()), want)
	}
}

func TestSupposingShowsAnOperatorOnlyItsTenants(t *testing.T) {
	withRig(t, func(r *rig) {
		r.Write("config/operator.yaml", TenantOperator("acme")+Credential("globex"))
		r.template(controller, awsSpec+", tenant: $(labels.tenant)")
		suppose := func(subject, name, tenant string) fault.Reason {
			_, err := r.As(subject).ShowCredential(r.t.Context(), &pb.ShowCredentialRequest{
				Ref: Ref("secret:roots/" + name), Suppose: &pb.SecretMetadata{Labels: values{"tenant": tenant}},
			})
			return Reason(err)
		}
		got := fmt.Sprint([]fault.Reason{
			suppose("admin-acme", "new", "acme"), suppose("admin-acme", "new", "globex"), suppose("admin-acme", "new", ""),
			suppose("admin-acme", "globex", "acme"), suppose(Operator, "globex", "acme"),
		})
		r.wantEqual(got, "[ NOT_ALLOWED NOT_ALLOWED  INVALID_REQUEST]")

		r.Write("config/issuers.yaml", `{apiVersion: credbroker.io/v1, kind: Issuer, metadata: {name: own},
  spec: {tenant: acme, jwt: {issuer: "https://own.test", audience: own, jwksFile: jwks.json}}}
---
{apiVersion: credbroker.io/v1, kind: Issuer, metadata: {name: foreign},
  spec: {tenant: globex, jwt: {issuer: "https://foreign.test", audience: foreign, jwksFile: jwks.json}}}`)
		r.template("{issuer: $(labels.issuer), subject: csi}", awsSpec+", tenant: acme")
		for issuer, want := range (values{"own": "[own]", "foreign": "[]", "absent": "[]"}) {
			reply, err := r.As("admin-acme").ShowCredential(r.t.Context(), &pb.ShowCredentialRequest{
				Ref: Ref("secret:roots/new"), Suppose: &pb.SecretMetadata{Labels: values{"issuer": issuer}},
			})
			r.Must(err)
			r.wantEqual(fmt.Sprint(reply.GetTenantIssuers()), want)
		}
	})
}
