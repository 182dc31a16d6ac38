// Package crd declares the custom resources, from which 'make generate' has controller-gen write the
// chart's CustomResourceDefinitions. No program imports it.
//
// The specs are the types of package config. A field's comment there is what 'kubectl explain' shows, and
// its markers are what the API server checks. The broker checks the rest, and reports it in Accepted.
//
// Every field of a spec needs the marker "nullable". Without it the API server drops a null, so a list whose
// items were all commented out would lift a restriction. With it, the broker sees the null and refuses it.
// Likewise, a field that names a file stays in the schema with a rule that always fails, or else the API
// server would drop the field in silence.
//
// +groupName=credbroker.io
// +versionName=v1
package crd

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credbroker/credbroker/internal/config"
)

// An Issuer vouches for the callers of the broker.
// +kubebuilder:resource:categories=credbroker
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Accepted,type=string,JSONPath=`.status.conditions[?(@.type=="Accepted")].status`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type Issuer struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   config.IssuerSpec `json:"spec"`
	Status Status            `json:"status,omitzero"`
}

// A Credential lets callers use a cloud's root credential at some endpoints, without ever seeing it.
// +kubebuilder:resource:categories=credbroker
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Accepted,type=string,JSONPath=`.status.conditions[?(@.type=="Accepted")].status`
// +kubebuilder:printcolumn:name=Verified,type=string,JSONPath=`.status.conditions[?(@.type=="Verified")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Verified")].reason`
// +kubebuilder:printcolumn:name=Tenant,type=string,JSONPath=`.spec.tenant`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type Credential struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   config.CredentialSpec `json:"spec"`
	Status Status                `json:"status,omitzero"`
}

// A CredentialTemplate yields one Credential for each Secret that it selects.
// +kubebuilder:resource:categories=credbroker
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Accepted,type=string,JSONPath=`.status.conditions[?(@.type=="Accepted")].status`
// +kubebuilder:printcolumn:name=Yielded,type=string,JSONPath=`.status.conditions[?(@.type=="Yielded")].status`
// +kubebuilder:printcolumn:name=Secrets,type=string,JSONPath=`.spec.forEachSecret.namespace`
// +kubebuilder:printcolumn:name=Prefix,type=string,JSONPath=`.spec.forEachSecret.namePrefix`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type CredentialTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   config.TemplateSpec `json:"spec"`
	Status Status              `json:"status,omitzero"`
}

// An Operator lets callers use the broker's admin API. It gives them no credential.
// +kubebuilder:resource:categories=credbroker
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Accepted,type=string,JSONPath=`.status.conditions[?(@.type=="Accepted")].status`
// +kubebuilder:printcolumn:name=Verbs,type=string,JSONPath=`.spec.verbs`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type Operator struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   config.OperatorSpec `json:"spec"`
	Status Status              `json:"status,omitzero"`
}

// A Bootstrap lets callers stage boot data for a tenant's machines, which keeps it out of their user data.
// +kubebuilder:resource:categories=credbroker
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Accepted,type=string,JSONPath=`.status.conditions[?(@.type=="Accepted")].status`
// +kubebuilder:printcolumn:name=Tenant,type=string,JSONPath=`.spec.tenant`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type Bootstrap struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   config.BootstrapSpec `json:"spec"`
	Status Status               `json:"status,omitzero"`
}

// Status is what the broker reports about the resource.
type Status struct {
	// The version of the root credential that the condition Verified is about. Only a Credential has one.
	RootVersion string `json:"rootVersion,omitempty"`
	// Accepted says whether the resource is valid and in force. Verified says whether the cloud accepted a
	// Credential's root credential. Yielded counts the good and the bad among a CredentialTemplate's Secrets.
	// +listType=map
	// +listMapKey=type
	Conditions []Condition `json:"conditions,omitempty"`
}

// A Condition is one finding of the broker.
// ---
// It is not metav1.Condition, whose schema would refuse statuses that the API server has accepted so far.
type Condition struct {
	// Accepted, Verified or Yielded.
	Type string `json:"type"`
	// True, False or Unknown.
	Status string `json:"status"`
	// The cause in one word, for programs to match on.
	Reason string `json:"reason,omitempty"`
	// The cause in full, with any errors and warnings.
	Message string `json:"message,omitempty"`
	// When the status last changed.
	LastTransitionTime string `json:"lastTransitionTime,omitempty"`
	// The generation of the resource that the condition is about.
	ObservedGeneration int `json:"observedGeneration,omitempty"`
}
