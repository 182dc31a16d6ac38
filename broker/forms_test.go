package broker_test

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakekube"
)

func profileOf(name, tenant string) string {
	return fmt.Sprintf("[%s]\r\naws_access_key_id = %s\r\naws_secret_access_key = %s\r\n", name, Root(tenant).ID, Root(tenant).Secret)
}

var twoProfiles = profileOf("default", "globex") + profileOf("second", "acme")

func wantKeyOf(r *Rig, tenant string) {
	r.TB.Helper()
	r.As(Subject("acme")).Get("acme")
	if got := lastCall(r).KeyID; got != Root(tenant).ID {
		r.TB.Errorf("the broker used %s, want the key of %s", got, tenant)
	}
}

func TestAWholeFileIsARootFromEverySource(t *testing.T) {
	const chosen = "  rootEntry: second\n"
	t.Run("directory", func(t *testing.T) {
		r := New(t, "acme", "globex")
		r.Configure(Credential("acme", FromSecret("acme")...) + chosen)
		r.Mount("secrets/cluster-acme/cloud", map[string]string{"credentials": twoProfiles, "userData": strings.Repeat("x", 2<<20)})
		wantKeyOf(r.Start(), "acme")
	})
	t.Run("API", func(t *testing.T) {
		withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
			c.ApplySecret("cluster-acme", "cloud", SecretType, "credentials", twoProfiles)
			c.Apply(Credential("acme", FromSecret("acme")...))
			r.Start().As(Subject("acme")).Refused("acme", fault.SourceUnavailable)
			Contains(t, statusOf(t, r, "acme").GetSourceError(), "the key credentials", `"default", "second"`, "spec.rootEntry")
			c.Apply(Credential("acme", FromSecret("acme")...) + chosen)
			settleCluster()
			wantKeyOf(r, "acme")
		})
	})
	t.Run("template", func(t *testing.T) {
		withCluster(t, func(_ *testing.T, r *Rig, c *fakekube.Cluster) {
			secret := func(profile string) string {
				return fmt.Sprintf("---\n{apiVersion: v1, kind: Secret, type: %s, data: {credentials: %s},"+
					" metadata: {name: acme, namespace: roots, annotations: {profile: %s}}}\n",
					SecretType, base64.StdEncoding.EncodeToString([]byte(twoProfiles)), profile)
			}
			c.Apply(fleetTemplate() + "    rootEntry: $(annotations.profile)\n" + secret("second"))
			wantKeyOf(r.Start(), "acme")
			c.Apply(secret("default"))
			settleYields()
			wantKeyOf(r, "globex")
		})
	})
}

func TestARefusedFormFailsAlone(t *testing.T) {
	const head = "---\n{apiVersion: credbroker.io/v1, kind: Credential, metadata: {name: acme}, spec: {" +
		"from: {secretRef: {namespace: cluster-acme, name: cloud}}, callers: [{issuer: platform, subject: a}], "
	aws := Credential("acme", FromSecret("acme")...)
	openStack := head + "endpoints: [https://keystone.test/v3], openstack: {authURL: https://keystone.test}}}\n"
	azure := head + "endpoints: [https://management.azure.com], azure: {}}}\n"
	google := head + "endpoints: [https://compute.googleapis.com], gcp: {scopes: [https://www.googleapis.com/auth/compute]}}}\n"
	const login = "[Global]\nusername=ann\npassword=marker\ntenant-name=shop\n"
	const key = `{"type": "service_account", "private_key": "marker", "client_email": "a@b.test", `
	for _, c := range []struct {
		document, key, text string
		want                []string
	}{
		{aws, "credentials", "[a]\naws_access_key_id=marker", []string{"needs aws_secret_access_key", `an AWS credentials file in the key credentials, profile "a"`}},
		{aws, "credentials", profileOf("a", "acme") + "role_arn=marker", []string{"role_arn in line 4", "spec.aws.roleARN"}},
		{openStack, "clouds.yaml", "clouds: {a: {auth: {username: marker}}}", []string{"PASSWORD", "a clouds.yaml in the key clouds.yaml"}},
		{openStack, "clouds.yaml", "clouds: {a: {auth_type: v3oidcpassword}}", []string{"AUTH_TYPE must be", "with auth_type"}},
		{openStack, "clouds.yaml", "clouds: {a: {auth: {system_scope: all}}}", []string{"SYSTEM_SCOPE asks", "with system_scope"}},
		{openStack, "config", login + "trust-id=marker", []string{"TRUST_ID asks", "a cloud.conf in the key config", "trust-id"}},
		{openStack, "cloud.conf", login + "auth-url=https://marker.test", []string{"auth-url in line 5", "spec.openstack.authURL"}},
		{openStack, "clouds.yaml", "\n", []string{"nothing in the key clouds.yaml"}},
		{azure, "azure.json", `{"tenantId": "t", "aadClientId": "marker"}`, []string{"CLIENT_SECRET", "an azure.json in the key azure.json"}},
		{google, "credentialsConfig", `{"type": "external_account"}`, []string{"service_account", "the key credentialsConfig"}},
		{google, "credentials", key + `"token_uri": "https://marker.test"}`, []string{"token_uri", "the key credentials"}},
		{google, "credentials", key + `"universe_domain": "marker.test"}`, []string{"universe_domain"}},
	} {
		r := New(t, "acme", "globex")
		r.Configure(c.document + Credential("globex"))
		r.Mount("secrets/cluster-acme/cloud", map[string]string{c.key: c.text})
		r.Start().As(Subject("globex")).Get("globex")
		status := statusOf(t, r, "acme")
		Contains(t, status.GetSourceError(), c.want...)
		if strings.Contains(status.String()+r.Log.String(), "marker") {
			t.Errorf("a value is shown: %s", status)
		}
	}
}

func TestAVariableMustAgreeWithTheDocument(t *testing.T) {
	r := New(t, "acme")
	r.Configure(Credential("acme"))
	r.Setenv(Variable("acme")+"_ROLE_ARN", Role("globex"))
	r.Start().As(Subject("acme")).Refused("acme", fault.SourceUnavailable)
	Contains(t, statusOf(t, r, "acme").GetSourceError(), "MACHINE_ACME_", "ROLE_ARN names a role")
	r.Setenv(Variable("acme")+"_ROLE_ARN", Role("acme"))
	wantKeyOf(r, "acme")
}

// The version is in leases and in the audit log, so it must outlast an upgrade, and a move to another form.
func TestTheVersionDependsOnTheValuesAlone(t *testing.T) {
	for _, files := range []map[string]string{
		{"accessKeyId": Root("acme").ID, "secretAccessKey": Root("acme").Secret},
		{"credentials": profileOf("default", "acme")},
	} {
		r := New(t, "acme")
		r.Configure(Credential("acme", FromSecret("acme")...))
		r.Mount("secrets/cluster-acme/cloud", files)
		wantKeyOf(r.Start(), "acme")
		Contains(t, statusOf(t, r, "acme").String(), "e198395f245b") // As in the first release.
	}
}
