package broker_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakekube"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// withCluster gives acme and globex a root and a role, but no Credential.
func withCluster(t *testing.T, test func(*testing.T, *Rig, *fakekube.Cluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme", "globex")
		r.Configure("")
		test(t, r, r.UseCluster())
	})
}

// settleCluster gives the broker time to load a change, verify it and write its status.
func settleCluster() { time.Sleep(4500 * time.Millisecond) }

func wantCondition(t *testing.T, c *fakekube.Cluster, kind, name, condition, prefix string, parts ...string) {
	t.Helper()
	got := c.Condition(kind, name, condition)
	if !strings.HasPrefix(got, prefix) {
		t.Fatalf("%s of %s is %q, want %q", condition, name, got, prefix)
	}
	Contains(t, got, parts...)
}

func resourceText(kind, name, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: credbroker.io/v1, kind: %s, metadata: {name: %s}, spec: %s}\n", kind, name, spec)
}

func TestResourceGrantsOnlyWhileValid(t *testing.T) {
	for name, withdraw := range map[string]func(*fakekube.Cluster){
		"deleted": func(c *fakekube.Cluster) { c.Delete("Credential", fakekube.Namespace, "acme") },
		"held by a finalizer": func(c *fakekube.Cluster) {
			c.Apply(Credential("acme", "{name: acme}", `{name: acme, deletionTimestamp: "2000-01-01T00:00:00Z"}`))
		},
		"invalid": func(c *fakekube.Cluster) { c.Apply(Credential("acme", Endpoint, "http://plain.test")) },
		"in another namespace": func(c *fakekube.Cluster) {
			c.Delete("Credential", fakekube.Namespace, "acme")
			c.Apply(Credential("acme", "{name: acme}", "{name: acme, namespace: cluster-acme}"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
				c.Apply(Credential("globex"))
				acme := r.Start().As(Subject("acme"))
				acme.Refused("acme", fault.NotAllowed)
				c.Apply(Credential("acme"))
				settleCluster()
				acme.Get("acme")
				wantCondition(t, c, "Credential", "acme", "Accepted", "True Valid")

				withdraw(c)
				settleCluster()
				acme.Refused("acme", fault.NotAllowed)
				r.As(Subject("globex")).Get("globex")
			})
		})
	}
}

func TestInvalidResourcesSayWhy(t *testing.T) {
	withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		r.Configure(Credential("acme"))
		c.Apply(resourceText("Issuer", "older", "{kubernetes: {}}"))
		time.Sleep(time.Second)
		c.Apply(Credential("acme", "machine-controller", "intruder") + Credential("globex", "issuer: platform", "issuer: absent") +
			resourceText("Issuer", "newer", "{kubernetes: {audience: credbroker}}") +
			resourceText("Issuer", "from-file", "{x509: {caFile: ca.crt}}") +
			resourceText("Operator", "on-call", "{callers: [{issuer: platform, subject: x}], verbs: [read]}") +
			Bootstrap("acme", "issuer: platform", "issuer: newer"))
		r.Start()
		settleCluster()
		wantCondition(t, c, "Issuer", "older", "Accepted", "True")
		for _, want := range [][3]string{
			{"Credential", "acme", "in --config"},
			{"Credential", "globex", `no Issuer is named "absent"`},
			{"Issuer", "newer", `the same callers as Issuer "older"`},
			{"Issuer", "from-file", "names a file"},
			{"Operator", "on-call", "in --config"},
			{"Bootstrap", "acme", `no Issuer is named "newer"`},
		} {
			wantCondition(t, c, want[0], want[1], "Accepted", "False Invalid", want[2])
		}
		wantCondition(t, c, "Credential", "globex", "Verified", "False Invalid")
		Contains(t, r.Metrics(), "credbroker_invalid_resources 6")
		r.As(Subject("acme")).Get("acme")
		r.As("system:serviceaccount:cluster-acme:intruder").Refused("acme", fault.NotAllowed)

		c.Apply(resourceText("Issuer", "absent", "{kubernetes: {audience: other}}"))
		settleCluster()
		wantCondition(t, c, "Credential", "globex", "Verified", "True")
	})
}

func TestResourcesChangeWhileFilesAreBroken(t *testing.T) {
	withCluster(t, func(_ *testing.T, r *Rig, c *fakekube.Cluster) {
		r.Start().Configure("kind: [")
		c.Apply(Credential("acme") + TenantOperator("acme"))
		settleCluster()
		r.As(Subject("acme")).Get("acme")
		_, err := r.As("admin-acme").Status(r.TB.Context(), &pb.StatusRequest{})
		r.Must(err)
	})
}

func TestResourcesOutlastAnOutage(t *testing.T) {
	withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		c.Fail(fakekube.ErrNotFound, "bootstraps") // That CRD may be absent.
		c.Apply(Credential("acme"))
		acme := r.Start().As(Subject("acme"))
		settleCluster()
		c.Fail(fakekube.ErrDown, "credentials")
		c.Delete("Credential", fakekube.Namespace, "acme")
		time.Sleep(time.Minute)
		acme.Get("acme")
		Contains(t, r.Metrics(), "credbroker_failing_kubernetes_watches 1")

		_, err := broker.New(t.Context(), broker.Options{Cluster: c.Client, CRDNamespace: fakekube.Namespace, Store: r.OpenStore()})
		Contains(t, fmt.Sprint(err), "listing the Credentials", "CRDs are installed")

		c.Fail(nil, "credentials")
		time.Sleep(16 * time.Second)
		acme.Refused("acme", fault.NotAllowed)
		Contains(t, r.Metrics(), "credbroker_failing_kubernetes_watches 0")
	})
}

func applyAWSRoot(r *Rig, c *fakekube.Cluster, secretType string, key fakests.Key) {
	r.STS.AddKey(key)
	c.ApplySecret("cluster-acme", "cloud", secretType, "accessKeyId", key.ID, "secretAccessKey", key.Secret)
}

func TestSecretIsFollowed(t *testing.T) {
	withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		r.Configure(Credential("acme", FromSecret("acme")...))
		c.Fail(fakekube.ErrForbidden, "secrets")
		acme := r.Start().As(Subject("acme"))
		unavailable := func(why string) {
			t.Helper()
			time.Sleep(time.Second)
			acme.Refused("acme", fault.SourceUnavailable)
			Contains(t, r.LastAudit().Detail, why)
		}
		mintsWith := func(key fakests.Key) {
			t.Helper()
			time.Sleep(time.Second)
			acme.Get("acme")
			if calls := r.STS.Calls(); calls[len(calls)-1].KeyID != key.ID {
				t.Fatalf("the last mint did not use %s", key.ID)
			}
		}
		unavailable("add a RoleBinding")
		c.Fail(nil, "secrets")
		c.ApplySecret("cluster-acme", "another", SecretType, "accessKeyId", "x", "secretAccessKey", "x")
		unavailable("does not exist")
		applyAWSRoot(r, c, "Opaque", Root("acme"))
		unavailable("has the wrong type")
		applyAWSRoot(r, c, SecretType, Root("acme"))
		mintsWith(Root("acme"))
		applyAWSRoot(r, c, SecretType, Root("rotated"))
		mintsWith(Root("rotated"))

		c.Fail(fakekube.ErrDown, "secrets")
		time.Sleep(time.Hour)
		mintsWith(Root("rotated"))
		Contains(t, r.Metrics(), "credbroker_failing_kubernetes_watches 1")
		c.Fail(nil, "secrets")
		time.Sleep(16 * time.Second)
		c.Delete("Secret", "cluster-acme", "cloud")
		unavailable("does not exist")

		r.Configure("")
		lists := c.Calls("list", "secrets")
		time.Sleep(time.Hour)
		if c.Calls("list", "secrets") != lists {
			t.Error("a Secret that no Credential names is still followed")
		}
	})
}

func TestSecretOfAnotherType(t *testing.T) {
	for _, named := range []bool{true, false} {
		withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
			document, want := Credential("acme", FromSecret("acme")...), "credbroker_secrets_of_wrong_type 1"
			r.BrokerOptions.AnySecretType = !named
			if named {
				document = strings.Replace(document, "name: cloud", "name: cloud, type: Opaque", 1)
				want = "credbroker_secrets_of_wrong_type 0"
			}
			r.Configure(document)
			applyAWSRoot(r, c, "Opaque", Root("acme"))
			r.Start().As(Subject("acme")).Get("acme")
			Contains(t, r.Metrics(), want)
		})
	}
}

// The limit of Credentials takes too long to reach here. An e2e test does that.
func TestIssuerLimitHoldsForFilesAndResources(t *testing.T) {
	withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		issuer := func(name string) string {
			return resourceText("Issuer", name, "{kubernetes: {audience: "+name+"}}")
		}
		var files strings.Builder
		for i := range 10_000 - 2 { // The Rig has one of its own.
			files.WriteString(issuer(fmt.Sprint("file-", i)))
		}
		r.Configure(files.String())
		c.Apply(issuer("older"))
		time.Sleep(time.Second)
		c.Apply(issuer("newer"))
		r.Start()
		settleCluster()
		wantCondition(t, c, "Issuer", "older", "Accepted", "True")
		wantCondition(t, c, "Issuer", "newer", "Accepted", "False", "limit of 10000 Issuers")

		c.Delete("Issuer", fakekube.Namespace, "older")
		settleCluster()
		wantCondition(t, c, "Issuer", "newer", "Accepted", "True")
	})
}
