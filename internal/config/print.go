package config

import "encoding/json"

// Document returns the Credential as the JSON of a document that would load as the same Credential.
func (c *Credential) Document() ([]byte, error) {
	spec := c.Spec
	if spec.HTTP != nil && spec.HTTP.API != "" { // The check filled these in, and refuses them beside api.
		written := *spec.HTTP
		written.Auth, written.Header, written.Scheme = "", "", ""
		spec.HTTP = &written
	}
	return json.Marshal(struct {
		APIVersion string            `json:"apiVersion"`
		Kind       string            `json:"kind"`
		Metadata   map[string]string `json:"metadata"`
		Spec       CredentialSpec    `json:"spec"`
	}{APIVersion, "Credential", map[string]string{"name": c.Name}, spec})
}
