package broker_test

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"testing"

	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakeoauth"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func TestGoogleSpecsKeepToTheCredentialsProject(t *testing.T) {
	keys := []string{"serviceAccount", fakeoauth.ProjectKey("machines", "acme")}
	for _, rest := range []string{onGoogle, "relayOnly: true, " + onGoogle, onGoogle + "projectID: acme"} {
		withBearer(t, fromSecret, rest, keys, func(t *testing.T, r bearerRig) {
			for project, want := range map[string]bool{"": true, "acme": true, "globex": false, "acme/../globex": false} {
				_, err := r.acme.ResolveProviderSpec(t.Context(), []byte(specOf("gce", `"projectID": "`+project+`"`)), nil)
				if (err == nil) != want {
					t.Errorf("%s, with the project %q: %v", rest, project, err)
				} else if err != nil {
					Contains(t, err.Error(), "cloudProviderSpec.projectID is not the project of")
				}
			}
		})
	}
}

func TestEveryNameOfTheControllersIsKnown(t *testing.T) {
	_, c := withEveryProvider(t)
	for spec, want := range map[string]string{
		specOf("packet", ``):                                   "equinixmetal",
		specOf("packet", `"apiKey": "own"`):                    "",
		specOf("packet", `"token": "own"`):                     "",
		specOf("edge", ``):                                     "",
		specOf("fake", `"passValidation": true`):               "",
		`{"cloudProvider": "external"}`:                        "",
		`{"cloudProvider": "edge", "cloudProviderSpec": null}`: "",
	} {
		got, err := c.ResolveProviderSpec(t.Context(), []byte(spec), nil)
		if err != nil || got.Name != want || got.Credential != nil {
			t.Errorf("%s: got %+v, %v", spec, got, err)
		}
	}
}

func TestPredictionsBehindAnInterceptingAgent(t *testing.T) {
	r := New(t, "globex")
	documents := ""
	add := func(name, profile, rest string) {
		documents += fmt.Sprintf("---\n{apiVersion: credbroker.io/v1, kind: Credential, metadata: {name: %s}, spec: {tenant: acme, "+
			"from: {secretRef: {namespace: roots, name: %[1]s}}, callers: [{issuer: platform, subject: %q, profile: %q}], %s}}\n",
			name, Subject("acme"), profile, rest)
	}
	const ec2, projects = "https://ec2.eu-central-1.amazonaws.com", compute + "/compute/v1/projects/"
	const controller = "machine-controller"
	add("aws", controller, "endpoints: ["+ec2+", https://sts.eu-central-1.amazonaws.com, https://ec2.eu-west-1.amazonaws.com], "+
		`aws: {assumeRoles: ["`+Role("globex")+`"]}`)
	add("aws-csi", "csi", "endpoints: [https://ec2.us-east-2.amazonaws.com], aws: {}")
	const onOpenStack = "endpoints: [" + authURL + "], openstack: {authURL: " + authURL
	add("openstack", controller, onOpenStack+", projectName: prod, domainName: corp}")
	add("by-root", controller, onOpenStack+", domainName: users}")
	add("azure", controller, onAzure+"}")
	add("google", controller, "endpoints: ["+projects+"acme, "+projects+"shared], gcp: {scopes: ["+computeScope+"], projectID: acme}")
	add("vcenter", controller, "endpoints: [https://vcenter.test], vsphere: {}")
	add("hetzner", controller, "endpoints: [https://api.hetzner.cloud/v1], http: {api: hetzner}")
	add("digitalocean", controller, "endpoints: [https://api.digitalocean.com/v2], http: {api: digitalocean}")
	add("prism", controller, `endpoints: ["https://prism.test:9440"], nutanix: {}`)
	add("director", controller, "endpoints: [https://vcd.test], vcd: {}")
	add("linode", "", "endpoints: [https://api.linode.com/v4], http: {auth: bearer, env: ANY_TOKEN}")
	add("vultr", "", "endpoints: [https://vultr.test], http: {auth: bearer, env: VULTR_API_KEY}")
	add("anexia", controller, "endpoints: [https://engine.anexia-it.com/api], http: {api: anexia}")
	add("scaleway", controller, "endpoints: [https://api.scaleway.com], http: {api: scaleway}")
	add("by-header", "", "endpoints: [https://api.scaleway.com], http: {auth: header, header: X-Auth-Token, env: SCW_SECRET_KEY}")
	add("kubevirt", controller, "endpoints: [https://infra.test:6443], kubevirt: {namespaces: [acme]}")
	r.Configure(documents)
	r.Start()

	kubeconfigWith := func(cluster, token string) string {
		return `"auth": {"kubeconfig": "` + base64.StdEncoding.EncodeToString([]byte(
			`{current-context: a, contexts: [{name: a, context: {cluster: a, user: a}}], `+
				`clusters: [{name: a, cluster: {`+cluster+`}}], users: [{name: a, user: {token: `+token+`}}]}`)) + `"}`
	}
	const infra, ca = "server: https://infra.test:6443", ", certificate-authority-data: YQ=="
	copied := placeholder.New(secret.New("key"), "acme", "aws", 1)
	copiedKey := base64.StdEncoding.EncodeToString([]byte(`{"client_email": "` + copied.Name() + `@a.test"}`))
	const central, role = `"region": "eu-central-1", `, `"assumeRoleARN": `
	for _, c := range []struct{ provider, fields, only, want string }{
		{"aws", `"region": "eu-central-1"`, "", "RELAYED aws " + ec2},
		{"aws", `"region": "eu-central-1"`, "aws-csi", "region is not paired"},
		{"aws", `"region": "eu-central-1"`, "absent", "no Credential of that name"},
		{"aws", `"region": "ap-east-1"`, "", "region is not paired"},
		{"aws", `"region": "us-east-2"`, "", "ec2:RunInstances is not in the caller's profile"},
		{"aws", `"region": "ap-east-1", "accessKeyId": "a", "secretAccessKey": "b"`, "", "TENANTS_OWN"},
		{"aws", central + `"accessKeyId": "a"`, "", "secretAccessKey is empty though"},
		{"aws", central + `"accessKeyId": "` + copied.KeyID() + `", "secretAccessKey": "b"`, "", "RELAYED aws"},
		{"aws", central + role + `"` + Role("globex") + `"`, "", "RELAYED aws"},
		{"aws", central + role + `"` + Role("acme") + `"`, "", "is the role of no Credential"},
		{"aws", `"region": "eu-west-1", ` + role + `"` + Role("globex") + `"`, "", "call https://sts.eu-west-1.amazonaws.com"},

		{"openstack", `"identityEndpoint": "` + authURL + `/"`, "", "RELAYED openstack"},
		{"openstack", `"identityEndpoint": "https://tenant.test/v3"`, "", "gets only a placeholder"},
		{"openstack", `"projectName": "prod", "tenantName": "unread", "domainName": "corp"`, "", "RELAYED openstack"},
		{"openstack", `"projectName": "other"`, "", "projectName is not paired"},
		{"openstack", `"domainName": "other"`, "", "domainName is not paired"},
		{"openstack", `"domainName": "other"`, "by-root", "only a mint can check cloudProviderSpec.domainName"},
		{"openstack", `"projectID": "a", "domainName": "unread"`, "", "only a mint can check cloudProviderSpec.projectID"},
		{"openstack", `"username": "a", "password": "b", "applicationCredentialSecret": "unread"`, "", "TENANTS_OWN"},
		{"openstack", `"applicationCredentialID": "a", "applicationCredentialSecret": "b", "username": "unread"`, "", "TENANTS_OWN"},
		{"openstack", `"username": "a"`, "", "password is empty though"},
		{"openstack", `"username": "` + copied.Name() + `", "password": "b"`, "", "username is empty though"},

		{"azure", `"tenantID": "other.test", "subscriptionID": "other"`, "", "RELAYED azure"},
		{"azure", `"tenantID": "https://login.microsoftonline.com/other"`, "", "RELAYED azure"},
		{"azure", `"tenantID": "https://tenant.test/"`, "", "gets only a placeholder"},
		{"azure", `"clientID": "a", "clientSecret": "b"`, "", "TENANTS_OWN"},
		{"azure", `"tenantID": "a", "clientID": "b"`, "", "clientSecret is empty though"},

		{"nutanix", `"endpoint": "prism.test"`, "", "RELAYED prism https://prism.test:9440"},
		{"nutanix", `"endpoint": "tenant.test"`, "", "endpoint is not paired"},
		{"nutanix", `"proxyURL": "http://tenant.test"`, "", "proxyURL is not paired"},
		{"nutanix", `"username": "own"`, "", "password is empty though"},
		{"vmware-cloud-director", `"url": "https://vcd.test/api"`, "", "RELAYED director https://vcd.test"},
		{"vmware-cloud-director", `"url": "http://vcd.test"`, "", "url is not paired"},
		{"vmware-cloud-director", `"url": "https://vcd.test@tenant.test"`, "", "url is not paired"},
		{"vmware-cloud-director", `"url": "https://tenant.test", "apiToken": "own"`, "", "TENANTS_OWN"},
		{"vsphere", ``, "", "RELAYED vcenter https://vcenter.test"},
		{"vsphere", `"vsphereURL": "https://VCENTER.test:443/"`, "", "RELAYED vcenter https://vcenter.test"},
		{"vsphere", `"vsphereURL": "http://vcenter.test"`, "", "vsphereURL is not paired"},
		{"vsphere", `"vsphereURL": "https://vcenter.test@tenant.test"`, "", "vsphereURL is not paired"},
		{"vsphere", `"vsphereURL": "https://tenant.test", "username": "a", "password": "b"`, "", "TENANTS_OWN"},

		{"gce", ``, "", "RELAYED google " + projects + "acme"},
		{"gce", `"projectID": "shared"`, "", "RELAYED google " + projects + "shared"},
		{"gce", `"projectID": "other"`, "", "projectID is not the project of"},
		{"gce", `"projectID": "other", "serviceAccount": "{}"`, "", "TENANTS_OWN"},
		{"gce", `"serviceAccount": "` + copiedKey + `"`, "", "RELAYED google"},

		{"hetzner", ``, "", "RELAYED hetzner"},
		{"hetzner", `"token": "own"`, "", "TENANTS_OWN"},
		{"hetzner", `"token": "` + copied.Secret().Reveal() + `"`, "", "RELAYED hetzner"},
		{"digitalocean", ``, "", "RELAYED digitalocean"},
		{"linode", ``, "", "RELAYED linode"},
		{"vultr", ``, "", "does not pair"},
		{"anexia", ``, "", "RELAYED anexia"},
		{"scaleway", ``, "scaleway", "RELAYED scaleway"},
		{"scaleway", ``, "by-header", "set spec.http.api to scaleway"},
		{"scaleway", `"accessKey": "` + copied.AccessKey() + `", "secretKey": "` + copied.UUID().Reveal() + `"`, "scaleway", "RELAYED scaleway"},
		{"scaleway", `"accessKey": "a"`, "", "secretKey is empty though"},
		{"kubevirt", ``, "", "RELAYED kubevirt https://infra.test:6443"},
		{"kubevirt", kubeconfigWith(infra, copied.Secret().Reveal()), "", "RELAYED kubevirt"},
		{"kubevirt", kubeconfigWith(infra, "own"), "", "TENANTS_OWN"},
		{"kubevirt", kubeconfigWith(infra+ca, "own"), "", "where the agent answers"},
		{"kubevirt", kubeconfigWith("server: https://own.test"+ca, "own"), "", "TENANTS_OWN"},
		{"kubevirt", `"auth": {"kubeconfig": "users: []"}`, "", "is not in base64"},
	} {
		if c.provider == "openstack" {
			c.only = cmp.Or(c.only, "openstack")
		}
		v, err := r.As(Subject("acme")).ExplainProviderSpec(t.Context(), &pb.ExplainProviderSpecRequest{
			ProviderSpec: specOf(c.provider, c.fields), Intercepted: true, Credential: c.only,
		})
		r.Must(err)
		Contains(t, fmt.Sprintln(v.GetOutcome(), v.GetCredential(), v.GetEndpoint(), v.GetMessage(), v.GetNotes()), c.want)
	}
}
