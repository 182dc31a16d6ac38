package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const tenantKeys = `jwt: {issuer: "https://kubernetes.default.svc", audience: for-acme, jwksURL: "https://acme.test/keys"}`

const tenantSample = `{apiVersion: credbroker.io/v1, kind: Issuer, metadata: {name: own}, spec: {tenant: acme, ` + tenantKeys + `}}
---
apiVersion: credbroker.io/v1
kind: Credential
metadata: {name: acme}
spec:
  from: {envRef: {name: MACHINE_ACME}}
  callers: [{issuer: own, subject: driver, profile: csi}]
  endpoints: [https://ec2.eu-central-1.amazonaws.com]
  aws: {roleARN: "arn:aws:iam::111122223333:role/acme"}
---
`

func TestRulesOfATenantsIssuer(t *testing.T) {
	change := func(oldNew ...string) string { return strings.NewReplacer(oldNew...).Replace(tenantSample) }
	listedBy := func(kind, rest string) string {
		return tenantSample + "{apiVersion: credbroker.io/v1, kind: " + kind +
			", metadata: {name: acme}, spec: {callers: [{issuer: own, subject: driver}], " + rest + "}}"
	}
	second := func(oldNew ...string) string {
		return tenantSample + change(append(oldNew, "own", "second", "acme", "globex")...)
	}
	for _, c := range [][2]string{
		{tenantSample, "<nil>"},
		{second(), "<nil>"},
		{second("for-acme", "for-acme", "default.svc", "other.svc"), "<nil>"},
		{second("for-acme", "for-acme"), `Issuer "second": spec.jwt.audience: is also that of Issuer "own"`},
		{change("tenant: acme", "tenant: globex"), `spec.callers[0].issuer: is the Issuer of tenant "globex"`},
		{change("tenant: acme", "tenant: Acme"), "spec.tenant: must be a name"},
		{change(", profile: csi", ""), "spec.callers[0].profile: must be csi"},
		{change("profile: csi", "profile: platform"), "spec.callers[0].profile: must be csi"},
		{change("driver", `"driver-*"`), "spec.callers[0].subject: cannot have a *"},
		{listedBy("Operator", "verbs: [read], tenants: [acme]"), `Operator "acme": spec.callers[0].issuer: is the Issuer of`},
		{listedBy("Bootstrap", "tenant: acme"), `Bootstrap "acme": spec.callers[0].issuer: is the Issuer of`},
		{change(tenantKeys, "kubernetes: {}"), "spec.kubernetes: cannot be a tenant's"},
		{change(tenantKeys, "x509: {caBundle: text}"), "spec.x509: cannot be a tenant's"},
		{change(`, jwksURL: "https://acme.test/keys"`, ""), "discovery would let the tenant"},
		{change("jwksURL", "tokenFile: c.yaml, jwksURL"), "spec.jwt.tokenFile: would send"},
	} {
		if _, err := load(t, c[0]); !strings.Contains(fmt.Sprint(err), c[1]) {
			t.Errorf("want %q, got %v", c[1], err)
		}
	}
}

func TestATemplatesIssuerIsItsTenants(t *testing.T) {
	const text = `apiVersion: credbroker.io/v1
kind: CredentialTemplate
metadata: {name: fleet}
spec:
  forEachSecret: {namespace: roots}
  issuer: {jwt: {issuer: "https://kubernetes.default.svc", audience: for-$(name), jwks: $(annotations.jwks)}}
  credential:
    tenant: of-$(name)
    callers: [{issuer: $(name), subject: driver, profile: csi}]
    endpoints: [https://api.hetzner.cloud/v1]
    http: {api: hetzner}
`
	set, err := load(t, text)
	if err != nil {
		t.Fatal(err)
	}
	var report Report
	secret := SecretMeta{Namespace: "roots", Name: "acme", Annotations: map[string]string{"jwks": "{}"}}
	if yield := set.Templates[0].Yield(secret, &report); report.Err() != nil || yield.Issuers[0].Spec.Tenant != "of-acme" {
		t.Errorf("got %+v, %v", yield, report.Err())
	}
	for _, c := range [][3]string{
		{"for-$(name)", "credbroker", "would be the same for every tenant"},
		{"issuer: {jwt", "issuer: {tenant: other, jwt", "spec.issuer.tenant: cannot be set"},
		{"profile: csi", "profile: platform", "must be csi"},
	} {
		if _, err := load(t, strings.Replace(text, c[0], c[1], 1)); !strings.Contains(fmt.Sprint(err), c[2]) {
			t.Errorf("want %q, got %v", c[2], err)
		}
	}
}

func TestWarningOfTenantsThatShareARoot(t *testing.T) {
	other := strings.NewReplacer("issuer: own", "issuer: platform", "{name: acme}", "{name: globex}",
		"{name: own}, spec: {tenant: acme,", "{name: platform}, spec: {").Replace(tenantSample)
	for _, c := range []struct {
		old, new string
		want     int
	}{
		{"", "", 1},
		{"role/acme", "role/globex", 1},
		{"111122223333", "444455556666", 0},
		{"MACHINE_ACME", "MACHINE_GLOBEX", 0},
		{"  from:", "  tenant: acme\n  from:", 0},
	} {
		dir, text := t.TempDir(), tenantSample+strings.Replace(other, c.old, c.new, 1)
		if err := os.WriteFile(filepath.Join(dir, "c.yaml"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		var report Report
		NewLoader(dir).Load(true, &report)
		warnings := fmt.Sprint(report.Warnings())
		if report.Err() != nil || strings.Count(warnings, "can reach that tenant's volumes") != c.want {
			t.Errorf("%+v: got %s, %v", c, warnings, report.Err())
		}
	}
}

func TestRulesOfPodLabels(t *testing.T) {
	for labels, want := range map[string]string{
		`{app.kubernetes.io/name: ccm, marked: ""}`: "need a kubernetes Issuer",
		"{}":             "podLabels: must have 1 to 16 labels",
		"app=ccm":        "podLabels: must be an object",
		`{app: "ccm-*"}`: "podLabels.app: is not a label",
		`{"a b": ccm}`:   "is not a label",
	} {
		_, err := load(t, strings.Replace(sample, "acme:mc", "acme:mc\n      podLabels: "+labels, 1))
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: want %q, got %v", labels, want, err)
		}
	}
}
