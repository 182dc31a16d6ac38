package providerspec

import (
	"regexp"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/providers"
)

// A Role says what a field decides.
type Role int

// The roles up to Kubeconfig are the parts of a credential. The rest steer the connection.
const (
	Secret     Role = iota
	Identifier      // such as a user name
	Directory       // an Entra tenant, which is real even in a placeholder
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
	// ServedAs, unless empty, is a provider for many APIs whose Credentials can serve it. It may be the Kind.
	ServedAs string
	// API is what the controller calls, where no field says.
	API string
	// DefaultPort is what the controller uses if the field with the role Port is empty.
	DefaultPort string
	Keys        []Key
	// Overrides has, for a field, those that have no effect once it is set.
	Overrides map[string][]string
	// Operations are the calls that create and delete a machine, by their names in a profile.
	Operations []string
	// OldVariable is what the controller reads if the token's own variable is empty too.
	OldVariable string
}

// credential takes from the table of providers whether the field is secret.
func credential(path, variable string, set int) Key {
	if providers.IsSecretVariable(variable) {
		return Key{path, Secret, variable, set}
	}
	return Key{path, Identifier, variable, set}
}

// steers is for a field that steers the connection.
func steers(path string, role Role, variable string) Key {
	return Key{Path: path, Role: role, Variable: variable}
}

func token(name, api, path, variable string, operations ...string) Provider {
	return Provider{Name: name, API: api, Keys: []Key{credential(path, variable, 1)}, Operations: operations}
}

func login(prefix string, more ...Key) []Key {
	username := credential("username", prefix+"_USERNAME", 1)
	password := credential("password", prefix+"_PASSWORD", 1)
	return append([]Key{username, password}, more...)
}

// withKinds takes each provider's Kind from the table of providers.
func withKinds(rows []Provider) []Provider {
	for i, p := range rows {
		rows[i].Kind, rows[i].ServedAs = providers.ForMachines(p.Name), providers.ServedAs(p.Name)
	}
	return rows
}

// Table has those of machine-controller's providers that take a credential, by their present names.
var Table = withKinds([]Provider{
	{Name: "aws", Keys: []Key{
		credential("accessKeyId", "AWS_ACCESS_KEY_ID", 1),
		credential("secretAccessKey", "AWS_SECRET_ACCESS_KEY", 1),
		steers("region", Region, ""),
		steers("assumeRoleARN", RoleARN, "AWS_ASSUME_ROLE_ARN"),
		steers("assumeRoleExternalID", ExternalID, "AWS_ASSUME_ROLE_EXTERNAL_ID"),
	}, Operations: []string{"ec2:RunInstances", "ec2:TerminateInstances"}},
	{Name: "openstack", Keys: login("OS", []Key{
		credential("applicationCredentialID", "OS_APPLICATION_CREDENTIAL_ID", 2),
		credential("applicationCredentialSecret", "OS_APPLICATION_CREDENTIAL_SECRET", 2),
		{"tokenId", Secret, "", 0}, // Beside a token, the controller still sends its environment's password.
		steers("identityEndpoint", Keystone, "OS_AUTH_URL"),
		steers("region", Region, "OS_REGION_NAME"),
		steers("domainName", Domain, "OS_DOMAIN_NAME"),
		steers("projectName", ProjectName, "OS_PROJECT_NAME"),
		steers("projectID", ProjectID, "OS_PROJECT_ID"),
		steers("tenantName", ProjectName, "OS_TENANT_NAME"),
		steers("tenantID", ProjectID, "OS_TENANT_ID"),
	}...), Overrides: map[string][]string{
		"applicationCredentialID": {
			"username", "password", "domainName", "projectName", "projectID", "tenantName", "tenantID",
		},
		"projectID":   {"tenantID", "projectName", "tenantName"},
		"tenantID":    {"projectName", "tenantName"},
		"projectName": {"tenantName"},
	}, Operations: []string{"compute POST /servers", "compute DELETE /servers/ID"}},
	{Name: "azure", API: "https://management.azure.com", Keys: []Key{
		credential("clientID", "AZURE_CLIENT_ID", 1),
		credential("clientSecret", "AZURE_CLIENT_SECRET", 1),
		{"tenantID", Directory, "AZURE_TENANT_ID", 1},
		steers("subscriptionID", Subscription, "AZURE_SUBSCRIPTION_ID"),
	}, Operations: []string{"Microsoft.Compute/virtualMachines/write", "Microsoft.Compute/virtualMachines/delete"}},
	{Name: "gce", API: "https://compute.googleapis.com/compute/v1", Keys: []Key{
		credential("serviceAccount", "GOOGLE_SERVICE_ACCOUNT", 1),
		steers("projectID", ProjectID, ""),
	}, Operations: []string{
		"POST /compute/v1/projects/PROJECT/zones/ZONE/instances",
		"DELETE /compute/v1/projects/PROJECT/zones/ZONE/instances/NAME",
	}},
	token("hetzner", "https://api.hetzner.cloud/v1", "token", "HZ_TOKEN", "POST /v1/servers", "DELETE /v1/servers/ID"),
	token("digitalocean", "https://api.digitalocean.com/v2", "token", "DO_TOKEN",
		"POST /v2/droplets", "DELETE /v2/droplets/ID"),
	token("linode", "https://api.linode.com/v4", "token", "LINODE_TOKEN",
		"POST /v4/linode/instances", "DELETE /v4/linode/instances/ID"),
	token("anexia", "https://engine.anexia-it.com/api", "token", "ANEXIA_TOKEN",
		"POST /api/vsphere/v1/provisioning/vm.json/LOCATION/templates/ID", "DELETE /api/vsphere/v1/provisioning/vm.json/ID"),
	token("vultr", "https://api.vultr.com/v2", "apiKey", "VULTR_API_KEY",
		"POST /v2/instances", "DELETE /v2/instances/ID"),
	{Name: "equinixmetal", API: "https://api.equinix.com/metal/v1", OldVariable: "PACKET_API_KEY", Keys: []Key{
		credential("token", "METAL_AUTH_TOKEN", 1),
	}},
	{Name: "scaleway", API: "https://api.scaleway.com", Keys: []Key{
		credential("accessKey", "SCW_ACCESS_KEY", 1),
		credential("secretKey", "SCW_SECRET_KEY", 1),
	}, Operations: []string{"POST /instance/v1/zones/ZONE/servers", "POST /instance/v1/zones/ZONE/servers/ID/action"}},
	{Name: "alibaba", Keys: []Key{
		credential("accessKeyID", "ALIBABA_ACCESS_KEY_ID", 1),
		credential("accessKeySecret", "ALIBABA_ACCESS_KEY_SECRET", 1),
		steers("regionID", Region, ""),
	}},
	{Name: "vsphere", Keys: login("VSPHERE",
		steers("vsphereURL", Server, "VSPHERE_ADDRESS"),
		steers("allowInsecure", Insecure, "VSPHERE_ALLOW_INSECURE"),
	), Operations: []string{"vim25:CloneVM_Task", "vim25:Destroy_Task"}},
	{Name: "nutanix", DefaultPort: "9440", Keys: login("NUTANIX", []Key{
		steers("endpoint", Server, "NUTANIX_ENDPOINT"),
		steers("port", Port, "NUTANIX_PORT"),
		steers("proxyURL", Proxy, "NUTANIX_PROXY_URL"),
		steers("allowInsecure", Insecure, "NUTANIX_INSECURE"),
	}...), Operations: []string{"POST /api/nutanix/v3/vms", "DELETE /api/nutanix/v3/vms/ID"}},
	{Name: "vmware-cloud-director", Keys: []Key{
		credential("username", "VCD_USER", 1),
		credential("password", "VCD_PASSWORD", 1),
		credential("apiToken", "VCD_API_TOKEN", 2),
		steers("url", Server, "VCD_URL"),
		steers("allowInsecure", Insecure, "VCD_ALLOW_UNVERIFIED_SSL"),
	}, Overrides: map[string][]string{"apiToken": {"username", "password"}}, Operations: []string{
		"POST /api/vApp/vapp-ID/action/recomposeVApp", "DELETE /api/vApp/vm-ID",
	}},
	{Name: "opennebula", Keys: login("ONE", steers("endpoint", Server, "ONE_ENDPOINT"))},
	{Name: "kubevirt", Keys: []Key{{"auth.kubeconfig", Kubeconfig, "KUBEVIRT_KUBECONFIG", 1}}, Operations: []string{
		"POST /apis/kubevirt.io/v1/namespaces/NAMESPACE/virtualmachines",
		"DELETE /apis/kubevirt.io/v1/namespaces/NAMESPACE/virtualmachines/NAME",
	}},
	// This key is under driverSpec, where there is a driver.
	{Name: "baremetal", Keys: []Key{{"auth.kubeconfig", Kubeconfig, "TINK_KUBECONFIG", 1}}},
})

// Find returns a provider by any name that the controller knows.
func Find(name string) (Provider, bool) {
	switch name {
	case "edge", "external", "fake": // These call no cloud.
		return Provider{Name: name}, true
	case "packet": // The webhook renames this provider, and moves its apiKey to token.
		p, known := Find("equinixmetal")
		p.Keys = append(slices.Clone(p.Keys), credential("apiKey", p.OldVariable, 2))
		return p, known
	}
	if i := slices.IndexFunc(Table, func(p Provider) bool { return p.Name == name }); i >= 0 {
		return Table[i], true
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
		if p.ServedAs == "http" && key.Role == Secret {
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
