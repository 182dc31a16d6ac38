package config

import (
	"encoding/json"
	"strings"

	"github.com/credbroker/credbroker/internal/cloud/azurename"
	"github.com/credbroker/credbroker/internal/endpoint"
)

// AWS describes the sessions of an AWS Credential. The provider checks it.
type AWS struct {
	RoleARN        string            `json:"roleARN"`
	STSEndpoint    string            `json:"stsEndpoint,omitempty"`
	STSRegion      string            `json:"stsRegion,omitempty"`
	Regions        []string          `json:"regions,omitempty"`
	ExternalID     string            `json:"externalID,omitempty"`
	SourceIdentity bool              `json:"sourceIdentity,omitempty"`
	Tags           map[string]string `json:"tags,omitempty"`
	Policy         json.RawMessage   `json:"policy,omitempty"`
	PolicyARNs     []string          `json:"policyARNs,omitempty"`
	// PassRoles, if nil, sets no limit. If empty, it lets no role be passed.
	PassRoles          []string `json:"passRoles,omitzero"`
	SourceIPs          []string `json:"sourceIPs,omitzero"`
	SourceVPCEndpoints []string `json:"sourceVPCEndpoints,omitzero"`
	RequireIMDSv2      bool     `json:"requireIMDSv2,omitempty"`
	MaxHopLimit        *int     `json:"maxHopLimit,omitempty"`
	RevokerRoleARN     string   `json:"revokerRoleARN,omitempty"`
	IAMEndpoint        string   `json:"iamEndpoint,omitempty"`
}

// OpenStack describes the tokens of an OpenStack Credential. The provider checks it.
type OpenStack struct {
	AuthURL string `json:"authURL"`
	// These scope a password, and come before what the root says.
	ProjectID         string `json:"projectID,omitempty"`
	ProjectName       string `json:"projectName,omitempty"`
	DomainName        string `json:"domainName,omitempty"`
	ProjectDomainName string `json:"projectDomainName,omitempty"`
	// Roles and AccessRules, unless nil, narrow what is minted from a password.
	Roles       []string     `json:"roles,omitzero"`
	AccessRules []AccessRule `json:"accessRules,omitzero"`
	// Regions, unless nil, are those that a provider spec may name.
	Regions []string `json:"regions,omitzero"`
	// RelayOnly keeps the token in the broker.
	RelayOnly bool `json:"relayOnly,omitempty"`
}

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
	Service string `json:"service"`
	Method  string `json:"method"`
	Path    string `json:"path"`
}

// Azure describes the tokens of an Azure Credential. The provider checks it.
type Azure struct {
	// These come before what the root says.
	TenantID       string `json:"tenantID,omitempty"`
	ClientID       string `json:"clientID,omitempty"`
	SubscriptionID string `json:"subscriptionID,omitempty"`
	Cloud          string `json:"cloud,omitempty"`
	AuthorityHost  string `json:"authorityHost,omitempty"`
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
	Scopes []string `json:"scopes"`
	// Impersonate is the service account that the tokens are for, if not the root's own.
	Impersonate string `json:"impersonate,omitempty"`
	IAMEndpoint string `json:"iamEndpoint,omitempty"`
	ProjectID   string `json:"projectID,omitempty"`
}

// HTTP describes an API token, which is only ever relayed. The provider checks it.
type HTTP struct {
	// Auth is bearer, basic or header.
	Auth string `json:"auth"`
	// Header and Scheme are for "header", which sends "HEADER: SCHEME TOKEN".
	Header string `json:"header,omitempty"`
	Scheme string `json:"scheme,omitempty"`
	// Env and EndpointEnv name the variables that an agent sets: to a placeholder, and to its own URL.
	Env         string `json:"env,omitempty"`
	EndpointEnv string `json:"endpointEnv,omitempty"`
	// Probe is the path, from the host on, of a harmless GET that shows whether the API accepts the token.
	Probe string `json:"probe,omitempty"`
}

// HeaderName returns the header that carries the token.
func (h *HTTP) HeaderName() string {
	if h.Header != "" {
		return h.Header
	}
	return "Authorization"
}
