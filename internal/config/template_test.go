package config

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const sampleTemplate = `apiVersion: credbroker.io/v1
kind: Issuer
metadata: {name: platform}
spec:
  jwt: {issuer: "https://platform.test", audience: credbroker}
---
apiVersion: credbroker.io/v1
kind: CredentialTemplate
metadata: {name: fleet}
spec:
  forEachSecret: {namespace: roots, namePrefix: cluster-}
  credential:
    tenant: $(name)
    callers:
      - {issuer: platform, subject: "system:serviceaccount:$(name):mc"}
    endpoints: [https://api.hetzner.cloud/v1]
    http: {api: hetzner}
`

const (
	sampleSubject  = "system:serviceaccount:$(name):mc"
	sampleEndpoint = "https://api.hetzner.cloud/v1"
	sampleProvider = "http: {api: hetzner}"
	// ownIssuerText replaces sampleProvider.
	ownIssuerText = sampleProvider + `
  issuer:
    jwt: {issuer: "https://$(name).clusters.test", audience: credbroker, jwks: $(annotations.jwks)}`
	ownCallerText = "callers:\n      - {issuer: $(name), subject: \"system:serviceaccount:kube-system:csi\", profile: csi}"
)

func editedTemplate(edits ...string) string {
	return strings.NewReplacer(edits...).Replace(sampleTemplate)
}

func loadTemplate(tb testing.TB, edits ...string) *Template {
	tb.Helper()
	set, err := load(tb, editedTemplate(edits...))
	if err != nil {
		tb.Fatal(err)
	}
	return set.Templates[0]
}

// secretWith has each value both as a label and as an annotation.
func secretWith(name string, values map[string]string) SecretMeta {
	return SecretMeta{Namespace: "roots", Name: name, Labels: values, Annotations: values}
}

func mustYield(tb testing.TB, template *Template, secret SecretMeta) Set {
	tb.Helper()
	var report Report
	set := template.Yield(secret, &report)
	if err := report.Err(); err != nil {
		tb.Fatal(err)
	}
	return set
}

func TestSelects(t *testing.T) {
	template := loadTemplate(t, "cluster-}", `cluster-, matchLabels: {cloud: hetzner, ready: ""}}`)
	labels := map[string]string{"cloud": "hetzner", "ready": "", "other": "x"}
	for name, c := range map[string]struct {
		secret SecretMeta
		want   bool
	}{
		"all of it":              {secretWith("cluster-a", labels), true},
		"another prefix":         {secretWith("clustera", labels), false},
		"another namespace":      {SecretMeta{Namespace: "tenant", Name: "cluster-a", Labels: labels}, false},
		"another value":          {secretWith("cluster-a", map[string]string{"cloud": "aws", "ready": ""}), false},
		"no label for the empty": {secretWith("cluster-a", map[string]string{"cloud": "hetzner"}), false},
		"only annotations":       {SecretMeta{Namespace: "roots", Name: "cluster-a", Annotations: labels}, false},
	} {
		yielded := len(template.Yield(c.secret, &Report{}).Credentials) == 1
		if template.Selects(c.secret) != c.want || yielded != c.want {
			t.Errorf("%s: selected %v and yielded %v, want %v", name, template.Selects(c.secret), yielded, c.want)
		}
	}
	if !template.NeedsAPI() || loadTemplate(t).NeedsAPI() || !loadTemplate(t, "tenant: $(name)", "tenant: $(labels.a)").NeedsAPI() {
		t.Error("NeedsAPI must hold exactly for labels and annotations")
	}
}

func TestAYieldIsAnOrdinaryCredential(t *testing.T) {
	aws := `aws:
      roleARN: arn:aws:iam::$(annotations.example.com/account):role/$(name)
      tags: {owner: $(labels.owner), fixed: x}
      policy: {Statement: [{Effect: Allow, Action: "s3:*", Resource: "arn:aws:s3:::$(name)/${aws:userid}/*"}]}`
	template := loadTemplate(t, sampleProvider, aws, sampleEndpoint, `"https://ec2.$(labels.region).amazonaws.com"`)
	got := mustYield(t, template, SecretMeta{
		Namespace: "roots", Name: "cluster-a",
		Labels:      map[string]string{"owner": "Team_1", "region": "eu-west-1"},
		Annotations: map[string]string{"example.com/account": "012345678901"},
	}).Credentials[0]

	written, err := load(t, strings.NewReplacer(
		"CredentialTemplate", "Credential", "name: fleet", "name: cluster-a",
		"forEachSecret: {namespace: roots, namePrefix: cluster-}\n  credential:",
		"  from: {secretRef: {namespace: roots, name: cluster-a}}",
		"$(name)", "cluster-a", "$(labels.owner)", "Team_1", "$(labels.region)", "eu-west-1",
		"$(annotations.example.com/account)", "012345678901",
	).Replace(editedTemplate(sampleProvider, aws, sampleEndpoint, "https://ec2.$(labels.region).amazonaws.com")))
	if err != nil {
		t.Fatal(err)
	}
	want := written.Credentials[0]
	if diff := cmp.Diff(want.Spec, got.Spec); diff != "" {
		t.Error(diff)
	}
	if got.Source != want.Source || got.Endpoints[0] != want.Endpoints[0] || got.Tenant != "cluster-a" ||
		got.Template != "fleet" || got.Place() != "template fleet for Secret roots/cluster-a" {
		t.Errorf("the yield is %+v", got)
	}
}

func TestADocumentLoadsAsTheSameCredential(t *testing.T) {
	want := mustYield(t, loadTemplate(t), secretWith("cluster-a", nil)).Credentials[0]
	text, err := want.Document()
	if err != nil {
		t.Fatal(err)
	}
	var report Report
	got := parse(input{path: "shown.json"}, text, &report)
	if err := report.Err(); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want.Spec, got.Credentials[0].Spec); diff != "" || got.Credentials[0].Name != want.Name {
		t.Error(diff, got.Credentials[0].Name)
	}
}

func TestTemplatesThatAreRefusedAtLoad(t *testing.T) {
	for _, c := range []struct{ old, with, want string }{
		{sampleSubject, "$(namespace)", "callers[0].subject: has the unknown variable $(namespace)"},
		{sampleSubject, "$(data.token)", "unknown variable $(data.token)"},
		{sampleSubject, "$(labels.)", "unknown variable"},
		{sampleSubject, "$(labels.$(name))", "unknown variable"},
		{sampleSubject, "$(name", "has a $( with no )"},
		{sampleSubject, "$(annotations.kubectl.kubernetes.io/last-applied-configuration)", "holds the Secret's data"},
		{sampleSubject, "ns:$(name)*", "right beside a *"},
		{sampleSubject, "ns:*$(name)", "right beside a *"},
		{sampleSubject, "ns:$(labels.a)$(labels.b)", "or another variable"},
		{sampleSubject, "ns:*-$(name)-*", "has a * on each side"},
		{sampleSubject, "$(name):**", "spec.credential.callers[0].subject: has **"},
		{"tenant: $(name)", "tenant: $(labels.a)$(name)", "or another variable"},
		{"tenant: $(name)", "tenant: Big-$(name)", "spec.credential.tenant: must be a name"},
		{"tenant: $(name)", "from: {ambient: {}}", "spec.credential.from: cannot be set"},
		{"tenant: $(name)", "relayOnly: $(labels.a)", "must be true or false"},
		{"issuer: platform", "issuer: absent", `spec.credential.callers[0].issuer: no Issuer is named "absent"`},
		{"issuer: platform", "issuer: platform, podBound: true", "spec.credential.callers[0]: has podBound"},
		{sampleEndpoint, `"http://$(name).test"`, "spec.credential.endpoints[0]: uses plain http"},
		{sampleEndpoint, `"https://$(name).test/?a"`, "has a query"},
		{sampleProvider, "", "spec.credential: needs exactly one of"},
		{sampleProvider, `aws: {tags: {"$(name)": x}}`, "has a variable in its key"},
		{sampleProvider, `aws: {policy: {"$(name)": x}}`, "has a variable in its key"},
		{sampleProvider, `aws: {passRoles: ["arn:aws:iam::111122223333:role/$(name)*"]}`, "right beside a *"},
		{sampleProvider, ownIssuerText, "has no caller of spec.issuer"},
		{sampleProvider, sampleProvider + "\n  issuer: {x509: {caFile: $(name).crt}}", "caFile: cannot have a variable"},
		{"namespace: roots, ", "", "spec.forEachSecret.namespace: must be a name"},
		{"namePrefix: cluster-", "namePrefix: cluster-*", "namePrefix: must be the start of a name"},
		{"namePrefix: cluster-", "namePrefix: $(name)", "namePrefix: cannot have a variable"},
		{"namePrefix: cluster-", `matchLabels: {a: "x,y"}`, "is not a label"},
		{sampleSubject, strings.Repeat("$(name):", maxBlanks+1), "limit of 256 places"},
	} {
		set, err := load(t, editedTemplate(c.old, c.with))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.80s: got %v, want %q", c.with, err, c.want)
		}
		if c.old != "issuer: platform" && len(set.Templates[0].Yield(secretWith("cluster-a", nil), &Report{}).Credentials) > 0 {
			t.Errorf("%.80s: the invalid template yields", c.with)
		}
	}
}

// Each needs values of a certain form, which the check at load has to find.
func TestTemplatesThatSomeSecretSatisfies(t *testing.T) {
	for _, edits := range [][]string{
		{"tenant: $(name)", "ttl: $(labels.ttl)"},
		{"tenant: $(name)", "caBundle: $(annotations.ca)"},
		{"api: hetzner", "api: $(labels.api)"},
		{`mc"}`, `mc", profile: $(labels.profile)}`},
		{sampleEndpoint, `"https://$(labels.host):$(labels.port)"`},
		{
			sampleEndpoint, `"https://a.test/$(labels.v)"`, sampleProvider,
			"http: {auth: bearer}\n    rules: [{methods: [$(labels.m)], paths: [/v7/servers]}]",
		},
		{sampleSubject, "system:serviceaccount:$(name):$(name)*"},
	} {
		if _, err := load(t, editedTemplate(edits...)); err != nil {
			t.Errorf("%q: %v", edits, err)
		}
	}
}

func TestValuesThatFailTheirSecret(t *testing.T) {
	const shoot = "system:serviceaccount:shoot--$(labels.a)--*:mcm"
	for _, c := range []struct{ old, with, value, want string }{
		{sampleSubject, shoot, "", "the Secret's label a is missing or empty"},
		{sampleSubject, shoot, "a--b", `runs into the "--" that follows`},
		{sampleSubject, shoot, "a-", "must be one literal"},
		{sampleSubject, shoot, "a-b", ""},
		{sampleSubject, shoot, "a\x1b[2J\nb", "must be one literal"},
		{sampleSubject, shoot, "$(name)", "must be one literal"},
		{sampleSubject, shoot, strings.Repeat("a", maxValue+1), "must be one literal"},
		{sampleSubject, "ns:$(labels.a)aba*", "xab", "runs into"},
		{sampleSubject, "ns:*-$(labels.a)", "a-b", `runs into the "-" that precedes`},
		{sampleSubject, "ns:$(labels.a)-$(name)", "a-b", "runs into"},
		{sampleSubject, "ns:$(name)-$(labels.a)", "a-b", ""},
		{sampleSubject, "ns:$(labels.a):$(labels.a)-*", "a-b", ""},
		{sampleSubject, "ns:$(labels.a)", "a.b", ""},
		{sampleSubject, "$(labels.a).hosts.test", "a.b", "has a dot"},
		{sampleSubject, "spiffe://$(labels.a)/mc", "a.b", "has a dot"},
		{sampleEndpoint, "$(annotations.a)", "tenant.test", "the Secret's annotation a has a dot"},
		{sampleEndpoint, `"https://a.test/v1/$(labels.a)"`, "v2.1", ""},
		{sampleEndpoint, `"https://$(labels.a).a.test"`, "a_b", "has no valid host name"},
		{"tenant: $(name)", "tenant: $(labels.a)", "Acme", "spec.tenant: must be a name"},
	} {
		var report Report
		set := loadTemplate(t, c.old, c.with).Yield(secretWith("cluster-a", map[string]string{"a": c.value}), &report)
		got := fmt.Sprint(report.Err())
		if (len(set.Credentials) == 1) != (c.want == "") || !strings.Contains(got, c.want) || strings.Contains(got, "[2J") {
			t.Errorf("%s with %q: got %s, want %q", c.with, c.value, got, c.want)
		}
	}
}

func TestOneReportTakesTheErrorsOfManySecrets(t *testing.T) {
	template := loadTemplate(t, "tenant: $(name)", "tenant: $(labels.a)")
	var report Report
	for _, name := range []string{"cluster-a", "cluster-b", "cluster-*"} {
		template.Yield(secretWith(name, nil), &report)
	}
	good := template.Yield(secretWith("cluster-c", map[string]string{"a": "c"}), &report)
	if len(report.Errors()) != 5 || len(good.Credentials) != 1 {
		t.Errorf("got %d Credentials, and %v", len(good.Credentials), report.Err())
	}
}

func TestATemplateYieldsTheTenantsIssuer(t *testing.T) {
	edits := []string{sampleProvider, ownIssuerText, "callers:", ownCallerText, "tenant: $(name)", "tenant: $(labels.t)"}
	values := map[string]string{"t": "acme", "jwks": `{"keys": ["$(name)"]}`}
	template := loadTemplate(t, edits...)
	set := mustYield(t, template, secretWith("cluster-a", values))
	issuer := set.Issuers[0]
	if issuer.Name != "cluster-a" || issuer.Spec.Tenant != "acme" || issuer.Spec.JWT.Issuer != "https://cluster-a.clusters.test" ||
		string(issuer.JWKS) != values["jwks"] || set.Credentials[0].Spec.Callers[0].Issuer != issuer.Name {
		t.Errorf("the Issuer is %+v", issuer)
	}

	var report Report
	loadTemplate(t, append(edits, ", namePrefix: cluster-", "")...).Yield(secretWith("platform", values), &report)
	if err := fmt.Sprint(report.Err()); !strings.Contains(err, "the tenant's own Issuer would take its place") {
		t.Errorf("a Secret with the name of the platform's Issuer: %s", err)
	}
}

func TestOnlyATemplateInAFileCanNameAFile(t *testing.T) {
	text := editedTemplate(sampleProvider, ownIssuerText, "callers:", ownCallerText)
	text = strings.Replace(text, "jwks: $(annotations.jwks)", "jwksFile: keys", 1)
	dir := t.TempDir()
	for name, content := range map[string]string{"c.yaml": text, "keys": "the keys"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	set, _ := NewLoader(dir).Load(true, &Report{})
	if got := mustYield(t, set.Templates[0], secretWith("cluster-a", nil)).Issuers[0].JWKS; string(got) != "the keys" {
		t.Errorf("the yielded Issuer's keys are %q", got)
	}
	if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), "spec.issuer.jwt.jwksFile") {
		t.Errorf("with no such file: %v", err)
	}

	spec := set.Templates[0].Spec
	var fields map[string]map[string]any
	encoded, _ := json.Marshal(spec)
	if err := json.Unmarshal(encoded, &fields); err != nil {
		t.Fatal(err)
	}
	delete(fields["credential"], "from")
	var report Report
	resource := ParseResource("ns", TemplateKind, "fleet", fields, &report).Templates[0]
	if errs := report.Errors(); len(errs) != 1 || !strings.Contains(errs[0].String(), "spec.issuer.jwt.jwksFile: names a file") {
		t.Errorf("as a resource: %v", errs)
	}
	if yielded := resource.Yield(secretWith("cluster-a", nil), &Report{}); len(yielded.Issuers) > 0 {
		t.Error("a resource that names a file yields")
	}
}

func TestWarningOfAWildcardOverManyTenants(t *testing.T) {
	for subject, want := range map[string]bool{
		"system:serviceaccount:cluster-*:mc":              true,
		"system:serviceaccount:cluster-*:$(name)":         true,
		"spiffe://platform.test/*/mc":                     true,
		"system:serviceaccount:shoot--$(labels.p)--*:mcm": false,
		"system:serviceaccount:$(name):*":                 false,
		"system:serviceaccount:kubermatic:*":              false,
	} {
		var report Report
		parse(input{path: "c.yaml"}, []byte(editedTemplate(sampleSubject, subject)), &report)
		if got := strings.Contains(fmt.Sprint(report.Warnings()), "each root to many tenants"); got != want || report.Err() != nil {
			t.Errorf("%s: %v", subject, report.All())
		}
	}
}

func TestYieldsShareWhatDoesNotVary(t *testing.T) {
	rules := "\n    rules:" + strings.Repeat("\n      - {methods: [GET, POST], paths: [/v1/servers, /v1/images/**]}", 10)
	template := loadTemplate(t, sampleProvider, sampleProvider+rules)
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc) //nolint:gosec // A test's heap is far from overflowing.
	}
	kept := make([]*Credential, 1000)
	before := heap()
	for i := range kept {
		kept[i] = mustYield(t, template, secretWith(fmt.Sprintf("cluster-%d", i), nil)).Credentials[0]
	}
	each := (heap() - before) / len(kept)
	if t.Logf("a yield holds %d bytes", each); each > 1024 {
		t.Error("that is over 1 KiB")
	}
	if a, b := kept[0], kept[1]; a.Spec.HTTP != b.Spec.HTTP || &a.Endpoints[0] != &b.Endpoints[0] {
		t.Error("two yields have their own copies of one provider's spec, or of the endpoints")
	}
	if template.Spec.Credential.HTTP.Auth != "" {
		t.Error("a yield's check wrote to the template")
	}
}

func TestAPrefixOfIAMNamesEndsInAWildcard(t *testing.T) {
	for prefix, isSafe := range map[string]bool{"kubernetes-$(name)": false, "kubernetes-$(name)-": true} {
		text, err := parseText(prefix)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := text.blanks("iamPrefixes"); (err == nil) != isSafe {
			t.Errorf("%s: %v", prefix, err)
		}
	}
}

func TestAPrefixOfIAMNamesTellsNoTenantsApartByCase(t *testing.T) {
	for _, c := range []struct{ field, text, value, want string }{
		{"iamPrefixes", "Kubernetes-$(labels.id)-", "abc", ""},
		{"iamPrefixes", "kubernetes-$(labels.id)-", "aBc", "has a capital"},
		{"iamPrefixes", "kubernetes-$(labels.id)Role", "arole", "runs into"},
		{"subject", "kubernetes-$(labels.id)-*", "aBc", ""},
	} {
		text, err := parseText(c.text)
		if err != nil {
			t.Fatal(err)
		}
		blanks, err := text.blanks(c.field)
		if err != nil {
			t.Fatal(err)
		}
		err = blanks[0].check(c.value)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s in %s: got %v, want %q", c.value, c.text, err, c.want)
		}
	}
}
