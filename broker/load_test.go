package broker_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func report(t *testing.T, documents string) *config.Report {
	t.Helper()
	r := New(t)
	r.Configure(documents)
	var report config.Report
	broker.Check(r.BrokerOptions.Config, "MACHINE_", &report)
	return &report
}

// check returns the errors of documents that must have some.
func check(t *testing.T, documents string) error {
	t.Helper()
	err := report(t, documents).Err()
	if err == nil {
		t.Fatalf("no error in:\n%s", documents)
	}
	return err
}

func TestInvalidAWS(t *testing.T) {
	with := func(line string) string { return Credential("acme") + "    " + line + "\n" }
	china := func(oldNew ...string) string { return Credential("acme", append(oldNew, "arn:aws:", "arn:aws-cn:")...) }
	var tags string
	for i := range 51 {
		tags += fmt.Sprintf("k%d: v, ", i)
	}
	for _, c := range []struct{ document, want string }{
		{Credential("acme", "MACHINE_ACME", "AWS"), "spec.from.envRef.name: must begin with MACHINE_"},
		{Credential("acme", "role/acme", "user/acme"), "spec.aws.roleARN: must be the ARN of a role"},
		{Credential("acme", "role/acme", "role/*"), "spec.aws.roleARN: must be the ARN of a role"},
		{china(), "outside the role's partition, aws-cn"},
		{china("eu-central-1.amazonaws.com", "eu-central-1.amazonaws.com.cn"), "outside the role's partition"},
		{china("eu-central-1.amazonaws.com", "cn-north-1.amazonaws.com.cn") + "    regions: [eu-west-1]\n", "regions[0]: eu-west-1 is outside"},
		{Credential("acme", "eu-central-1", "us-gov-west-1"), "outside the role's partition, aws"},
		{Credential("acme", Endpoint, "https://proxy.example"), "spec.aws.regions: is required"},
		{Credential("acme", STSURL, "http://sts.example"), "stsEndpoint: uses plain http"},
		{Credential("acme", STSURL, "https://sts.cn-north-1.amazonaws.com.cn"), "stsEndpoint: is outside"},
		{Credential("acme", "passRoles: []", "passRoles: [nodes]"), "passRoles[0]: must be the ARN of a role"},
		{Credential("acme") + "  ttl: 14m\n", "must be from 15m to 12h"},
		{Credential("acme") + "  ttl: 13h\n", "must be from 15m to 12h"},
		{with(`regions: ["x@tenant.example/#"]`), "regions[0]: must be a region"},
		{with(`regions: ["eu-west-1\nx"]`), "regions[0]: must be a region"},
		{with(`stsRegion: "x@tenant.example/#"`), "stsRegion: must be a region"},
		{with("externalID: a b"), "externalID: must be 2 to 1224"},
		{with("tags: {" + tags + "}"), "tags: has more than AWS's limit of 50"},
		{with("tags: {a: 1, A: 2}"), "differ from another only in case"},
		{with("tags: {a: '*'}"), "letters, digits, spaces"},
		{with("policyARNs: [arn:aws:iam::999999999999:policy/p]"), "a policy of the role's account"},
		{with("policyARNs: [" + strings.Repeat("arn:aws:iam::aws:policy/p, ", 11) + "]"), "limit of 10"},
		{with("policy: {}"), "at least one Statement"},
		{with("policy: {Statement: {Effect: Deny, Action: '*', Resource: '*'}}"), "only denies"},
		{with("policy: {Statement: {Effect: allow, Action: '*', Resource: '*'}}"), "Effect: must be Allow or Deny"},
		{with("policy: {Statement: {Effect: Allow, Action: '*', Resource: '*', Conditions: {}}}"), "Conditions: unknown field"},
		{with("policy: {Statement: {Effect: Allow, Action: '*', Resource: '€'}}"), "outside Latin-1"},
		{with("sourceIPs: []"), "sourceIPs: is empty"},
		{with("sourceIPs: [10.0.0.0/33]"), "sourceIPs[0]: must be an address"},
		{with("sourceVPCEndpoints: [vpc-1]"), "sourceVPCEndpoints[0]"},
		{with("revokerRoleARN: " + Role("path/ACME")), "must be a separate role"},
		{with("revokerRoleARN: arn:aws:iam::999999999999:role/revoker"), "must be in the account of roleARN"},
		{with("maxHopLimit: 0"), "maxHopLimit: must be from 1 to 64"},
	} {
		Contains(t, check(t, c.document).Error(), `credentials.yaml:`, `Credential "acme"`, c.want)
	}
}

func TestWarnings(t *testing.T) {
	for want, documents := range map[string]string{
		"":                          Credential("acme") + Credential("globex"),
		"passRoles: is missing":     Credential("acme", "    passRoles: []\n", ""),
		"any role of the account":   Credential("acme", "passRoles: []", "passRoles: ["+Role("*")+"]"),
		"that is not confined":      Credential("acme", "ec2.", "sts."),
		"in every namespace":        Credential("acme", "cluster-acme", "*"),
		"set stsRegion: us-east-1":  Credential("acme", STSURL, "https://sts.amazonaws.com"),
		`Credential "acme" of tena`: Credential("acme") + Credential("globex", "cluster-globex", "cluster-acme"),
		`Credential "wide" of tena`: Credential("acme") + Credential("wide", "cluster-wide", "*"),
	} {
		r := report(t, documents)
		if r.Err() != nil || (want == "") != (len(r.Warnings()) == 0) {
			t.Errorf("%q: got %v", want, r.All())
		}
		Contains(t, fmt.Sprint(r.Warnings()), want)
	}
}

func TestInvalidDocumentsStopTheStart(t *testing.T) {
	r := New(t)
	r.Configure(Credential("acme", "endpoints", "endpoint") + Credential("globex", "role/", "user/"))
	if _, err := broker.New(t.Context(), r.BrokerOptions); err == nil {
		t.Error("it started")
	} else {
		Contains(t, err.Error(), "did you mean endpoints?", `Credential "globex": spec.aws.roleARN`)
	}
}

func TestBrokenReloadKeepsTheLastGoodSet(t *testing.T) {
	r := New(t, "acme", "globex")
	r.Write("config/admin.yaml", TenantOperator("acme"))
	acme := r.Start().As(Subject("acme"))
	errorsFor := func(subject string) string {
		status, err := r.As(subject).Status(t.Context(), &pb.StatusRequest{})
		r.Must(err)
		return strings.Join(status.GetConfigErrors(), "\n")
	}

	r.Configure(Credential("globex", "roleARN", "role"))
	acme.Get("acme")
	Contains(t, r.Log.String(), "the reload was refused", "spec.aws.role: unknown field")
	Contains(t, r.Metrics(), "credbroker_config_last_reload_successful 0", `credbroker_config_reloads_total{result="refused"} 1`)
	Contains(t, errorsFor(Operator), `Credential "globex": spec.aws.role`)
	if text := errorsFor("admin-acme"); text == "" || strings.Contains(text, "globex") {
		t.Errorf("an operator of acme sees %q", text)
	}

	r.Configure(Credential("globex"))
	acme.Refused("acme", fault.NotAllowed)
	Contains(t, r.Metrics(), "credbroker_config_last_reload_successful 1")
	if text := errorsFor(Operator); text != "" {
		t.Errorf("Status still says %q", text)
	}
}

func TestFollowsFilesAsTheyChange(t *testing.T) {
	r := New(t, "acme", "globex")
	r.Must(os.Remove(r.Path("config/credentials.yaml")))
	r.Mount("config/mounted", map[string]string{"c.yaml": Credential("globex")})
	acme := r.Start().As(Subject("acme"))
	var following sync.WaitGroup
	defer following.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	following.Go(func() { r.Broker.Follow(ctx) })

	await := func(want fault.Reason) {
		t.Helper()
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
			if _, err := acme.Try("acme", Endpoint); Reason(err) == want {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("got %v, want %q", err, want)
			}
		}
	}
	await(fault.NotAllowed)
	r.Mount("config/mounted", map[string]string{"c.yaml": Credential("acme")})
	await("")
	r.Must(os.RemoveAll(r.Path("config/mounted")))
	await(fault.NotAllowed)
	r.Write("config/new/dir/c.yml", Credential("acme")+Credential("unset"))
	await("")
	stop()
	following.Wait()
	Contains(t, r.Log.String(), "set the variable MACHINE_UNSET_ACCESS_KEY_ID")
}
