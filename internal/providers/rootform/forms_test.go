package rootform

import (
	"encoding/base64"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
)

type texts = map[string]string

const (
	marker   = "root-marker/0123+abc"
	keystone = "https://keystone.example:5000/v3"
	role     = "arn:aws:iam::111122223333:role/machines"
	keyFile  = `{"type": "service_account", "private_key": "` + marker + `", "client_email": "a@b.example"}`

	kubeconfigFile = `users: [{name: a, user: {token: "` + marker + `"}}]`

	profileFile = "[default]\naws_access_key_id = AKIAROOT\naws_secret_access_key = " + marker + "\nregion = eu-west-1\n"
	cloudsFile  = `clouds:
  prod:
    auth:
      auth_url: https://keystone.example:5000
      username: ann
      password: ` + marker + `
      project_name: shop
      user_domain_name: acme
    region_name: one
    identity_api_version: 3
`
	confFile = `[Global]
auth-url = "` + keystone + `/"
username = "ann"
password = "` + marker + `"
tenant-name = "shop"
tenant-id = ""
domain-name = "acme"
region = "one"

[LoadBalancer]
manage-security-groups = true

[LoadBalancerClass "internal"]
subnet-id = "s"
`
	azureFile = `{
	"cloud": "AZUREPUBLICCLOUD",
	"tenantId": "t", "subscriptionId": "s",
	"aadClientId": "c",
	"aadClientSecret": "` + marker + `",
	"useManagedIdentityExtension": false,
	"loadBalancerRateLimit": {"cloudProviderRateLimit": true}
}
`
)

var (
	awsKey      = texts{"ACCESS_KEY_ID": "AKIAROOT", "SECRET_ACCESS_KEY": marker}
	azureSecret = texts{"TENANT_ID": "t", "SUBSCRIPTION_ID": "s", "CLIENT_ID": "c", "CLIENT_SECRET": marker}
	password    = texts{"USERNAME": "ann", "PASSWORD": marker, "PROJECT_NAME": "shop", "DOMAIN_NAME": "acme"}
	inClouds    = texts{"USERNAME": "ann", "PASSWORD": marker, "PROJECT_NAME": "shop", "USER_DOMAIN_NAME": "acme"}
	byID        = texts{"APPLICATION_CREDENTIAL_ID": "id", "APPLICATION_CREDENTIAL_SECRET": marker}
	byName      = texts{
		"APPLICATION_CREDENTIAL_NAME": "ci", "APPLICATION_CREDENTIAL_SECRET": marker,
		"USERNAME": "ann", "DOMAIN_NAME": "acme", "PROJECT_NAME": "shop",
	}
	googleFile = texts{"SERVICE_ACCOUNT": keyFile}
	apiToken   = texts{"TOKEN": marker}
	keyFile64  = base64.StdEncoding.EncodeToString([]byte(keyFile))
)

type form struct {
	name, provider string
	data, want     texts
}

// forms has a Secret in each form that docs/root-forms.md lists.
var forms = []form{
	{"Kubermatic", "aws", texts{"accessKeyId": "AKIAROOT", "secretAccessKey": marker}, awsKey},
	{"Kubermatic with a role", "aws", texts{
		"accessKeyId": "AKIAROOT", "secretAccessKey": marker, "assumeRoleARN": role, "assumeRoleExternalID": "",
	}, awsKey},
	{"Gardener", "aws", texts{"accessKeyID": "AKIAROOT", "secretAccessKey": marker, "credentialsFile": profileFile}, awsKey},
	{"Gardener's machines", "aws", texts{
		"providerAccessKeyId": "AKIAROOT", "providerSecretAccessKey": marker, "userData": "a\x00b",
	}, awsKey},
	{"Gardener's DNS", "aws", texts{"AWS_ACCESS_KEY_ID": "AKIAROOT", "AWS_SECRET_ACCESS_KEY": marker, "AWS_REGION": "r"}, awsKey},
	{"Cluster API", "aws", texts{"AccessKeyID": "AKIAROOT", "SecretAccessKey": marker, "SessionToken": ""}, awsKey},
	{
		"Cluster API's profile", "aws",
		texts{"credentials": profileFile + "\naws_session_token = session-marker\n\n"},
		with(awsKey, "SESSION_TOKEN", "session-marker"),
	},

	{"Kubermatic", "openstack", texts{
		"username": "ann", "password": marker, "project": "shop", "projectID": "", "domain": "acme",
		"applicationCredentialID": "", "applicationCredentialSecret": "", "token": "",
	}, password},
	{"Kubermatic's older keys", "openstack", texts{
		"username": "ann", "password": marker, "tenant": "shop", "tenantID": "p", "domain": "acme", "token": "spare-marker",
	}, with(password, "PROJECT_ID", "p")},
	{"Kubermatic's application credential", "openstack", texts{
		"username": "", "password": "", "project": "", "domain": "", "authURL": keystone, "region": "one",
		"applicationCredentialID": "id", "applicationCredentialSecret": marker,
	}, byID},
	{"Kubermatic's cloud-config", "openstack", texts{"config": confFile, "fakeVmwareUUID": "VMware-42"}, password},
	{"Gardener", "openstack", texts{
		"username": "ann", "password": marker, "tenantName": "shop", "domainName": "acme",
		"authURL": keystone, "insecure": "false", "caCert": "",
	}, password},
	{"Gardener's application credential", "openstack", texts{
		"applicationCredentialName": "ci", "applicationCredentialSecret": marker,
		"username": "ann", "tenantName": "shop", "domainName": "acme",
	}, byName},
	{"Gardener's machines", "openstack", texts{
		"username": "ann", "password": marker, "tenantID": "p", "domainID": "d", "userDomainID": "u", "userDomainName": "acme",
	}, texts{
		"USERNAME": "ann", "PASSWORD": marker, "PROJECT_ID": "p",
		"DOMAIN_ID": "d", "USER_DOMAIN_ID": "u", "USER_DOMAIN_NAME": "acme",
	}},
	{"Gardener's DNS", "openstack", texts{
		"OS_USERNAME": "ann", "OS_PASSWORD": marker, "OS_PROJECT_NAME": "shop", "OS_DOMAIN_NAME": "acme", "OS_AUTH_URL": keystone,
	}, password},
	{"Gardener's cloud controller", "openstack", texts{"cloudprovider.conf": "[Global]\ndomain-name=\"acme\"\n" +
		"tenant-name=\"shop\"\nusername=\"ann\"\napplication-credential-id=\"\"\napplication-credential-name=\"ci\"\n" +
		"application-credential-secret=\"" + marker + "\"\nca-file=\"/etc/keystone-ca.crt\""}, byName},
	{"Cluster API", "openstack", texts{"clouds.yaml": cloudsFile, "cacert": "\n"}, inClouds},
	{"Cluster API's application credential", "openstack", texts{"clouds.yaml": "clouds:\n  openstack:\n" +
		"    auth: {application_credential_id: id, application_credential_secret: '" + marker + "'}\n" +
		"    auth_type: v3applicationcredential\n    verify: true\n"}, with(byID, "AUTH_TYPE", "v3applicationcredential")},
	{
		"the cloud controller", "openstack",
		texts{"cloud.conf": strings.Replace(confFile, "region", "tenant-domain-id = d\nregion", 1)},
		with(password, "PROJECT_DOMAIN_ID", "d"),
	},
	{"the cloud controller with a clouds.yaml", "openstack", texts{
		"cloud.conf": "[Global]\nuse-clouds=true\nclouds-file=/etc/clouds.yaml\ncloud=prod\n", "clouds.yaml": cloudsFile,
	}, inClouds},

	{"Kubermatic and Gardener", "azure", texts{
		"tenantID": "t", "subscriptionID": "s", "clientID": "c", "clientSecret": marker,
	}, azureSecret},
	{"Kubermatic's cloud-config", "azure", texts{"config": azureFile, "fakeVmwareUUID": "VMware-42"}, azureSecret},
	{"Gardener's machines", "azure", texts{
		"azureTenantId": "t", "azureSubscriptionId": "s", "azureClientId": "c", "azureClientSecret": marker,
	}, azureSecret},
	{"Gardener's DNS and Cluster API's ASO", "azure", texts{
		"AZURE_TENANT_ID": "t", "AZURE_SUBSCRIPTION_ID": "s", "AZURE_CLIENT_ID": "c", "AZURE_CLIENT_SECRET": marker,
		"AZURE_CLOUD": "AzurePublic",
	}, azureSecret},
	{"Gardener's cloud controller", "azure", texts{"cloudprovider.conf": "aadClientId: \"c\"\naadClientSecret: \"" + marker +
		"\"\ntenantId: \"t\"\nsubscriptionId: \"s\"\ncloud: \"AZUREPUBLICCLOUD\"\ncloudProviderBackoff: true"}, azureSecret},
	{"Cluster API", "azure", texts{"clientSecret": marker}, texts{"CLIENT_SECRET": marker}},
	{
		"Cluster API's certificate", "azure",
		texts{"certificate": "\x30\x82\x00\xff\x01\x02", "password": marker},
		texts{"CLIENT_CERTIFICATE": "MIIA/wEC", "CLIENT_CERTIFICATE_PASSWORD": marker},
	},
	{"Cluster API's machines", "azure", texts{
		"azure.json": azureFile, "control-plane-azure.json": azureFile, "worker-node-azure.json": azureFile,
	}, azureSecret},
	{"the cloud controller", "azure", texts{"cloud-config": azureFile}, azureSecret},

	{"Kubermatic", "gcp", texts{"serviceAccount": keyFile64}, texts{"SERVICE_ACCOUNT": keyFile64}},
	{"Kubermatic's CSI driver", "gcp", texts{"cloud-sa.json": keyFile}, googleFile},
	{"Gardener", "gcp", texts{"serviceaccount.json": keyFile + "\n"}, googleFile},
	{"Gardener's machines", "gcp", texts{"serviceAccountJSON": keyFile, "credentialsConfig": ""}, googleFile},
	{"Cluster API", "gcp", texts{"credentials": keyFile}, googleFile},
	{"Cluster API's own", "gcp", texts{"credentials.json": keyFile}, googleFile},

	{"Kubermatic", "vsphere", texts{
		"username": "ann", "password": marker, "infraManagementUserUsername": "bob", "infraManagementUserPassword": marker,
	}, texts{"USERNAME": "ann", "PASSWORD": marker, "INFRA_USERNAME": "bob", "INFRA_PASSWORD": marker}},
	{"Kubermatic's cloud-config", "vsphere", texts{"config": vsphereFile}, vsphereUser},
	{"the CSI driver", "vsphere", texts{"csi-vsphere.conf": vsphereFile}, vsphereUser},
	{"the cloud controller", "vsphere", texts{
		"vcenter.example.username": "ann", "vcenter.example.password": marker,
	}, vsphereUser},
	{"Cluster API's own", "vsphere", texts{"credentials.yaml": "username: ann\npassword: '" + marker + "'\n"}, vsphereUser},

	{"Kubermatic", "http", texts{"token": marker}, apiToken},
	{"Cluster API on Hetzner", "http", texts{"hcloud": marker, "robot-user": "", "robot-password": "", "network": "7"}, apiToken},
	{"Cluster API on DigitalOcean", "http", texts{"credentials": marker + "\n"}, apiToken},
	{"DigitalOcean's cloud controller", "http", texts{"access-token": marker}, apiToken},
	{"a Machine's field", "http", texts{"apiKey": marker}, apiToken},
	{"its clients' variables", "http", texts{"LINODE_TOKEN": marker}, apiToken},
	{"its clients' variables", "scaleway", texts{
		"SCW_ACCESS_KEY": "ann", "SCW_SECRET_KEY": marker,
	}, texts{"ACCESS_KEY": "ann", "SECRET_KEY": marker}},
	{"Kubermatic", "kubevirt", texts{"kubeConfig": kubeconfigFile}, texts{"KUBECONFIG": kubeconfigFile}},
	{"a user and a password", "http-basic", texts{"username": "ann", "password": marker}, texts{
		"USERNAME": "ann", "PASSWORD": marker,
	}},
	{"Kubermatic with a password", "vcd", texts{
		"username": "ann", "password": marker, "apiToken": "", "organization": "acme", "vdc": "one",
	}, texts{"USERNAME": "ann", "PASSWORD": marker, "ORG": "acme"}},
	{"Kubermatic with a token", "vcd", texts{
		"username": "", "password": "", "apiToken": marker, "organization": "acme", "vdc": "one",
	}, texts{"API_TOKEN": marker, "ORG": "acme"}},
	{"Kubermatic", "nutanix", texts{
		"username": "ann", "password": marker, "csiUsername": "csi", "csiPassword": "another",
	}, texts{"USERNAME": "ann", "PASSWORD": marker}},
}

const vsphereFile = `[Global]
user = "ann"
password = "` + marker + `"
insecure-flag = false

[Workspace]
server = "vcenter.example"

[VirtualCenter "vcenter.example"]
user = "ann"
password = "` + marker + `"
`

var vsphereUser = texts{"USERNAME": "ann", "PASSWORD": marker}

func with(base texts, name, value string) texts {
	more := maps.Clone(base)
	more[name] = value
	return more
}

func dataOf(keys texts) Data {
	data := Data{}
	for key, text := range keys {
		data[key] = []byte(text)
	}
	return data
}

func document() *config.Credential {
	doc := &config.Credential{Spec: config.CredentialSpec{
		AWS: &config.AWS{RoleARN: role}, OpenStack: &config.OpenStack{AuthURL: keystone}, Azure: &config.Azure{},
	}}
	for _, text := range []string{"https://management.azure.com", "https://ec2.eu-west-1.amazonaws.com"} {
		url, _ := endpoint.Parse(text)
		doc.Endpoints = append(doc.Endpoints, url)
	}
	return doc
}

// fieldsIn reads and checks a Secret, as the broker does.
func fieldsIn(provider string, data Data, doc *config.Credential) (texts, error) {
	r, err := Read(provider, data, doc.Spec.RootEntry)
	if err != nil {
		return nil, err
	}
	fields := texts{}
	for name := range r.fields {
		fields[name] = r.Get(name).Reveal()
	}
	return fields, r.Check(doc)
}

func TestEveryFormIsARoot(t *testing.T) {
	for _, f := range forms {
		t.Run(f.provider+"/"+f.name, func(t *testing.T) {
			data := dataOf(f.data)
			if got, err := fieldsIn(f.provider, data, document()); err != nil || !maps.Equal(got, f.want) {
				t.Errorf("got %q and %v, want %q", got, err, f.want)
			}
			if match, _ := Recognize(data); match != f.provider {
				t.Errorf("it was recognised as %+v", match)
			}
			var secrets []string
			for _, value := range Secrets(f.provider, data) {
				secrets = append(secrets, value.Reveal())
			}
			if !slices.Contains(secrets, marker) || slices.Contains(secrets, "ann") || slices.Contains(secrets, "AKIAROOT") {
				t.Errorf("the secrets are %q", secrets)
			}
		})
	}
}

func TestTheManualHasEveryKeyOfTheForms(t *testing.T) {
	page, err := os.ReadFile("../../../docs/root-forms.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, f := range forms {
		for key := range f.data {
			if !strings.Contains(string(page), "`"+key+"`") {
				t.Errorf("the page lacks the key %s of %s on %s", key, f.name, f.provider)
			}
		}
	}
}

func TestOtherSecretsAreNotRecognized(t *testing.T) {
	for _, keys := range []texts{
		{},
		{"tls.crt": "a", "tls.key": "b"},
		{"config": "[global]\nZone = \"a\"\n"},
		{"config": "apiVersion: v1\nkind: Config\n"},
		{"accessKeyId": "", "secretAccessKey": "\n"},
		{"password": "p"},
	} {
		if match, found := Recognize(dataOf(keys)); found {
			t.Errorf("%q was recognised as %+v", keys, match)
		}
	}
	if match, _ := Recognize(dataOf(texts{"clouds.yaml": "{"})); match != "openstack" {
		t.Errorf("a damaged clouds.yaml was recognised as %+v", match)
	}
}
