package providers

// table has a row for every provider. Messages list the providers in this order.
var table = []Provider{
	{
		Name: "aws", SpecField: "aws", Title: "AWS", HandedOut: true,
		Fields: []Field{
			public("ACCESS_KEY_ID", "AWS_ACCESS_KEY_ID"),
			secret("SECRET_ACCESS_KEY", "AWS_SECRET_ACCESS_KEY", "AWS_SECRET_KEY"),
			secret("SESSION_TOKEN", "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"),
		},
	},
	{
		Name: "openstack", SpecField: "openstack", Title: "OpenStack", HandedOut: true, Describable: true,
		Fields: []Field{
			public("USERNAME", "OS_USERNAME"),
			secret("PASSWORD", "OS_PASSWORD"),
			public("DOMAIN_NAME"), public("USER_DOMAIN_NAME"), public("PROJECT_DOMAIN_NAME"),
			public("DOMAIN_ID"), public("USER_DOMAIN_ID"), public("PROJECT_DOMAIN_ID"),
			public("DEFAULT_DOMAIN_ID"), public("DEFAULT_DOMAIN_NAME"),
			public("PROJECT_ID"), public("PROJECT_NAME"),
			public("USER_ID"), public("APPLICATION_CREDENTIAL_NAME"),
			public("AUTH_TYPE"), public("TRUST_ID"), public("SYSTEM_SCOPE"), public("IDENTITY_PROVIDER"),
			public("APPLICATION_CREDENTIAL_ID", "OS_APPLICATION_CREDENTIAL_ID"),
			secret("APPLICATION_CREDENTIAL_SECRET", "OS_APPLICATION_CREDENTIAL_SECRET"),
			secret("TOKEN", "OS_TOKEN", "OS_AUTH_TOKEN"),
		},
	},
	{
		Name: "azure", SpecField: "azure", Title: "Azure", HandedOut: true, Describable: true,
		Fields: []Field{
			public("TENANT_ID", "AZURE_TENANT_ID"),
			public("CLIENT_ID", "AZURE_CLIENT_ID"),
			public("SUBSCRIPTION_ID"),
			secret("CLIENT_SECRET", "AZURE_CLIENT_SECRET"),
			secret("FEDERATED_TOKEN", "AZURE_FEDERATED_TOKEN"),
			secret("CLIENT_CERTIFICATE", "AZURE_CLIENT_CERTIFICATE"),
			secret("CLIENT_CERTIFICATE_PASSWORD", "AZURE_CLIENT_CERTIFICATE_PASSWORD"),
			secret("PASSWORD", "AZURE_PASSWORD"),
		},
	},
	{
		Name: "gcp", SpecField: "gcp", Title: "Google Cloud", HandedOut: true, Describable: true, MachineName: "gce",
		Fields: []Field{
			secret("SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT", "GOOGLE_CREDENTIALS"),
		},
	},
	{
		Name: "nutanix", SpecField: "nutanix", Title: "Nutanix", ServedAs: "http",
		Fields: []Field{
			public("USERNAME", "NUTANIX_USERNAME"),
			secret("PASSWORD", "NUTANIX_PASSWORD"),
		},
	},
	{
		Name: "vcd", SpecField: "vcd", Title: "VMware Cloud Director", MachineName: "vmware-cloud-director",
		Fields: []Field{
			public("ORG"),
			public("USERNAME", "VCD_USER"),
			secret("PASSWORD", "VCD_PASSWORD"),
			secret("API_TOKEN", "VCD_API_TOKEN"),
		},
	},
	{
		Name: "vsphere", SpecField: "vsphere", Title: "vSphere",
		Fields: []Field{
			public("USERNAME", "VSPHERE_USERNAME", "VSPHERE_USER", "GOVC_USERNAME"),
			secret("PASSWORD", "VSPHERE_PASSWORD", "GOVC_PASSWORD"),
			public("INFRA_USERNAME"),
			secret("INFRA_PASSWORD"),
		},
	},
	{
		Name: "http", SpecField: "http", Title: "an HTTP API",
		Fields: []Field{secret("TOKEN")},
	},
	{
		Name: "kubevirt", SpecField: "kubevirt", Title: "KubeVirt",
		Fields: []Field{secret("KUBECONFIG", "KUBEVIRT_KUBECONFIG")},
	},
	// This is the root of an http Credential with basic authentication.
	{Name: "http-basic", Fields: []Field{
		{"USERNAME", BasicUser, nil},
		{"PASSWORD", BasicPassword, nil},
		{"TOKEN", BasicPair, nil},
	}},

	// These have no field of their own in a Credential. The broker serves them as http, or not at all.
	{Name: "alibaba", Fields: []Field{
		public("ACCESS_KEY_ID", "ALIBABA_ACCESS_KEY_ID"),
		secret("ACCESS_KEY_SECRET", "ALIBABA_ACCESS_KEY_SECRET"),
	}},
	{Name: "anexia", ServedAs: "http", Fields: []Field{secret("TOKEN", "ANEXIA_TOKEN")}},
	{Name: "baremetal", Fields: []Field{secret("KUBECONFIG", "TINK_KUBECONFIG")}},
	{Name: "digitalocean", ServedAs: "http", Fields: []Field{
		secret("TOKEN", "DO_TOKEN", "DIGITALOCEAN_TOKEN", "DIGITALOCEAN_ACCESS_TOKEN"),
	}},
	{Name: "equinixmetal", ServedAs: "http", Fields: []Field{secret("TOKEN", "METAL_AUTH_TOKEN", "PACKET_API_KEY")}},
	{Name: "hetzner", ServedAs: "http", Fields: []Field{secret("TOKEN", "HZ_TOKEN", "HCLOUD_TOKEN")}},
	{Name: "linode", ServedAs: "http", Fields: []Field{secret("TOKEN", "LINODE_TOKEN")}},
	{Name: "opennebula", Fields: []Field{public("USERNAME", "ONE_USERNAME"), secret("PASSWORD", "ONE_PASSWORD")}},
	{Name: "scaleway", ServedAs: "http", Fields: []Field{
		public("ACCESS_KEY", "SCW_ACCESS_KEY"),
		secret("SECRET_KEY", "SCW_SECRET_KEY"),
	}},
	{Name: "vultr", ServedAs: "http", Fields: []Field{secret("API_KEY", "VULTR_API_KEY")}},
}
