// Package providers says which fields of each provider's root are secret, and which variables hold them.
// The mask of replies, the guard on boot data and the agent's withheld variables all read it.
// It is only data, so that the agent can link it.
package providers

import (
	"slices"
	"strings"
)

// Secrecy says what of a field's value must be kept from callers.
type Secrecy int

const (
	// Secret is all of it. A field that is not declared is secret.
	Secret Secrecy = iota
	// Public is none of it: the field names an account, and proves nothing.
	Public
	// BasicUser is the user of basic authentication. It is the key if the password is a dummy.
	BasicUser
	// BasicPassword is the password of basic authentication, which may be a dummy.
	BasicPassword
	// BasicPair is USER:PASSWORD or a key alone. Beside a BasicUser, it is the password.
	BasicPair
)

// A Field is one part of a root.
type Field struct {
	// Name is the end of the field's variable in an envRef, such as ACCESS_KEY_ID.
	Name    string
	Secrecy Secrecy
	// Variables are where the provider's clients and controllers look for the field.
	Variables []string
}

// A Provider is a cloud, or a way to log in to an API.
type Provider struct {
	Name   string
	Fields []Field
}

func secret(name string, variables ...string) Field { return Field{name, Secret, variables} }
func public(name string, variables ...string) Field { return Field{name, Public, variables} }

var table = []Provider{
	{"aws", []Field{
		public("ACCESS_KEY_ID", "AWS_ACCESS_KEY_ID"),
		secret("SECRET_ACCESS_KEY", "AWS_SECRET_ACCESS_KEY", "AWS_SECRET_KEY"),
		secret("SESSION_TOKEN", "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"),
	}},
	{"openstack", []Field{
		public("USERNAME", "OS_USERNAME"),
		secret("PASSWORD", "OS_PASSWORD"),
		public("DOMAIN_NAME"), public("USER_DOMAIN_NAME"), public("PROJECT_DOMAIN_NAME"),
		public("PROJECT_ID"), public("PROJECT_NAME"),
		public("APPLICATION_CREDENTIAL_ID", "OS_APPLICATION_CREDENTIAL_ID"),
		secret("APPLICATION_CREDENTIAL_SECRET", "OS_APPLICATION_CREDENTIAL_SECRET"),
		secret("TOKEN", "OS_TOKEN", "OS_AUTH_TOKEN"),
	}},
	{"azure", []Field{
		public("TENANT_ID", "AZURE_TENANT_ID"),
		public("CLIENT_ID", "AZURE_CLIENT_ID"),
		public("SUBSCRIPTION_ID"),
		secret("CLIENT_SECRET", "AZURE_CLIENT_SECRET"),
		secret("FEDERATED_TOKEN", "AZURE_FEDERATED_TOKEN"),
		secret("CLIENT_CERTIFICATE", "AZURE_CLIENT_CERTIFICATE"),
		secret("CLIENT_CERTIFICATE_PASSWORD", "AZURE_CLIENT_CERTIFICATE_PASSWORD"),
		secret("PASSWORD", "AZURE_PASSWORD"),
	}},
	{"gcp", []Field{secret("SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT", "GOOGLE_CREDENTIALS")}},
	{"http", []Field{secret("TOKEN")}},
	{"http-basic", []Field{{"USERNAME", BasicUser, nil}, {"PASSWORD", BasicPassword, nil}, {"TOKEN", BasicPair, nil}}},

	// The broker serves these as http, or not at all.
	{"alibaba", []Field{public("ACCESS_KEY_ID", "ALIBABA_ACCESS_KEY_ID"), secret("ACCESS_KEY_SECRET", "ALIBABA_ACCESS_KEY_SECRET")}},
	{"anexia", []Field{secret("TOKEN", "ANEXIA_TOKEN")}},
	{"baremetal", []Field{secret("KUBECONFIG", "TINK_KUBECONFIG")}},
	{"digitalocean", []Field{secret("TOKEN", "DO_TOKEN", "DIGITALOCEAN_TOKEN", "DIGITALOCEAN_ACCESS_TOKEN")}},
	{"equinixmetal", []Field{secret("TOKEN", "METAL_AUTH_TOKEN", "PACKET_API_KEY")}},
	{"hetzner", []Field{secret("TOKEN", "HZ_TOKEN", "HCLOUD_TOKEN")}},
	{"kubevirt", []Field{secret("KUBECONFIG", "KUBEVIRT_KUBECONFIG")}},
	{"linode", []Field{secret("TOKEN", "LINODE_TOKEN")}},
	{"nutanix", []Field{public("USERNAME", "NUTANIX_USERNAME"), secret("PASSWORD", "NUTANIX_PASSWORD")}},
	{"opennebula", []Field{public("USERNAME", "ONE_USERNAME"), secret("PASSWORD", "ONE_PASSWORD")}},
	{"scaleway", []Field{public("ACCESS_KEY", "SCW_ACCESS_KEY"), secret("SECRET_KEY", "SCW_SECRET_KEY")}},
	{"vmware-cloud-director", []Field{public("USERNAME", "VCD_USER"), secret("PASSWORD", "VCD_PASSWORD"), secret("API_TOKEN", "VCD_API_TOKEN")}},
	{"vsphere", []Field{public("USERNAME", "VSPHERE_USERNAME"), secret("PASSWORD", "VSPHERE_PASSWORD")}},
	{"vultr", []Field{secret("API_KEY", "VULTR_API_KEY")}},
}

// SecrecyOf returns what a provider declares of a field.
func SecrecyOf(provider, field string) Secrecy {
	for _, p := range table {
		for _, f := range p.Fields {
			if p.Name == provider && f.Name == field {
				return f.Secrecy
			}
		}
	}
	return Secret
}

// IsSecretVariable reports whether a variable may hold a secret field: under a name that
// clients read, or as MACHINE_..._FIELD, which is how the broker's environment has it.
func IsSecretVariable(name string) bool {
	for _, p := range table {
		for _, f := range p.Fields {
			inEnvRef := strings.HasPrefix(name, "MACHINE_") && strings.HasSuffix(name, "_"+f.Name)
			if f.Secrecy != Public && (inEnvRef || slices.Contains(f.Variables, name)) {
				return true
			}
		}
	}
	return false
}
