package config

import (
	"encoding/json"
	"strings"

	"github.com/credbroker/credbroker/internal/cloud/azurename"
	"github.com/credbroker/credbroker/internal/endpoint"
)

// AWS describes the sessions of an AWS Credential. The provider checks it.
type AWS struct {
	// The ARN of the role that sessions are for. The endpoints and regions must be in its partition. Without a role,
	// nothing is handed out, and relayed calls are signed with the root credential itself.
	// +kubebuilder:validation:Pattern=`^arn:[a-z-]+:iam::[0-9]{12}:role/`
	// +nullable
	RoleARN string `json:"roleARN,omitempty"`
	// The ARNs of more roles that a holder of the placeholder may assume. The root credential assumes them, and
	// their sessions are only relayed. An STS endpoint must be paired.
	// +nullable
	AssumeRoles []string `json:"assumeRoles,omitempty"`
	// The URL of a VPC endpoint or a proxy for STS. Requests are still signed for stsRegion.
	// +nullable
	STSEndpoint string `json:"stsEndpoint,omitempty"`
	// The region of STS. The default is the first endpoint's.
	// +nullable
	STSRegion string `json:"stsRegion,omitempty"`
	// The regions to allow besides those in the endpoints' names. It is required if they name none.
	// +nullable
	Regions []string `json:"regions,omitempty"`
	// The value that the roles' trust policies demand as sts:ExternalId.
	// +nullable
	ExternalID string `json:"externalID,omitempty"`
	// If true, a session's source identity is set to its name. The root needs sts:SetSourceIdentity.
	// +nullable
	SourceIdentity bool `json:"sourceIdentity,omitempty"`
	// Up to 50 session tags. The root needs sts:TagSession.
	// +nullable
	Tags map[string]string `json:"tags,omitempty"`
	// A session policy of your own, as an object or as JSON text. It must allow something.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:pruning:PreserveUnknownFields
	// +nullable
	Policy json.RawMessage `json:"policy,omitempty"`
	// The ARNs of up to 10 managed session policies.
	// +nullable
	PolicyARNs []string `json:"policyARNs,omitempty"`
	// The ARNs of the roles that a machine may boot with, in which * is allowed. An empty list lets no role be
	// passed. Without the field, there is no limit.
	// +nullable
	PassRoles []string `json:"passRoles,omitzero"`
	// What the names of the IAM roles and instance profiles begin with that a caller with a profile may change, such as
	// kubernetes-. The default is none.
	// +nullable
	IAMPrefixes []string `json:"iamPrefixes,omitempty"`
	// Whom such a caller may have a role trust, besides AWS's services and the role's own account: the ids of accounts,
	// or the ARNs of roles, users and identity providers.
	// +nullable
	TrustedPrincipals []string `json:"trustedPrincipals,omitempty"`
	// The addresses that sessions may be used from. With sourceVPCEndpoints too, either will do.
	// +nullable
	SourceIPs []string `json:"sourceIPs,omitzero"`
	// The VPC endpoints that sessions may be used through. With sourceIPs too, either will do.
	// +nullable
	SourceVPCEndpoints []string `json:"sourceVPCEndpoints,omitzero"`
	// If true, a session cannot launch an instance that does not require IMDSv2.
	// +nullable
	RequireIMDSv2 bool `json:"requireIMDSv2,omitempty"`
	// The highest metadata hop limit that a session may launch an instance with.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=64
	// +nullable
	MaxHopLimit *int `json:"maxHopLimit,omitempty"`
	// The ARN of a role that lets the broker end revoked sessions at AWS.
	// +nullable
	RevokerRoleARN string `json:"revokerRoleARN,omitempty"`
	// The URL at which the revoker role calls IAM. The default is AWS's own, or stsEndpoint if that is not an AWS
	// host.
	// +nullable
	IAMEndpoint string `json:"iamEndpoint,omitempty"`
}

// relayOnly holds with no role, since the session is then the root itself.
func (a *AWS) relayOnly() bool { return a.RoleARN == "" }

// OpenStack describes the tokens of an OpenStack Credential. The provider checks it.
type OpenStack struct {
	// The URL of Keystone. /v3 is added if it is missing.
	// +nullable
	AuthURL string `json:"authURL"`
	// The id of the project that tokens are for. It overrides the root credential's.
	// +nullable
	ProjectID string `json:"projectID,omitempty"`
	// The name of the project that tokens are for. It overrides the root credential's.
	// +nullable
	ProjectName string `json:"projectName,omitempty"`
	// The name of the user's domain. It overrides the root credential's.
	// +nullable
	DomainName string `json:"domainName,omitempty"`
	// The name of the project's domain. It overrides the root credential's.
	// +nullable
	ProjectDomainName string `json:"projectDomainName,omitempty"`
	// The names of the roles that a token has, if the root credential is a password. The default is all of the
	// user's roles in the project.
	// +nullable
	Roles []string `json:"roles,omitzero"`
	// The calls that a token may make, if the root credential is a password. Only services that are set up for
	// access rules enforce them.
	// +nullable
	AccessRules []AccessRule `json:"accessRules,omitzero"`
	// The regions that a Machine's provider spec may name. The default is those in Keystone's catalog that have one
	// of the endpoints.
	// +nullable
	Regions []string `json:"regions,omitzero"`
	// If true, no token is handed out, and callers send their requests through the broker.
	// +nullable
	RelayOnly bool `json:"relayOnly,omitempty"`
}

func (o *OpenStack) relayOnly() bool { return o.RelayOnly }

// Keystone returns the AuthURL, normalised and ending in /v3. It is zero if that is not a valid endpoint.
func (o *OpenStack) Keystone() endpoint.URL {
	url, err := endpoint.Parse(o.AuthURL)
	if err == nil && !strings.HasSuffix(url.Path(), "/v3") {
		url, _ = endpoint.Parse(url.String() + "/v3")
	}
	return url
}

// An AccessRule is Keystone's own, and is enforced by each service.
type AccessRule struct {
	// The type of the service, such as compute.
	// +nullable
	Service string `json:"service"`
	// The HTTP method, such as GET.
	// +nullable
	Method string `json:"method"`
	// The path of the call, such as /v2.1/servers.
	// +nullable
	Path string `json:"path"`
}

// Azure describes the tokens of an Azure Credential. The provider checks it.
type Azure struct {
	// The id of the Microsoft Entra tenant. It overrides the root credential's.
	// +nullable
	TenantID string `json:"tenantID,omitempty"`
	// The client id of the application. It overrides the root credential's.
	// +nullable
	ClientID string `json:"clientID,omitempty"`
	// The id of the subscription. It overrides the root credential's.
	// +nullable
	SubscriptionID string `json:"subscriptionID,omitempty"`
	// AzurePublicCloud, AzureUSGovernmentCloud, AzureChinaCloud or AzureStackCloud. The default is AzurePublicCloud.
	// +nullable
	Cloud string `json:"cloud,omitempty"`
	// The URL to log in at, for Azure Stack Hub or a cloud that the field cloud cannot name. That of AD FS ends in /adfs.
	// +nullable
	AuthorityHost string `json:"authorityHost,omitempty"`
	// The audience of tokens for the first endpoint, if that is not the endpoint itself, as on Azure Stack Hub.
	// +nullable
	Audience string `json:"audience,omitempty"`
	// Further operations that are relayed, such as Microsoft.Authorization/roleAssignments/write.
	// +nullable
	AllowOperations *[]string `json:"allowOperations,omitempty"` // A pointer keeps an Azure comparable.
}

// AllowedOperations returns the list in AllowOperations, or nil.
func (a *Azure) AllowedOperations() []string {
	if a.AllowOperations == nil {
		return nil
	}
	return *a.AllowOperations
}

// Authority returns where the root is sent. It is zero if the document is invalid.
func (a *Azure) Authority() endpoint.URL {
	text := a.AuthorityHost
	for i, cloud := range azurename.Clouds() {
		if text == "" && (cloud.Name == a.Cloud || i == 0 && a.Cloud == "") {
			text = cloud.Authority
		}
	}
	url, _ := endpoint.Parse(text)
	return url
}

// GCP describes the tokens of a Google Cloud Credential. The provider checks it.
type GCP struct {
	// The OAuth scopes of a token. They, and not the endpoints, limit what it can do.
	// +nullable
	Scopes []string `json:"scopes"`
	// The service account that tokens are for, if it is not the root credential's own. The root needs
	// roles/iam.serviceAccountTokenCreator on it.
	// +nullable
	Impersonate string `json:"impersonate,omitempty"`
	// The URL to call for impersonation. The default is https://iamcredentials.googleapis.com.
	// +nullable
	IAMEndpoint string `json:"iamEndpoint,omitempty"`
	// The id of the project. The default is the service account's.
	// +nullable
	ProjectID string `json:"projectID,omitempty"`
	// The addresses of the service accounts that a relayed call may give to a VM. The default is none. A VM that is
	// to have the placeholder's account gets the first.
	// +nullable
	VMServiceAccounts []string `json:"vmServiceAccounts,omitzero"`
}

// Nutanix describes the sessions of a Nutanix Credential, whose one endpoint is Prism. The provider checks it.
type Nutanix struct{}

// VCD describes the sessions of a Credential for VMware Cloud Director, which is its one endpoint. The provider
// checks it.
type VCD struct {
	// The name of the organization to log in to. It overrides the root credential's.
	// +nullable
	Organization string `json:"organization,omitempty"`
}

// VSphere says that a Credential is for the vCenter at its one endpoint. It has no settings.
type VSphere struct{}

// HTTP describes an API token, which is only ever relayed. The provider checks it.
type HTTP struct {
	// The name of a known API, which is anexia, digitalocean, hetzner, linode, scaleway or vultr. It sets auth, gives
	// env and probe their defaults, and has the API's calls that make or show a credential refused.
	// +nullable
	API string `json:"api,omitempty"`
	// How the token is sent: bearer, basic or header. It is required unless api is set.
	// +nullable
	Auth string `json:"auth,omitempty"`
	// The name of the header that carries the token, if auth is header.
	// +nullable
	Header string `json:"header,omitempty"`
	// A word to put before the token in that header, if auth is header.
	// +nullable
	Scheme string `json:"scheme,omitempty"`
	// The name of a variable that the agent sets to a placeholder for the token.
	// +nullable
	Env string `json:"env,omitempty"`
	// The name of a variable that the agent sets to its own base URL.
	// +nullable
	EndpointEnv string `json:"endpointEnv,omitempty"`
	// The path, from the host on, of a harmless GET that shows whether the API accepts the token.
	// +nullable
	Probe string `json:"probe,omitempty"`
}

// HeaderName returns the header that carries the token.
func (h *HTTP) HeaderName() string {
	if h.Header != "" {
		return h.Header
	}
	return "Authorization"
}
