package rootform

import "github.com/credbroker/credbroker/internal/cloud/kubeconfig"

const (
	noCertificate = "holds no certificate that is used, and a path is never opened; " +
		"if the cloud's CA is private, put it in spec.caBundle"
	alwaysVerifies = "has no effect, since the broker always checks the cloud's certificate; " +
		"if the cloud's CA is private, put it in spec.caBundle"
	notPaired     = "is not one of spec.endpoints; an address in a root must agree with the document"
	notAWSKey     = "asks for a login that is not by access key; give the Secret an access key instead"
	notAzureKey   = "asks for the identity of a pod or a VM; give the Secret a client secret, or use from.ambient"
	noClientCerts = "is for a TLS client certificate, which the broker does not present; log in without one"
	otherMethod   = "belongs to a login that the broker does not make; use a password or an application credential"
)

// vocabularies are in the order in which Recognize tries them. docs/root-forms.md lists them for users.
var vocabularies = indexed(aws, gcp, azure, vsphere, openStack, scaleway, nutanix, vcd, httpBasic, httpToken, kubeVirt)

var aws = &vocabulary{
	provider: "aws", prefix: "AWS",
	files: []file{
		{format: awsProfiles, keys: []string{"credentialsFile"}},
		{format: awsProfiles, keys: []string{"credentials", "config"}, isGeneric: true},
	},
	inFiles: map[string]string{ //nolint:gosec // These are the names of keys.
		"ACCESS_KEY_ID": "aws_access_key_id", "SECRET_ACCESS_KEY": "aws_secret_access_key",
	},
	signs: [][]string{{"SECRET_ACCESS_KEY", "ROLE_ARN"}},
	terms: []*term{
		identity("ACCESS_KEY_ID", "providerAccessKeyId"),
		field("SECRET_ACCESS_KEY", "providerSecretAccessKey"),
		field("SESSION_TOKEN"),
		fallback("SESSION_TOKEN", "SECURITY_TOKEN"),

		checked(isDocumentsRole, "names a role that the document does not; "+
			"put it in spec.aws.roleARN or spec.aws.assumeRoles", "ROLE_ARN", "assumeRoleARN"),
		checked(isDocumentsExternalID, "differs from spec.aws.externalID; set that to the same",
			"EXTERNAL_ID", "assumeRoleExternalID"),
		checked(isChosenEntry, "takes the key from another profile; "+
			"choose that one with spec.rootEntry, and put the role in spec.aws.roleARN", "SOURCE_PROFILE"),
		checked(isAWSEndpoint, notPaired, "ENDPOINT_URL", "ENDPOINT_URL_STS"),
		checked(hasCABundle, noCertificate, "CA_BUNDLE").document().warns(),
		refused("asks for a one-time code, which the broker cannot give; use a key that needs none", "MFA_SERIAL"),
		refused(notAWSKey, "WEB_IDENTITY_TOKEN_FILE", "workloadIdentityTokenFile"),
		refused(notAWSKey, "CREDENTIAL_PROCESS"),
		refused(notAWSKey, "CREDENTIAL_SOURCE"),
		refused(notAWSKey, "SSO_SESSION", "sso_start_url", "sso_account_id", "sso_role_name", "login_session"),
	},
}

var gcp = &vocabulary{
	provider: "gcp",
	signs:    [][]string{{"SERVICE_ACCOUNT"}},
	fits:     func(value string) bool { return googleKeyIn(value).Type != "" },
	terms: []*term{
		field("SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT", "serviceaccount.json", "credentials", "credentials.json",
			"key.json", "cloud-sa.json", "credentialsConfig").document(),
	},
}

var azure = &vocabulary{
	provider: "azure", prefix: "AZURE",
	files: []file{
		{format: azureJSON, keys: []string{
			"azure.json", "control-plane-azure.json", "worker-node-azure.json", "cloudprovider.conf",
		}},
		{format: azureJSON, keys: []string{"config", "cloud-config", "cloud.conf"}, isGeneric: true},
	},
	signs: [][]string{{"CLIENT_SECRET", "CLIENT_CERTIFICATE", "FEDERATED_TOKEN", "SUBSCRIPTION_ID"}},
	terms: []*term{
		field("TENANT_ID"),
		field("SUBSCRIPTION_ID"),
		identity("CLIENT_ID", "aadClientId"),
		field("CLIENT_SECRET", "aadClientSecret").spelled("clientSecret", "CLIENT_SECRET", "AZURE_CLIENT_SECRET"),
		field("FEDERATED_TOKEN").succeededBy("CLIENT_SECRET"),
		field("CLIENT_CERTIFICATE", "certificate").document().succeededBy("CLIENT_SECRET"),
		field("CLIENT_CERTIFICATE_PASSWORD", "password", "aadClientCertPassword"),

		checked(isDocumentsAzureCloud, "names another cloud than the document does; set spec.azure.cloud",
			"CLOUD", "AZURE_ENVIRONMENT"),
		checked(isAzureManager, notPaired, "RESOURCE_MANAGER_ENDPOINT"),
		checked(isAzureAudience, "is not the audience of the document's tokens; set spec.azure.audience",
			"RESOURCE_MANAGER_AUDIENCE"),
		checked(isAzureAuthority, "is not where the document logs in; set spec.azure.cloud or spec.azure.authorityHost",
			"AUTHORITY_HOST", "activeDirectoryEndpoint"),
		checked(isAzureIdentitySystem, "must be adfs if spec.azure.authorityHost ends in /adfs, and else azure_ad",
			"IDENTITY_SYSTEM"),
		checked(isOff, notAzureKey, "USE_MANAGED_IDENTITY_EXTENSION", "useFederatedWorkloadIdentityExtension"),
		refused(notAzureKey, "FEDERATED_TOKEN_FILE", "aadFederatedTokenFile", "workloadIdentityTokenFile",
			"aadMSIDataPlaneIdentityPath", "AUTH_MODE"),
		refused("names a file, which the broker does not open; put the certificate in a key clientCertificate instead",
			"CLIENT_CERTIFICATE_PATH", "aadClientCertPath"),
		checked(isOwnTenant, "asks for tokens of a second tenant, which the broker does not mint; remove it",
			"ADDITIONAL_TENANTS", "networkResourceTenantID", "auxiliaryTokenProvider"),
	},
}

var openStack = &vocabulary{
	provider: "openstack", prefix: "OS",
	files: []file{
		{format: cloudsYAML, keys: []string{"clouds.yaml", "clouds.yml", "secure.yaml"}},
		{format: cloudConf, keys: []string{"cloud.conf", "cloudprovider.conf"}},
		{format: cloudConf, keys: []string{"config", "cloud-config"}, isGeneric: true},
	},
	signs: [][]string{
		{"PASSWORD", "APPLICATION_CREDENTIAL_SECRET", "TOKEN"},
		{
			"APPLICATION_CREDENTIAL_SECRET", "AUTH_URL", "PROJECT_ID", "PROJECT_NAME",
			"DOMAIN_NAME", "DOMAIN_ID", "USER_DOMAIN_NAME", "USER_DOMAIN_ID",
		},
	},
	terms: []*term{
		identity("USERNAME"),
		identity("USER_ID"),
		field("PASSWORD"),
		field("DOMAIN_NAME", "domain"),
		field("DOMAIN_ID"),
		field("DEFAULT_DOMAIN_ID", "DEFAULT_DOMAIN"),
		field("DEFAULT_DOMAIN_NAME"),
		field("USER_DOMAIN_NAME"),
		field("USER_DOMAIN_ID"),
		field("PROJECT_DOMAIN_NAME", "tenant-domain-name"),
		field("PROJECT_DOMAIN_ID", "tenant-domain-id"),
		field("PROJECT_ID", "tenantID"),
		field("PROJECT_NAME", "project", "tenant", "tenantName"),
		identity("APPLICATION_CREDENTIAL_ID").spelled("applicationCredentialID", "application_credential_id",
			"application-credential-id", "APPLICATION_CREDENTIAL_ID", "OS_APPLICATION_CREDENTIAL_ID"),
		identity("APPLICATION_CREDENTIAL_NAME").succeededBy("APPLICATION_CREDENTIAL_ID"),
		field("APPLICATION_CREDENTIAL_SECRET"),
		// The provider judges these.
		field("AUTH_TYPE", "auth_plugin"),
		field("TRUST_ID"),
		field("SYSTEM_SCOPE"),
		field("IDENTITY_PROVIDER"),
		field("PASSCODE"),

		checked(isDocumentsKeystone, "is not spec.openstack.authURL; an address in a root must agree with the document",
			"AUTH_URL", "identityEndpoint", "identity_endpoint_override"),
		checked(isVersion3, "must be 3", "IDENTITY_API_VERSION"),
		checked(isSpareToken, "is a Keystone token, which expires and cannot be a root; "+
			"use a password or an application credential alone", "TOKEN", "AUTH_TOKEN").secret(),
		checked(hasCA, noCertificate, "CACERT", "keystone-ca.crt", "ca-file", "certAuthority").document().warns().ca(),
		checked(either(isOff, hasCA), alwaysVerifies, "INSECURE", "tls-insecure").warns(),
		checked(either(isOn, hasCA), alwaysVerifies, "VERIFY").warns(),
		checked(either(isOff, hasCloudsYAML), "sends the reader to a clouds.yaml that the Secret lacks; add it as a key",
			"use-clouds", "clouds-file").inFiles(),
		checked(needsNoOtherFile, "names a cloud that is not the one that is read; "+
			"write its auth_url out, or set spec.rootEntry to it", "CLOUD", "profile"),
		refused(noClientCerts, "CLIENT_CERT", "OS_CERT", "cert-file").document(),
		refused(noClientCerts, "CLIENT_KEY", "OS_KEY").document().secret(),
		refused(noClientCerts, "cert", "key", "key-file").inFiles(),
		refused(otherMethod, "TRUSTEE_ID", "auth_methods"),
		refused(otherMethod, "TRUSTEE_PASSWORD", "ACCESS_TOKEN").secret(),
		checked(func(claim) bool { return true }, "", "allow_reauth").inFiles(),
	},
}

var scaleway = &vocabulary{
	provider: "scaleway", prefix: "SCW",
	signs: [][]string{{"ACCESS_KEY"}, {"SECRET_KEY"}},
	terms: []*term{
		identity("ACCESS_KEY"),
		field("SECRET_KEY"),
		fallback("SECRET_KEY", "TOKEN"),
		checked(isPaired, notPaired, "SCW_API_URL"),
	},
}

var httpBasic = &vocabulary{
	provider: "http-basic",
	signs:    [][]string{{"USERNAME"}, {"PASSWORD", "TOKEN"}},
	terms: []*term{
		identity("USERNAME"),
		field("PASSWORD"),
		field("TOKEN"),
		checked(func(claim) bool { return false }, "is not used, since a root cannot choose where it is sent; "+
			"if the API needs a proxy, set HTTPS_PROXY for the broker", "PROXY_URL").warns(),
	},
}

var httpToken = &vocabulary{
	provider: "http",
	signs:    [][]string{{"TOKEN"}},
	terms: []*term{
		field("TOKEN", "apiToken", "apiKey", "hcloudToken", "hcloud", "accessToken"),
		fallback("TOKEN", "credentials", "HZ_TOKEN", "DO_TOKEN", "DIGITALOCEAN_ACCESS_TOKEN",
			"ANEXIA_TOKEN", "LINODE_TOKEN", "VULTR_API_KEY"),
		checked(isPaired, notPaired, "HCLOUD_ENDPOINT"),
	},
}

// The provider judges what is in the kubeconfig.
var kubeVirt = &vocabulary{
	provider: "kubevirt", prefix: "KUBEVIRT",
	signs:  [][]string{{"KUBECONFIG"}},
	within: kubeconfig.Secrets,
	terms:  []*term{field("KUBECONFIG", "infra-kubeconfig").document()},
}
