// Package config reads the operator's documents and says what is wrong with them.
package config

import (
	"time"

	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/ref"
)

// Group and APIVersion are those of every document.
const (
	Group      = "credbroker.io"
	APIVersion = Group + "/v1"
)

// A Set is all the documents of a configuration, each kind in order of name.
// Documents are shared between sets, so nobody may change one.
type Set struct {
	Issuers     []*Issuer
	Credentials []*Credential
	Operators   []*Operator
	Bootstraps  []*Bootstrap
	Templates   []*Template
}

// A Credential is one entry of the allowlist: who, what and where.
type Credential struct {
	Origin
	Spec CredentialSpec
	// Template names the CredentialTemplate that yielded it. It is empty for a written Credential.
	Template string

	// The spec, parsed and with its defaults.
	Tenant    string
	Source    ref.Ref // zero if ambient
	Endpoints []endpoint.URL
	TTL       time.Duration

	provider   *providerField // nil unless the spec has exactly one
	mayHandOut bool
}

// CredentialSpec says which callers may use a root credential, and at which endpoints. It has exactly one
// provider field, such as aws.
type CredentialSpec struct {
	// The tenant that the Credential belongs to. The default is the Credential's name.
	// +nullable
	Tenant string `json:"tenant,omitempty"`
	// Where the broker reads the root credential. Set exactly one of envRef, secretRef and ambient.
	// +nullable
	From From `json:"from"`
	// The cloud or profile to use, if the Secret holds a file that has several, such as a clouds.yaml.
	// +nullable
	RootEntry string `json:"rootEntry,omitempty"`
	// The callers that may use the Credential.
	// +kubebuilder:validation:MinItems=1
	// +nullable
	Callers []Caller `json:"callers"`
	// The URLs that the credential may be sent to. A request matches an entry if it has the same scheme, host and
	// port, and its path lies under the entry's.
	// +kubebuilder:validation:MinItems=1
	// +nullable
	Endpoints []string `json:"endpoints"`
	// How long a session lasts, such as 45m. The default is 1h.
	// +kubebuilder:validation:Pattern=`^([0-9.]+(h|m|s))+$`
	// +nullable
	TTL string `json:"ttl,omitempty"`
	// The CA certificates to trust when calling the cloud, as PEM text. They replace the system's.
	// +nullable
	CABundle string `json:"caBundle,omitempty"`
	// If true, the broker refuses every caller, and agents drop the Credential's sessions.
	// +nullable
	Suspended bool `json:"suspended,omitempty"`
	// The requests that may be relayed. With rules, no token is handed out. Without the field, every request to the
	// endpoints may be relayed.
	// +nullable
	Rules []Rule `json:"rules,omitzero"`
	// Further operations for the callers that have a profile, by the profile's name. They are written as 'credctl
	// profiles' prints them. A call that makes or shows a credential stays refused.
	// +nullable
	AddToProfiles map[string][]string `json:"addToProfiles,omitempty"`
	// If true, nothing is handed out, and callers send their requests through the broker.
	// +nullable
	RelayOnly bool `json:"relayOnly,omitempty"`
	// The name of a Bootstrap. A relayed launch has its user data staged under that, and goes to the cloud with a stub.
	// +nullable
	Bootstrap string `json:"bootstrap,omitempty"`
	// The versions of the placeholder that are accepted, the current one first. The default is [1]. To replace the
	// placeholder, write [2, 1], give the platform the new one, and then write [2].
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=4
	// +nullable
	PlaceholderVersions []int `json:"placeholderVersions,omitzero"`
	// Issues sessions of an AWS role.
	// +nullable
	AWS *AWS `json:"aws,omitempty"`
	// Issues Keystone tokens, or relays requests to OpenStack.
	// +nullable
	OpenStack *OpenStack `json:"openstack,omitempty"`
	// Issues Azure access tokens.
	// +nullable
	Azure *Azure `json:"azure,omitempty"`
	// Issues Google Cloud access tokens.
	// +nullable
	GCP *GCP `json:"gcp,omitempty"`
	// Relays requests to Nutanix's Prism, with a session that the caller never sees.
	// +nullable
	Nutanix *Nutanix `json:"nutanix,omitempty"`
	// Relays requests to VMware Cloud Director, with a session that the caller never sees.
	// +nullable
	VCD *VCD `json:"vcd,omitempty"`
	// Relays requests to a vCenter, with a session that the caller never sees. Write it as vsphere: {}.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=object
	// +nullable
	VSphere *VSphere `json:"vsphere,omitempty"`
	// Relays requests to an HTTP API, and adds an API token that the caller never sees.
	// +nullable
	HTTP *HTTP `json:"http,omitempty"`
	// Relays requests to the Kubernetes API of a KubeVirt cluster, with a kubeconfig that the caller never sees.
	// +nullable
	KubeVirt *KubeVirt `json:"kubevirt,omitempty"`
}

// References returns every way in which a caller can select the Credential.
func (c *Credential) References() []ref.Ref {
	refs := append(make([]ref.Ref, 0, 3), ref.Ref{Name: c.Name})
	if c.Source != (ref.Ref{}) {
		refs = append(refs, c.Source)
	}
	if c.Spec.AWS != nil && c.Spec.AWS.RoleARN != "" {
		refs = append(refs, ref.Ref{Kind: ref.Role, Name: c.Spec.AWS.RoleARN})
	}
	return refs
}

// SourceName returns the source as callers and operators see it.
func (c *Credential) SourceName() string {
	if c.Spec.From.Ambient != nil {
		return "ambient"
	}
	return c.Source.String()
}

// From says where the root credential is. Exactly one field is set.
// +kubebuilder:validation:XValidation:rule="[has(self.envRef), has(self.secretRef), has(self.ambient)].exists_one(set, set)",message="needs exactly one of envRef, secretRef, ambient"
type From struct {
	// Reads the root credential from the broker's environment variables.
	// +nullable
	EnvRef *EnvRef `json:"envRef,omitempty"`
	// Reads the root credential from a Kubernetes Secret.
	// +nullable
	SecretRef *SecretRef `json:"secretRef,omitempty"`
	// Uses the broker's own cloud identity. Write it as ambient: {}.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=object
	// +nullable
	Ambient *struct{} `json:"ambient,omitempty"`
}

// EnvRef names the variables NAME_FIELD of the broker's environment.
type EnvRef struct {
	// What the variables' names begin with. MACHINE_ACME stands for MACHINE_ACME_ACCESS_KEY_ID and so on.
	// +nullable
	Name string `json:"name"`
}

// SecretRef names a Kubernetes Secret.
type SecretRef struct {
	// The namespace of the Secret.
	// +nullable
	Namespace string `json:"namespace"`
	// The name of the Secret.
	// +nullable
	Name string `json:"name"`
	// A type that the Secret may have besides the usual one. That is credbroker.io/credential for a Credential, and
	// cluster.x-k8s.io/secret for a Bootstrap.
	// +nullable
	Type string `json:"type,omitempty"`
}

// A Caller is a subject of one Issuer, with any conditions that it must meet.
type Caller struct {
	// The name of the Issuer that vouches for the caller.
	// +nullable
	Issuer string `json:"issuer"`
	// A token's sub claim, or a certificate's URI or DNS name. A * matches within one segment, and segments end at :
	// or /.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1024
	// +nullable
	Subject string `json:"subject"`
	// The kind of component that the caller is: machine-controller, cloud-controller, csi or platform. The caller is
	// then only relayed, and only for the calls that such a component makes. Only a Credential's callers can have one.
	// +nullable
	Profile string `json:"profile,omitempty"`
	// If true, the caller's token must be bound to a pod. It needs a kubernetes Issuer.
	// +nullable
	PodBound bool `json:"podBound,omitempty"`
	// Labels that the caller's pod must all have. They tell apart components that share a service account, and never
	// tenants. It needs a kubernetes Issuer.
	// +kubebuilder:validation:MinProperties=1
	// +kubebuilder:validation:MaxProperties=16
	// +nullable
	PodLabels *Labels `json:"podLabels,omitempty"` // A pointer keeps a Caller comparable.
	// If true, the caller must be a pod without hostNetwork. It needs a kubernetes Issuer.
	// +nullable
	NoHostNetwork bool `json:"noHostNetwork,omitempty"`
	// A label, as KEY=VALUE, that the node of the caller's pod must have. It needs a kubernetes Issuer.
	// +nullable
	NodeLabel string `json:"nodeLabel,omitempty"`
}

// HasConditions reports whether the subject alone is not enough.
func (c Caller) HasConditions() bool {
	return c.PodBound || c.PodLabels != nil || c.NoHostNetwork || c.NodeLabel != ""
}

// An Operator may use the admin API. The document gives no credential.
type Operator struct {
	Origin
	Spec OperatorSpec
}

// OperatorSpec says who may use the admin API, and for what.
type OperatorSpec struct {
	// The callers that may use the admin API.
	// +kubebuilder:validation:MinItems=1
	// +nullable
	Callers []Caller `json:"callers"`
	// What the callers may do. "read" allows status, leases, explain and probe. "revoke" allows revoke, suspend and
	// resume. "placeholder" allows reading a Credential's placeholder.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:items:Enum=read;revoke;placeholder
	// +nullable
	Verbs []string `json:"verbs"`
	// The tenants that the verbs apply to. Without the field, they apply to all tenants.
	// +kubebuilder:validation:MinItems=1
	// +nullable
	Tenants []string `json:"tenants,omitzero"`
}

// The verbs of an Operator.
const (
	VerbRead        = "read"
	VerbRevoke      = "revoke"
	VerbPlaceholder = "placeholder"
)

// Verbs returns all the verbs of an Operator.
func Verbs() []string { return []string{VerbRead, VerbRevoke, VerbPlaceholder} }
