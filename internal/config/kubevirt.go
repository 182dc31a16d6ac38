package config

// KubeVirt describes what may be relayed to the Kubernetes API of a KubeVirt cluster. The provider checks it.
type KubeVirt struct {
	// The namespaces in which calls may be made. Without the field, they may be made in any.
	// +kubebuilder:validation:MinItems=1
	// +nullable
	Namespaces []string `json:"namespaces,omitzero"`
	// The resources that calls may be for, each as RESOURCE.GROUP or RESOURCE.GROUP/SUBRESOURCE. The core group is left
	// out, as in secrets. The default is those of a machine controller.
	// +kubebuilder:validation:MinItems=1
	// +nullable
	Resources []string `json:"resources,omitzero"`
	// The names of the Secrets that may be read, or sent to an image's server. The default is none.
	// +nullable
	ReadSecrets []string `json:"readSecrets,omitzero"`
}
