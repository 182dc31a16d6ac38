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
}

// An Issuer vouches for callers.
type Issuer struct {
	Origin
	Spec IssuerSpec

	// What the spec's files and inline text hold.
	JWKS []byte
	CA   []byte
}

// IssuerSpec has exactly one of its fields set.
type IssuerSpec struct {
	JWT        *JWTIssuer        `json:"jwt,omitempty"`
	X509       *Trust            `json:"x509,omitempty"`
	Kubernetes *KubernetesIssuer `json:"kubernetes,omitempty"`
}

// KubernetesIssuer asks a cluster about its service accounts' tokens.
type KubernetesIssuer struct {
	Audience string `json:"audience,omitempty"`
	// Kubeconfig is a file that leads to another cluster than the broker's own.
	Kubeconfig string `json:"kubeconfig,omitempty"`
}

// JWTIssuer accepts signed tokens. With no JWKS, JWKSFile or JWKSURL, it finds
// its keys by OIDC discovery.
type JWTIssuer struct {
	Issuer   string `json:"issuer"`
	Audience string `json:"audience"`
	JWKS     string `json:"jwks,omitempty"`
	JWKSFile string `json:"jwksFile,omitempty"`
	JWKSURL  string `json:"jwksURL,omitempty"`
	// TokenFile holds a bearer token for fetching keys.
	TokenFile string `json:"tokenFile,omitempty"`
	// Trust is for the server that keys are fetched from.
	Trust `json:",inline"`
}

// Trust names CA certificates, in a file or inline.
type Trust struct {
	CAFile   string `json:"caFile,omitempty"`
	CABundle string `json:"caBundle,omitempty"`
}

// A Credential is one entry of the allowlist: who, what and where.
type Credential struct {
	Origin
	Spec CredentialSpec

	// The spec, parsed and with its defaults.
	Tenant    string
	Source    ref.Ref // zero if ambient
	Endpoints []endpoint.URL
	TTL       time.Duration
}

// CredentialSpec is a Credential as the operator writes it.
type CredentialSpec struct {
	Tenant    string   `json:"tenant,omitempty"`
	From      From     `json:"from"`
	Callers   []Caller `json:"callers"`
	Endpoints []string `json:"endpoints"`
	TTL       string   `json:"ttl,omitempty"`
	CABundle  string   `json:"caBundle,omitempty"`
	Suspended bool     `json:"suspended,omitempty"`
	// Rules, if nil, allow every relayed request to the endpoints.
	Rules []Rule `json:"rules,omitzero"`

	// Exactly one of these is set.
	AWS       *AWS       `json:"aws,omitempty"`
	OpenStack *OpenStack `json:"openstack,omitempty"`
	Azure     *Azure     `json:"azure,omitempty"`
	GCP       *GCP       `json:"gcp,omitempty"`
	HTTP      *HTTP      `json:"http,omitempty"`
}

// Provider returns the name of the spec's provider field, or "" unless it has exactly one.
func (c *Credential) Provider() (name string) {
	for _, p := range []struct {
		name string
		set  bool
	}{{"aws", c.Spec.AWS != nil}, {"openstack", c.Spec.OpenStack != nil}, {"azure", c.Spec.Azure != nil}, {"gcp", c.Spec.GCP != nil}, {"http", c.Spec.HTTP != nil}} {
		if p.set && name != "" {
			return ""
		} else if p.set {
			name = p.name
		}
	}
	return name
}

// References returns every way in which a caller can select the Credential.
func (c *Credential) References() []ref.Ref {
	refs := append(make([]ref.Ref, 0, 3), ref.Ref{Name: c.Name})
	if c.Source != (ref.Ref{}) {
		refs = append(refs, c.Source)
	}
	if c.Spec.AWS != nil {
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

// From says where the root is. Exactly one field is set.
type From struct {
	EnvRef    *EnvRef    `json:"envRef,omitempty"`
	SecretRef *SecretRef `json:"secretRef,omitempty"`
	Ambient   *struct{}  `json:"ambient,omitempty"`
}

// EnvRef names the variables NAME_FIELD of the broker's environment.
type EnvRef struct {
	Name string `json:"name"`
}

// SecretRef names a Kubernetes Secret.
type SecretRef struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Type is one that the Secret may have besides credbroker's own.
	Type string `json:"type,omitempty"`
}

// A Caller is a subject of one Issuer. A * in it matches within one segment.
type Caller struct {
	Issuer  string `json:"issuer"`
	Subject string `json:"subject"`

	// These are conditions, for a kubernetes Issuer. Each needs a pod-bound token.
	PodBound      bool   `json:"podBound,omitempty"`
	NoHostNetwork bool   `json:"noHostNetwork,omitempty"`
	NodeLabel     string `json:"nodeLabel,omitempty"` // KEY=VALUE
}

// HasConditions reports whether the subject alone is not enough.
func (c Caller) HasConditions() bool { return c.PodBound || c.NoHostNetwork || c.NodeLabel != "" }

// An Operator may use the admin API. The document gives no credential.
type Operator struct {
	Origin
	Spec OperatorSpec
}

// OperatorSpec is an Operator as it is written.
type OperatorSpec struct {
	Callers []Caller `json:"callers"`
	Verbs   []string `json:"verbs"`
	// Tenants, if nil, stands for all tenants.
	Tenants []string `json:"tenants,omitzero"`
}

// The verbs of an Operator.
const (
	VerbRead   = "read"
	VerbRevoke = "revoke"
)
