package broker_test

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/ref"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakekube"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// fleetTemplate serves the tenant that each Secret in the namespace "roots" is named for.
func fleetTemplate(oldNew ...string) string {
	return strings.NewReplacer(oldNew...).Replace(fmt.Sprintf(`---
apiVersion: credbroker.io/v1
kind: CredentialTemplate
metadata: {name: fleet}
spec:
  forEachSecret: {namespace: roots}
  credential:
    callers: [{issuer: platform, subject: %q}]
    endpoints: [%s]
    aws: {roleARN: %q, stsEndpoint: %q, passRoles: []}
`, Subject("$(name)"), Endpoint, Role("$(name)"), STSURL))
}

// rootSecret is a tenant's Secret in the namespace "roots".
func rootSecret(tenant string, key fakests.Key, oldNew ...string) string {
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	return strings.NewReplacer(oldNew...).Replace(fmt.Sprintf(`---
{apiVersion: v1, kind: Secret, metadata: {name: %s, namespace: roots, labels: {}}, type: %s,
  data: {accessKeyId: %s, secretAccessKey: %s}}
`, tenant, SecretType, encode(key.ID), encode(key.Secret)))
}

func tenantSecret(tenant string, oldNew ...string) string {
	return rootSecret(tenant, Root(tenant), oldNew...)
}

// settleYields is how soon a change must take effect.
func settleYields() { time.Sleep(2 * time.Second) }

// failures returns each name that an operator's status has an error for, and the errors. It asks in the smallest pages.
func failures(r *Rig, operator string) (names, errs string) {
	r.TB.Helper()
	var all []string
	caller := r.As(operator)
	for request := (&pb.StatusRequest{PageSize: 1}); ; {
		page, err := caller.Status(r.TB.Context(), request)
		r.Must(err)
		errs += strings.Join(page.GetInvalidResources(), "\n")
		for _, c := range page.GetCredentials() {
			if c.GetSourceError() != "" {
				all, errs = append(all, c.GetName()), errs+c.GetSourceError()+"\n"
			}
		}
		request.PageToken = page.GetNextPageToken()
		if request.GetPageToken() == "" {
			return strings.Join(all, " "), errs
		}
	}
}

func wantSecrets(t *testing.T, r *Rig, good, bad int) {
	t.Helper()
	Contains(t, r.Metrics(),
		fmt.Sprintf("credbroker_template_secrets{state=\"good\"} %d\n", good),
		fmt.Sprintf("credbroker_template_secrets{state=\"bad\"} %d\n", bad))
}

func TestTemplateFollowsItsSecrets(t *testing.T) {
	withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		c.Apply(fleetTemplate() + tenantSecret("acme") +
			fleetTemplate("name: fleet", "name: other", "namespace: roots", "namespace: roots, namePrefix: other-"))
		acme, globex := r.Start().As(Subject("acme")), r.As(Subject("globex"))
		first := acme.KeyID("acme") // There was no wait, so a restart refuses nobody.
		globex.Refused("globex", fault.NotAllowed)

		c.Apply(tenantSecret("globex"))
		settleYields()
		globex.Get("secret:roots/globex")
		globex.Refused("acme", fault.NotAllowed)
		globex.Refused("secret:roots/acme", fault.NotAllowed)

		loaded := func() time.Time {
			status, err := r.As(Operator).Status(t.Context(), &pb.StatusRequest{})
			r.Must(err)
			return status.GetConfigLoadedAt().AsTime()
		}
		before := loaded()
		r.STS.AddKey(Root("rotated"))
		c.Apply(rootSecret("globex", Root("rotated"), "labels: {}", "labels: {unread: label}"))
		settleYields()
		globex.Get("globex")
		if lastCall(r).KeyID != Root("rotated").ID || !loaded().Equal(before) {
			t.Error("new data must rotate the root, and load nothing")
		}

		c.Delete("Secret", "roots", "globex")
		settleYields()
		globex.Refused("globex", fault.NotAllowed)
		if acme.KeyID("acme") != first {
			t.Error("another tenant's changes have cost acme its session")
		}
		c.Fail(fakekube.ErrForbidden, "credentialtemplates")
		settleYields()
		acme.Get("acme")
		Contains(t, r.Metrics(), "credbroker_failing_kubernetes_watches 1")
		if watches, lists := c.Calls("watch", "secrets"), c.Calls("list", "secrets"); watches != 1 || lists != 1 {
			t.Errorf("%d watches and %d lists of Secrets, want one of each", watches, lists)
		}
	})
}

func TestTemplateChangesForAllItsSecrets(t *testing.T) {
	withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		c.Apply(tenantSecret("acme", "labels: {}", "labels: {tier: gold}") + tenantSecret("globex"))
		acme, globex := r.Start().As(Subject("acme")), r.As(Subject("globex"))
		c.Apply(fleetTemplate())
		settleYields()
		first := acme.KeyID("acme")
		globex.Get("globex")

		c.Apply(fleetTemplate("namespace: roots", "namespace: roots, matchLabels: {tier: gold}"))
		settleYields()
		globex.Refused("globex", fault.NotAllowed)
		if acme.KeyID("acme") != first {
			t.Error("acme was dropped while its label was being fetched")
		}
		c.Apply(tenantSecret("acme") + tenantSecret("globex", "labels: {}", "labels: {tier: gold}"))
		settleYields()
		acme.Refused("acme", fault.NotAllowed)
		globex.Get("globex")

		c.Delete("CredentialTemplate", fakekube.Namespace, "fleet")
		settleYields()
		globex.Refused("globex", fault.NotAllowed)
		wantSecrets(t, r, 0, 0)
		lists := c.Calls("list", "secrets")
		time.Sleep(10 * time.Minute)
		if c.Calls("list", "secrets") != lists {
			t.Error("a namespace that no template names is still followed")
		}
	})
}

func TestBadSecretFailsAlone(t *testing.T) {
	withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		r.Configure(TenantOperator("acme") + TenantOperator("globex"))
		of := func(tenant string, more ...string) []string {
			return append(more, "labels: {}", "labels: {tenant: "+tenant+", role: "+tenant+"}")
		}
		c.Apply(fleetTemplate("  credential:", "  credential:\n    tenant: $(labels.tenant)", "role/$(name)", "role/$(labels.role)") +
			tenantSecret("acme", of("acme")...) +
			tenantSecret("acme-opaque", of("acme", SecretType, "Opaque")...) +
			tenantSecret("globex", of("globex", "secretAccessKey", "misspelt")...) +
			tenantSecret("globex-no-role", "labels: {}", "labels: {tenant: globex}") +
			tenantSecret("nobodys"))
		r.Start().As(Subject("acme")).Get("acme")
		r.As(Subject("acme-opaque")).Refused("acme-opaque", fault.NotAllowed)
		time.Sleep(10 * time.Minute) // The Secrets are listed again in that time.
		wantSecrets(t, r, 1, 4)
		wantCondition(t, c, "CredentialTemplate", "fleet", "Accepted", "True Valid")
		wantCondition(t, c, "CredentialTemplate", "fleet", "Yielded", "False BadSecrets 1 good, 4 bad", "acme-opaque")
		for operator, want := range map[string][]string{
			Operator:       {"acme-opaque globex globex-no-role nobodys", "label tenant is missing"},
			"admin-acme":   {"acme-opaque", "has the wrong type"},
			"admin-globex": {"globex globex-no-role", "needs a key SECRET_ACCESS_KEY", "label role is missing"},
		} {
			names, errs := failures(r, operator)
			if names != want[0] {
				t.Errorf("%s sees %q fail, want %q", operator, names, want[0])
			}
			Contains(t, errs, want[1:]...)
		}
		for _, cause := range []string{"has the wrong type", "needs a key", "label role is missing"} {
			lines := slices.DeleteFunc(strings.Split(r.Log.String(), "\n"), func(line string) bool {
				return !strings.Contains(line, cause) || strings.Contains(line, "nobodys")
			})
			if len(lines) != 1 {
				t.Errorf("%q is logged %d times: %q", cause, len(lines), lines)
			}
		}
		if strings.Contains(r.Log.String(), "root/marker") {
			t.Error("a root is in the log")
		}

		c.Apply(tenantSecret("globex", of("globex")...))
		for _, name := range []string{"acme-opaque", "globex-no-role", "nobodys"} {
			c.Delete("Secret", "roots", name)
		}
		settleCluster()
		wantSecrets(t, r, 2, 0)
		wantCondition(t, c, "CredentialTemplate", "fleet", "Yielded", "True AllGood 2 good, 0 bad")
	})
}

func TestWhoGetsASecretsName(t *testing.T) {
	withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		second := fleetTemplate("name: fleet", "name: second", "namespace: roots", "namespace: roots, namePrefix: glo")
		r.Configure(fleetTemplate() + second + Credential("acme", "machine-controller", "written"))
		c.Apply(tenantSecret("acme") + tenantSecret("globex"))
		acme, globex := r.Start().As(Subject("acme")), r.As(Subject("globex"))
		acme.Refused("acme", fault.NotAllowed)
		r.As("system:serviceaccount:cluster-acme:written").Get("acme")
		globex.Refused("globex", fault.NotAllowed)
		_, errs := failures(r, Operator)
		Contains(t, errs, `is also yielded by CredentialTemplate "second"`)
		wantSecrets(t, r, 0, 1)
		Contains(t, r.Metrics(), `credbroker_template_secrets{state="overridden"} 1`)

		r.Configure(fleetTemplate())
		settleYields()
		acme.Get("acme")
		globex.Get("globex")
		wantSecrets(t, r, 2, 0)

		// A written Credential with the very same spec must outlast the template.
		r.Configure(Credential("acme", "envRef: {name: MACHINE_ACME}", "secretRef: {namespace: roots, name: acme}"))
		settleYields()
		acme.Get("acme")
		globex.Refused("globex", fault.NotAllowed)
	})
}

func TestYieldWaitsForItsIssuer(t *testing.T) {
	withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		c.Apply(fleetTemplate("issuer: platform", "issuer: $(labels.seed)") + tenantSecret("acme", "labels: {}", "labels: {seed: east}"))
		_, errs := failures(r.Start(), Operator)
		Contains(t, errs, `no Issuer is named "east"`)
		wantSecrets(t, r, 0, 1)
		c.Apply(resourceText("Issuer", "east", "{kubernetes: {}}"))
		settleYields()
		wantSecrets(t, r, 1, 0)
		c.Delete("Issuer", fakekube.Namespace, "east")
		settleYields()
		wantSecrets(t, r, 0, 1)
	})
}

func TestReplicaThatStartsInAnOutageIsNotReady(t *testing.T) {
	withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		r.Configure(fleetTemplate())
		c.Apply(tenantSecret("acme"))
		c.Fail(errors.New("the API server is down"), "secrets")
		if code, _ := r.Start().Get("/readyz"); code == http.StatusOK {
			t.Error("a replica that knows no tenant is ready")
		}
		c.Fail(nil, "secrets")
		time.Sleep(time.Minute)
		if code, why := r.Get("/readyz"); code != http.StatusOK {
			t.Error(why)
		}
	})
}

func TestYieldsOutlastAnOutage(t *testing.T) {
	withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		r.Configure(fleetTemplate())
		c.Fail(fakekube.ErrNotFound, "credentialtemplates") // That CRD may be absent.
		c.Fail(fakekube.ErrForbidden, "secrets")
		c.Apply(tenantSecret("acme") + tenantSecret("globex"))
		acme, globex := r.Start().As(Subject("acme")), r.As(Subject("globex"))
		if code, _ := r.Get("/readyz"); code != http.StatusOK {
			t.Error("a list that has failed keeps the broker from being ready")
		}
		_, errs := failures(r, Operator)
		Contains(t, errs, "add a RoleBinding")
		Contains(t, r.Log.String(), "add a RoleBinding")
		Contains(t, r.Metrics(), "credbroker_failing_templates 1", "credbroker_failing_kubernetes_watches 0")
		c.Fail(nil, "secrets")
		time.Sleep(16 * time.Second)
		Contains(t, r.Metrics(), "credbroker_failing_templates 0")

		c.Fail(fakekube.ErrDown, "secrets")
		c.Delete("Secret", "roots", "globex")
		time.Sleep(time.Minute)
		acme.Get("acme")
		globex.Get("globex")
		Contains(t, r.Metrics(), "credbroker_failing_templates 1")
		r.Configure(fleetTemplate("  credential:", "  credential:\n    suspended: true"))
		settleYields()
		acme.Refused("acme", fault.Suspended)
		r.Configure(fleetTemplate())
		c.Fail(nil, "secrets")
		time.Sleep(16 * time.Second)
		acme.Get("acme")
		globex.Refused("globex", fault.NotAllowed)

		c.Fail(fakekube.ErrForbidden, "secrets")
		time.Sleep(16 * time.Second)
		acme.Refused("acme", fault.SourceUnavailable)
		c.Fail(nil, "secrets")
		time.Sleep(16 * time.Second)
		acme.Get("acme")
		wantSecrets(t, r, 1, 0)
	})
}

func TestAnEditThatReadsAnotherLabelWaitsForAList(t *testing.T) {
	withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		c.Apply(fleetTemplate() + tenantSecret("acme", "labels: {}", "labels: {tier: gold}") + tenantSecret("globex"))
		acme, globex := r.Start().As(Subject("acme")), r.As(Subject("globex"))
		settleYields()
		acme.Get("acme")

		c.Fail(fakekube.ErrDown, "secrets")
		c.Apply(fleetTemplate("namespace: roots", "namespace: roots, matchLabels: {tier: gold}"))
		time.Sleep(time.Minute)
		acme.Get("acme")
		wantCondition(t, c, "CredentialTemplate", "fleet", "Yielded", "False CannotList")
		Contains(t, r.Metrics(), "credbroker_failing_templates 1")

		c.Fail(nil, "secrets")
		time.Sleep(16 * time.Second)
		acme.Get("acme")
		globex.Refused("globex", fault.NotAllowed)
	})
}

func TestNotReadyBeforeTheFirstList(t *testing.T) {
	withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		r.Configure(fleetTemplate())
		c.Apply(tenantSecret("acme"))
		r.BrokerOptions.CRDNamespace = ""
		answer := c.Hold("secrets")
		r.Start()
		if code, _ := r.Get("/readyz"); code == http.StatusOK {
			t.Error("the broker is ready with no list")
		}
		answer()
		settleYields()
		if code, body := r.Get("/readyz"); code != http.StatusOK {
			t.Error(body)
		}
		r.As(Subject("acme")).Get("acme")
	})
}

func TestTemplatesConditionIsWrittenSeldom(t *testing.T) {
	withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		c.Apply(fleetTemplate())
		r.Start()
		for i := range 60 {
			c.Apply(tenantSecret(fmt.Sprint("tenant-", i)))
			time.Sleep(250 * time.Millisecond)
		}
		time.Sleep(time.Minute)
		wantCondition(t, c, "CredentialTemplate", "fleet", "Yielded", "True AllGood 60 good, 0 bad")
		if writes := c.Calls("patch", "credentialtemplates"); writes > 7 {
			t.Errorf("60 Secrets in 15 seconds caused %d writes", writes)
		}
	})
}

func TestTemplateOverMountedSecrets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme", "globex")
		r.Configure(fleetTemplate() + fleetTemplate("name: fleet", "name: by-label", "roots}", "roots, matchLabels: {a: b}}"))
		acme, globex := r.Start().As(Subject("acme")), r.As(Subject("globex"))
		_, errs := failures(r, Operator)
		Contains(t, errs, "by-label", "a mounted Secret has no labels")

		time.Sleep(10 * time.Second)
		r.Mount("secrets/roots/acme", map[string]string{"accessKeyId": Root("acme").ID, "secretAccessKey": Root("acme").Secret})
		settleYields()
		acme.Get("acme")

		// In a projected volume, each Secret's directory is a link through ..data.
		time.Sleep(10 * time.Second)
		r.Write("secrets/roots/..2000/globex/accessKeyId", Root("globex").ID)
		r.Write("secrets/roots/a-file", "")
		r.Must(os.Symlink("..2000", r.Path("secrets/roots/..data")))
		r.Must(os.Symlink(filepath.Join("..data", "globex"), r.Path("secrets/roots/globex")))
		settleYields()
		wantSecrets(t, r, 1, 1)
		r.Write("secrets/roots/..2000/globex/secretAccessKey", Root("globex").Secret)
		globex.Get("globex")
		settleYields()
		wantSecrets(t, r, 2, 0)

		r.Must(os.RemoveAll(r.Path("secrets/roots/acme")))
		r.Must(os.Remove(r.Path("secrets/roots/..2000/globex/accessKeyId")))
		settleYields()
		acme.Refused("acme", fault.NotAllowed)
		time.Sleep(32 * time.Second)
		wantSecrets(t, r, 0, 1)
	})
}

func TestStatusNamesATemplateThatSelectsNoSecret(t *testing.T) {
	withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		c.Apply(fleetTemplate("namespace: roots", "namespace: rots") + tenantSecret("acme"))
		r.Start()
		warnings := func() string {
			status, err := r.As(Operator).Status(t.Context(), &pb.StatusRequest{})
			r.Must(err)
			if invalid := status.GetInvalidResources(); invalid != nil {
				t.Errorf("a valid template is listed as invalid: %q", invalid)
			}
			return strings.Join(status.GetWarnings(), "\n")
		}
		Contains(t, warnings(), "fleet", `selects no Secret in the namespace "rots"`)
		c.Apply(fleetTemplate())
		settleYields()
		if errs := warnings(); errs != "" {
			t.Error(errs)
		}
	})
}

func TestCheckWarnsOfWhatTemplatesYield(t *testing.T) {
	withIssuer := fleetTemplate("callers: [", `callers: [{issuer: "$(name)", subject: csi, profile: csi}, `, "  credential:",
		`  issuer: {jwt: {issuer: "https://$(name).test", audience: a, jwksURL: "https://$(name).test/keys"}}`+"\n  credential:")
	neighbour := strings.NewReplacer("cluster-acme, name: cloud", "roots, name: acme", "{name: acme}", "{name: globex}").
		Replace(Credential("acme", FromSecret("acme")...)) + "  tenant: globex\n"
	for _, c := range []struct{ documents, want string }{
		{withIssuer, ""},
		{withIssuer + neighbour, `is also the root of Credential "globex"`},
		{fleetTemplate("namespace: roots", "namespace: rots"), `selects no Secret in the namespace "rots"`},
	} {
		r := New(t)
		r.Configure(c.documents)
		r.Write("secrets/roots/acme/accessKeyId", "")
		var report config.Report
		broker.CheckWithSecrets(r.Path("config"), r.Path("secrets"), "MACHINE_", &report, &report)
		r.Must(report.Err())
		got := fmt.Sprint(report.Warnings())
		if !strings.Contains(got, c.want) || c.want == "" && len(report.Warnings()) > 0 {
			t.Errorf("got %s, want %q", got, c.want)
		}
	}
}

func TestExplainPointsToTheSecretsThatFail(t *testing.T) {
	r := New(t)
	r.Configure(fleetTemplate())
	_, policy := broker.Check(r.Path("config"), "MACHINE_", &config.Report{})
	explanation, err := policy.Explain(nil,
		authz.Question{Issuer: "platform", Subject: Subject("acme"), Ref: ref.Ref{Name: "acme"}, Endpoint: Endpoint})
	r.Must(err)
	Contains(t, explanation.Fix, "credctl status --failing")
}
