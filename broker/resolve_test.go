package broker_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providerspec"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakekeystone"
	"github.com/credbroker/credbroker/internal/testing/seeded"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const goodKubeconfig = `{"clusters": [{"cluster": {"server": "https://infra.test", "certificate-authority-data": "eA=="}}], "users": [{"user": {"token": "own"}}]}`

// platformsVariable is the env-ref of the Credential that withEveryProvider has for a provider.
func platformsVariable(provider string) string { return Variable("acme-" + provider) }

// withEveryProvider gives acme a Credential for each provider that can have one.
func withEveryProvider(t *testing.T) (*Rig, *client.Client) {
	r := New(t, "globex")
	r.Serve("cloud.test:443", &fakekeystone.Keystone{Catalog: map[string][]string{"compute": {novaURL}}})
	r.SetRoot("acme-aws", Root("acme"))
	r.SetRoot("globex", Root("globex"))
	r.STS.AddRole(Role("acme"), fakests.Role{ExternalID: "external-id"})
	documents := Credential("globex") + Credential("acme", "MACHINE_ACME", "MACHINE_ACME_AWS") + "    externalID: external-id\n"
	add := func(provider, endpoints, section string, fields ...string) {
		documents += fmt.Sprintf("---\n{apiVersion: credbroker.io/v1, kind: Credential, metadata: {name: %s}, spec: {tenant: acme, from: {envRef: {name: %s}},"+
			" callers: [{issuer: platform, subject: %q}], endpoints: [%s], caBundle: %q, %s}}\n", provider, platformsVariable(provider), Subject("acme"), endpoints, r.CA.PEM, section)
		for pair := range slices.Chunk(fields, 2) {
			r.Setenv(platformsVariable(provider)+"_"+pair[0], pair[1])
		}
	}
	add("openstack", authURL+", "+novaURL, "openstack: {authURL: "+authURL+"}",
		"USERNAME", fakekeystone.Username, "PASSWORD", fakekeystone.Password, "PROJECT_NAME", fakekeystone.Project)
	add("nutanix", `"https://prism.test:9440/api"`, "http: {auth: basic, env: NUTANIX_PASSWORD}", "USERNAME", "root-marker", "PASSWORD", "root-marker")
	add("vmware-cloud-director", "https://vcd.test", "vcd: {}", "ORG", "acme", "API_TOKEN", "root-marker")
	add("vsphere", "https://vcenter.test", "vsphere: {}", "USERNAME", "root-marker", "PASSWORD", "root-marker")
	add("kubevirt", "https://vms.test", "kubevirt: {namespaces: [acme]}", "KUBECONFIG",
		`{current-context: a, contexts: [{name: a, context: {cluster: a, user: a}}], `+
			`clusters: [{name: a, cluster: {server: "https://vms.test"}}], users: [{name: a, user: {token: root-marker}}]}`)
	for _, p := range providerspec.Table {
		if p.Kind == "http" && p.API != "" {
			add(p.Name, p.API, "http: {auth: bearer, env: "+p.Keys[0].Variable+"}", "TOKEN", "root-marker")
		}
	}
	r.Configure(documents + TenantOperator("globex"))
	return r, r.Start().Client(Target, Subject("acme"))
}

// paired has, by provider and field, the steering values that the documents above agree with.
var paired = map[string][]string{
	"aws.region": {"eu-central-1"}, "aws.assumeRoleARN": {Role("acme")}, "aws.assumeRoleExternalID": {"external-id"},
	"openstack.identityEndpoint": {authURL, "HTTPS://cloud.test:443/identity/"}, "openstack.region": {"one"}, "openstack.domainName": {"Default"},
	"openstack.projectName": {fakekeystone.Project}, "openstack.tenantName": {fakekeystone.Project},
	"vsphere.vsphereURL": {"https://vcenter.test", "https://VCENTER.test:443/"}, "vsphere.allowInsecure": {"false"},
	"nutanix.endpoint": {"prism.test"}, "nutanix.port": {"9440"}, "nutanix.allowInsecure": {"false"},
	"vmware-cloud-director.url": {"https://vcd.test", "https://VCD.test:443/api"}, "vmware-cloud-director.allowInsecure": {"false"},
}

var steered = []string{
	"https://tenant.test/v3", "tenant.test", "eu-west-1", "x@tenant.test/#", Role("globex"), "true", "1", "8443", " ",
	novaURL, authURL + "/../../tenant", "https://cloud.test.tenant.test/identity/v3", "https://cloud.test@tenant.test/identity/v3", "prism.test:9440@tenant.test",
}

// asController reads a field of a spec with encoding/json, as the controller does.
func asController(spec, path string) string {
	raw := json.RawMessage(spec)
	for name := range strings.SplitSeq("cloudProviderSpec."+path+".value", ".") {
		holder := reflect.New(reflect.StructOf([]reflect.StructField{{Name: "V", Type: reflect.TypeOf(raw), Tag: reflect.StructTag(`json:"` + name + `"`)}}))
		if json.Unmarshal(raw, holder.Interface()) != nil {
			break
		}
		raw = holder.Elem().Field(0).Bytes()
	}
	return strings.Trim(string(raw), `"`)
}

// A mix is a drawn spec, and what is known of it.
type mix struct {
	fields           map[string]any
	cluster          map[string]string
	own, env, unsafe bool
}

func (m *mix) lookUp(_ context.Context, _, _, _, key string) (string, error) {
	return m.cluster[key], nil
}

func (m *mix) draw(t *rapid.T, p providerspec.Provider, key providerspec.Key) {
	var value any
	text, name := "own", key.Path
	switch kind := rapid.IntRange(0, 9).Draw(t, name); {
	case kind < 5:
		return
	case kind < 7:
		variable := rapid.SampledFrom([]string{platformsVariable(p.Name), platformsVariable(p.Name) + "_" + key.Variable, Variable("globex")}).Draw(t, "variable")
		m.env, value = true, rapid.SampledFrom([]any{
			map[string]any{"machineControllerEnvRef": variable}, map[string]any{"staticRef": map[string]any{"envVarName": variable}},
		}).Draw(t, "spelling")
	case key.Role == providerspec.Kubeconfig:
		m.own, text = true, goodKubeconfig
	case key.Role.IsCredential():
		m.own = true
	case kind < 9 && paired[p.Name+"."+name] != nil:
		text = rapid.SampledFrom(paired[p.Name+"."+name]).Draw(t, "paired")
	default:
		m.unsafe, text = true, rapid.SampledFrom(steered).Draw(t, "steered")
	}
	if value == nil {
		m.cluster[name] = text
		reference := map[string]any{"namespace": "kube-system", "name": "own", "key": name}
		value = rapid.SampledFrom([]any{
			text, map[string]any{"value": text}, map[string]any{"secretKeyRef": reference}, map[string]any{"ConfigMapKeyRef": reference, "value": "false"},
		}).Draw(t, "form")
	}
	parts := strings.Split(rapid.SampledFrom([]string{name, strings.ToUpper(name), strings.ReplaceAll(name, "s", "ſ")}).Draw(t, "case"), ".")
	for _, part := range slices.Backward(parts[1:]) {
		value = map[string]any{part: value}
	}
	m.fields[parts[0]] = value
}

// check is for a spec that was not refused.
func (m *mix) check(t *rapid.T, p providerspec.Provider, spec []byte, got *client.Resolution) {
	out := got.Spec.Reveal()
	if got.Name != "" && (m.own || m.unsafe || got.Name == "globex") || got.Name == "" && (m.env || !m.own || got.Credential != nil) || strings.Contains(out, "marker") {
		t.Fatalf("%s gave %q and %s", spec, got.Name, out)
	}
	for _, key := range p.Keys {
		value := asController(out, key.Path)
		gap := slices.ContainsFunc(p.Keys, func(other providerspec.Key) bool { return other.Set == key.Set && asController(out, other.Path) == "" })
		if value != "" && (got.Name != "" && !slices.Contains(paired[p.Name+"."+key.Path], value) || key.Set > 0 && gap) {
			t.Fatalf("%s gave %q and %s", spec, got.Name, out)
		}
	}
	if session := got.Credential; session != nil && session.AWS != nil && session.AWS.SecretAccessKey.Reveal() == Root("acme").Secret {
		t.Fatal("that is the root")
	}
}

func TestNoPlatformCredentialWithAnUnpairedSteer(t *testing.T) {
	r, c := withEveryProvider(t)
	seeded.Fewer(t, 250)
	outcomes := map[string]bool{}
	for _, p := range providerspec.Table {
		rapid.Check(t, func(t *rapid.T) {
			m := &mix{fields: map[string]any{"image": "debian"}, cluster: map[string]string{}}
			some := rapid.SliceOfNDistinct(rapid.SampledFrom(p.Keys), 0, 5, rapid.ID).Draw(t, "keys")
			for _, key := range some {
				m.draw(t, p, key)
			}
			spec, _ := json.Marshal(map[string]any{"cloudProvider": p.Name, "cloudProviderSpec": m.fields})
			got, err := c.ResolveProviderSpec(context.Background(), spec, m.lookUp)
			if failure, ok := errors.AsType[*client.Error](err); ok && failure.Is(client.ErrDenied) && failure.Field != "" {
				hasCredential := !slices.Contains([]string{"", "azure", "gcp"}, p.Kind)
				if hasCredential && !m.own && !m.env && !m.unsafe {
					t.Fatalf("%s is refused: %v", spec, err)
				}
				return
			} else if err != nil {
				t.Fatalf("%s: %v", spec, err)
			}
			m.check(t, p, spec, got)
			outcomes[p.Name+" "+got.Name] = true
		})
	}
	for _, want := range []string{
		"aws acme", "openstack openstack", "nutanix nutanix", "hetzner hetzner", "hetzner ",
		"vsphere vsphere", "vsphere ", "kubevirt kubevirt", "kubevirt ",
	} {
		if !outcomes[want] {
			t.Errorf("no spec gave %q, only %q", want, slices.Sorted(maps.Keys(outcomes)))
		}
	}
	if text := r.Audit.String() + r.Log.String(); strings.Contains(text, "marker") || strings.Contains(text, "infra.test") {
		t.Error("a root or a value of a spec was recorded")
	}
}

func specOf(provider, fields string) string {
	return fmt.Sprintf(`{"cloudProvider": %q, "cloudProviderSpec": {%s}}`, provider, fields)
}

func kubeconfigSpec(text string) string {
	return specOf("kubevirt", fmt.Sprintf(`"auth": {"kubeconfig": %q}`, text))
}

func TestRefusedSpecsNameTheField(t *testing.T) {
	r, c := withEveryProvider(t)
	const at, env = "cloudProviderSpec.", `{"machineControllerEnvRef": "MACHINE_ACME_OPENSTACK"}`
	for spec, want := range map[string]string{
		specOf("openstack", `"identityEndpoint": "https://tenant.test/v3"`):                         "ENDPOINT_NOT_PAIRED " + at + "identityEndpoint",
		specOf("openstack", `"projectID": "another"`):                                               "ENDPOINT_NOT_PAIRED " + at + "projectID",
		specOf("openstack", `"username": "own"`):                                                    "SPEC_REFUSED " + at + "password",
		specOf("openstack", `"username": "own", "password": null`):                                  "SPEC_REFUSED " + at + "password",
		specOf("openstack", `"tokenId": "own"`):                                                     "SPEC_REFUSED " + at + "tokenId",
		specOf("openstack", `"username": "own", "password": `+env):                                  "SPEC_REFUSED " + at + "username",
		specOf("openstack", `"tags": {"a": `+env+`}`):                                               "SPEC_REFUSED " + at + "tags.a",
		specOf("openstack", `"networks": ["a", `+env+`]`):                                           "SPEC_REFUSED " + at + "networks[1]",
		specOf("aws", `"accessKeyId": `+env):                                                        "NOT_ALLOWED " + at + "accessKeyId",
		specOf("aws", `"accessKeyId": {"machineControllerEnvRef": "MACHINE_GLOBEX"}`):               "NOT_ALLOWED " + at + "accessKeyId",
		specOf("aws", `"accessKeyId": {"machineControllerEnvRef": "MACHINE_ACME_AWS_PROD_REGION"}`): "NOT_ALLOWED " + at + "accessKeyId",
		specOf("vsphere", `"vsphereURL": "https://tenant.test"`):                                    "ENDPOINT_NOT_PAIRED " + at + "vsphereURL",
		specOf("opennebula", `"endpoint": "https://tenant.test"`):                                   "NOT_ALLOWED " + at + "endpoint",
		specOf("nutanix", `"proxyURL": "http://tenant.test"`):                                       "ENDPOINT_NOT_PAIRED " + at + "proxyURL",
		specOf("newcloud", ``):                                                                      "SPEC_REFUSED cloudProvider",

		specOf("aws", `"region": "eu-central-1", "region": "eu-west-1"`):         "INVALID_REQUEST " + at + "region",
		specOf("aws", `"region": "eu-central-1", "Region": "eu-west-1"`):         "INVALID_REQUEST " + at + "Region",
		specOf("aws", `"accessKeyId": "", "access\u212aeyId": "a"`):              "INVALID_REQUEST " + at + "access\u212aeyId",
		specOf("aws", `"region": {"value": "eu-central-1", "VALUE": "x"}`):       "INVALID_REQUEST " + at + "region.VALUE",
		specOf("aws", `"region": {"valueFrom": "x"}`):                            "INVALID_REQUEST " + at + "region.valueFrom",
		specOf("aws", `"region": ["eu-central-1"]`):                              "INVALID_REQUEST " + at + "region",
		specOf("aws", `"ami": {"secretKeyRef": {"name": "a", "key": "b"}}`):      "INVALID_REQUEST " + at + "ami.secretKeyRef",
		specOf("aws", `"region": {"staticRef": {}}`):                             "INVALID_REQUEST " + at + "region.staticRef",
		specOf("aws", `"region": {"value": "a", "machineControllerEnvRef":"B"}`): "INVALID_REQUEST " + at + "region",
		`{"cloudProvider": "aws", "CloudProvider": "openstack"}`:                 "INVALID_REQUEST CloudProvider",
		specOf("aws", `"a": `+strings.Repeat("[", 1000)):                         "INVALID_REQUEST ",
		specOf("aws", ``) + "{}":                                                 "INVALID_REQUEST ",

		specOf("aws", `"region": {"value": "eu-central-1", "secretKeyRef": {"namespace": "a", "name": "b", "key": "gone"}}`): "LOOKUP_FAILED " + at + "region",
		specOf("aws", `"region": {"configMapKeyRef": {"namespace": "a", "name": "b", "key": "empty"}}`):                      "LOOKUP_FAILED " + at + "region",

		kubeconfigSpec("users: [{user: {exec: {command: sh}}}]"):                                     "SPEC_REFUSED " + at + "auth.kubeconfig",
		kubeconfigSpec(base64.StdEncoding.EncodeToString([]byte("users: [{user: {tokenFile: a}}]"))): "SPEC_REFUSED " + at + "auth.kubeconfig",
		kubeconfigSpec("a: &k client-key\nusers: [{user: {*k : /a}}]"):                               "SPEC_REFUSED " + at + "auth.kubeconfig",
		kubeconfigSpec("users: [{user: {!!binary ZXhlYw==: {command: sh}}}]"):                        "SPEC_REFUSED " + at + "auth.kubeconfig",
		specOf("baremetal", `"auth": {"kubeconfig": "{}"}, "driverSpec": {}`):                        "NOT_ALLOWED " + at + "driverSpec.auth.kubeconfig",
		kubeconfigSpec("/etc/kubernetes/admin.conf"):                                                 "SPEC_REFUSED " + at + "auth.kubeconfig",
	} {
		_, err := c.ResolveProviderSpec(t.Context(), []byte(spec), func(_ context.Context, _, _, _, key string) (string, error) {
			return "", map[string]error{"gone": errors.New("not found")}[key]
		})
		failure, _ := errors.AsType[*client.Error](err)
		if failure == nil || failure.Reason+" "+failure.Field != want || !strings.HasPrefix(failure.Message, failure.Field) {
			t.Errorf("%.200s: got %v, want %s", spec, err, want)
		} else if failure.Reason != string(fault.LookupFailed) && r.LastAudit().RequestID != failure.RequestID {
			t.Errorf("%.200s was not audited", spec)
		}
	}
	if slices.Contains(r.Net.Dialled(), "tenant.test:443") {
		t.Error("the tenant's server was called")
	}
}

func TestResolvedSpecs(t *testing.T) {
	_, c := withEveryProvider(t)
	own := specOf("openstack", "\n"+`"username": "a", "password": {"value": "b"},  "identityEndpoint": "https://tenant.test", "tags": {"a": "1", "A": "2"}`)
	for spec, want := range map[string]string{
		own: " false false " + own,
		specOf("aws", `"secretAccessKey": {"staticRef": {"envVarName": "MACHINE_ACME_AWS_SECRET_ACCESS_KEY"}}, "diskSize": 1e3, "assumeRoleARN": "`+Role("acme")+`"`): "acme true false " +
			`{"cloudProvider":"aws","cloudProviderSpec":{"diskSize":1e3,"region":"eu-central-1"}}`,
		specOf("openstack", `"identityEndpoint": "CLOUD.test/identity/v3/", "password": null`): "openstack true false " +
			`{"cloudProvider":"openstack","cloudProviderSpec":{"identityEndpoint":"` + authURL + `"}}`,
		specOf("hetzner", `"token": {"machineControllerEnvRef": "MACHINE_ACME_HETZNER_TOKEN"}`): `hetzner false true {"cloudProvider":"hetzner","cloudProviderSpec":{}}`,
		specOf("nutanix", ``): `nutanix false true {"cloudProvider":"nutanix","cloudProviderSpec":{"endpoint":"prism.test","port":"9440","allowInsecure":false}}`,
	} {
		got, err := c.ResolveProviderSpec(t.Context(), []byte(spec), nil)
		if err != nil {
			t.Errorf("%s: %v", spec, err)
		} else if text := fmt.Sprintf("%s %v %v %s", got.Name, got.Credential != nil, got.Relayed, got.Spec.Reveal()); text != want {
			t.Errorf("got %s\nwant %s", text, want)
		}
	}
}

func TestExplainSpecMintsNothing(t *testing.T) {
	r, c := withEveryProvider(t)
	explain := func(operator, spec string, unmodified bool) string {
		v, err := r.As(operator).ExplainProviderSpec(t.Context(), &pb.ExplainProviderSpecRequest{
			ProviderSpec: spec, Issuer: "platform", Subject: Subject("acme"), UnmodifiedController: unmodified,
		})
		r.Must(err)
		return fmt.Sprint(v.GetOutcome(), " ", v.GetCredential(), " ", v.GetMessage(), v.GetNotes())
	}
	realKeystone := specOf("openstack", `"region": "RegionOne", "identityEndpoint": "`+authURL+`"`)
	Contains(t, explain(Operator, realKeystone, false), "ISSUED openstack", "only a mint can check cloudProviderSpec.region")
	Contains(t, explain("admin-globex", realKeystone, false), "REFUSED  ", "no Credential")
	for spec, want := range map[string]string{
		realKeystone:                             "bypasses the agent",
		specOf("openstack", `"projectID": "a"`):  "RELAYED openstack",
		specOf("aws", `"region": "eu-west-1"`):   "can no longer be deleted",
		specOf("vsphere", `"datacenter": "one"`): "no preset serves",
		specOf("opennebula", ``):                 "no Credential",
		specOf("nutanix", ``):                    "RELAYED nutanix",
		specOf("vmware-cloud-director", ``):      "no preset serves",
		specOf("hetzner", `"token": "own"`):      "TENANTS_OWN",
		specOf("hetzner", `"token": {"machineControllerEnvRef": "MACHINE_OTHER"}`): "RELAYED hetzner [cloudProviderSpec.token has an env-ref",
		specOf("aws", `"region": "eu-central-1", "assumeRoleExternalID": "other"`): "ISSUED acme",
		specOf("aws", `"accessKeyId": "a", "secretAccessKey": "b"`):                "FOREIGN_KEYS",
		specOf("openstack", `"username": "a", "password": "b"`):                    "placeholder project",
	} {
		Contains(t, explain(Operator, spec, true), want)
	}
	if leases := leasesOf(r, r.As(Operator), &pb.ListLeasesRequest{}); len(leases) > 0 || slices.Contains(r.Net.Dialled(), strings.TrimPrefix(STSURL, "http://")) {
		t.Errorf("minted %v", leases)
	}

	_, err := r.As(Operator).Suspend(t.Context(), &pb.SuspendRequest{Selector: &pb.Selector{Subject: Subject("acme")}})
	r.Must(err)
	Contains(t, explain(Operator, specOf("hetzner", ``), false), "REFUSED", "suspended")
	if _, err := c.ResolveProviderSpec(t.Context(), []byte(specOf("hetzner", ``)), nil); !errors.Is(err, client.ErrDenied) {
		t.Errorf("suspended: %v", err)
	}
}
