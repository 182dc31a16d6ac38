package providerspec

import (
	"regexp"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/providers"
)

// A Role says what a field decides.
type Role int

// Secret and Identifier are the parts of a credential. The rest steer the connection.
const (
	Secret     Role = iota
	Identifier      // such as a user name
	Kubeconfig
	Region
	RoleARN
	ExternalID
	Keystone
	Domain
	ProjectName
	ProjectID
	Subscription
	Server // a URL or a host
	Port
	Proxy
	Insecure
)

// IsCredential reports whether the field is part of a credential.
func (r Role) IsCredential() bool { return r <= Kubeconfig }

// A Key is a field of cloudProviderSpec that holds a credential, or steers the connection.
type Key struct {
	// Path has dots between its parts.
	Path string
	Role Role
	// Variable is what the controller reads when the field is empty.
	Variable string
	// Set numbers the keys that together make one whole credential. It is 0 for any other.
	Set int
}

// A Provider is one value of cloudProvider.
type Provider struct {
	Name string
	// Kind is the provider of the Credentials that serve it, or "" if none can.
	Kind string
	// API is what the controller calls, where no field says.
	API  string
	Keys []Key
}

// credential takes from the table of providers whether the field is secret.
func credential(path, variable string, set int) Key {
	if providers.IsSecretVariable(variable) {
		return Key{path, Secret, variable, set}
	}
	return Key{path, Identifier, variable, set}
}

func token(name, api, path, variable string) Provider {
	return Provider{name, "http", api, []Key{credential(path, variable, 1)}}
}

func login(prefix string, more ...Key) []Key {
	return append([]Key{credential("username", prefix+"_USERNAME", 1), credential("password", prefix+"_PASSWORD", 1)}, more...)
}

// Providers returns the table of machine-controller's providers.
func Providers() []Provider { return slices.Clone(table) }

var table = []Provider{
	{"aws", "aws", "", []Key{
		credential("accessKeyId", "AWS_ACCESS_KEY_ID", 1),
		credential("secretAccessKey", "AWS_SECRET_ACCESS_KEY", 1),
		{"region", Region, "", 0},
		{"assumeRoleARN", RoleARN, "AWS_ASSUME_ROLE_ARN", 0},
		{"assumeRoleExternalID", ExternalID, "AWS_ASSUME_ROLE_EXTERNAL_ID", 0},
	}},
	{"openstack", "openstack", "", login("OS", []Key{
		credential("applicationCredentialID", "OS_APPLICATION_CREDENTIAL_ID", 2),
		credential("applicationCredentialSecret", "OS_APPLICATION_CREDENTIAL_SECRET", 2),
		{"tokenId", Secret, "", 0}, // Beside a token, the controller still sends its environment's password.
		{"identityEndpoint", Keystone, "OS_AUTH_URL", 0},
		{"region", Region, "OS_REGION_NAME", 0},
		{"domainName", Domain, "OS_DOMAIN_NAME", 0},
		{"projectName", ProjectName, "OS_PROJECT_NAME", 0},
		{"projectID", ProjectID, "OS_PROJECT_ID", 0},
		{"tenantName", ProjectName, "OS_TENANT_NAME", 0},
		{"tenantID", ProjectID, "OS_TENANT_ID", 0},
	}...)},
	{"azure", "azure", "https://management.azure.com", []Key{
		credential("clientID", "AZURE_CLIENT_ID", 1),
		credential("clientSecret", "AZURE_CLIENT_SECRET", 1),
		credential("tenantID", "AZURE_TENANT_ID", 1),
		{"subscriptionID", Subscription, "AZURE_SUBSCRIPTION_ID", 0},
	}},
	{"gce", "gcp", "https://compute.googleapis.com/compute/v1", []Key{credential("serviceAccount", "GOOGLE_SERVICE_ACCOUNT", 1)}},
	token("hetzner", "https://api.hetzner.cloud/v1", "token", "HZ_TOKEN"),
	token("digitalocean", "https://api.digitalocean.com/v2", "token", "DO_TOKEN"),
	token("linode", "https://api.linode.com/v4", "token", "LINODE_TOKEN"),
	token("anexia", "https://engine.anexia-it.com/api", "token", "ANEXIA_TOKEN"),
	token("vultr", "https://api.vultr.com/v2", "apiKey", "VULTR_API_KEY"),
	token("equinixmetal", "https://api.equinix.com/metal/v1", "token", "METAL_AUTH_TOKEN"),
	{"scaleway", "", "", []Key{credential("accessKey", "SCW_ACCESS_KEY", 1), credential("secretKey", "SCW_SECRET_KEY", 1)}},
	{"alibaba", "", "", []Key{
		credential("accessKeyID", "ALIBABA_ACCESS_KEY_ID", 1), credential("accessKeySecret", "ALIBABA_ACCESS_KEY_SECRET", 1), {"regionID", Region, "", 0},
	}},
	{"vsphere", "", "", login("VSPHERE", Key{"vsphereURL", Server, "VSPHERE_ADDRESS", 0}, Key{"allowInsecure", Insecure, "VSPHERE_ALLOW_INSECURE", 0})},
	{"nutanix", "http", "", login("NUTANIX", []Key{
		{"endpoint", Server, "NUTANIX_ENDPOINT", 0},
		{"port", Port, "NUTANIX_PORT", 0},
		{"proxyURL", Proxy, "NUTANIX_PROXY_URL", 0},
		{"allowInsecure", Insecure, "NUTANIX_INSECURE", 0},
	}...)},
	{"vmware-cloud-director", "", "", []Key{
		credential("username", "VCD_USER", 1),
		credential("password", "VCD_PASSWORD", 1),
		credential("apiToken", "VCD_API_TOKEN", 2),
		{"url", Server, "VCD_URL", 0},
		{"allowInsecure", Insecure, "VCD_ALLOW_UNVERIFIED_SSL", 0},
	}},
	{"opennebula", "", "", login("ONE", Key{"endpoint", Server, "ONE_ENDPOINT", 0})},
	{"kubevirt", "", "", []Key{{"auth.kubeconfig", Kubeconfig, "KUBEVIRT_KUBECONFIG", 1}}},
	{"baremetal", "", "", []Key{{"auth.kubeconfig", Kubeconfig, "TINK_KUBECONFIG", 1}}}, // Under driverSpec, where there is a driver.
}

// Find returns a provider of the table.
func Find(name string) (Provider, bool) {
	if i := slices.IndexFunc(table, func(p Provider) bool { return p.Name == name }); i >= 0 {
		return table[i], true
	}
	return Provider{}, false
}

var wordStart = regexp.MustCompile(`([a-z])([A-Z])`)

// Sources returns the env-refs that a variable's name can stand for: itself, and
// what comes before the name of one of the provider's fields.
func (p Provider) Sources(variable string) []string {
	sources := []string{variable}
	for _, key := range p.Keys {
		_, short, _ := strings.Cut(key.Variable, "_")
		own := strings.ToUpper(wordStart.ReplaceAllString(key.Path[strings.LastIndexByte(key.Path, '.')+1:], "${1}_$2"))
		suffixes := []string{own, short, key.Variable}
		if p.Kind == "http" && key.Role == Secret {
			suffixes = append(suffixes, "TOKEN")
		}
		for _, suffix := range suffixes {
			if source, ok := strings.CutSuffix(variable, "_"+suffix); ok && suffix != "" {
				sources = append(sources, source)
			}
		}
	}
	return sources
}
