package providerspec

import (
	"encoding/json"
	"testing"
)

// Whatever is accepted, encoding/json finds the same endpoint in it, also after it is written again.
func FuzzParse(f *testing.F) {
	f.Add(`{"cloudProvider": "openstack", "cloudProviderSpec": {"IdentityEndpoint": "a", "password": {"value": 1}, "tags": [{"a": null}]}}`)
	f.Add(`{"cloudProvider": "openstack", "cloudProviderSpec": {"identityEndpoint": "a"}, "cloudProviderſpec": {"identityEndpoint": "b"}}`)
	f.Add(`{"cloudProvider": "baremetal", "cloudProviderSpec": {"driverSpec": {"auth": {"kubeconfig": {"staticRef": {"envVarName": "A"}}}}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		spec, err := Parse([]byte(text))
		if err != nil {
			return
		}
		for _, field := range spec.Fields {
			if field.Role.IsCredential() {
				spec.Set(field, "")
			}
		}
		for _, written := range [][]byte{[]byte(text), spec.JSON()} {
			var theirs struct {
				CloudProviderSpec struct{ IdentityEndpoint json.RawMessage }
			}
			if err := json.Unmarshal(written, &theirs); err != nil {
				t.Fatalf("%s: %v", written, err)
			}
			var endpoint string
			for _, field := range spec.Fields {
				if field.Role == Keystone && json.Unmarshal(theirs.CloudProviderSpec.IdentityEndpoint, &endpoint) == nil && field.Text.Reveal() != endpoint {
					t.Fatalf("%s: we read %q, and they %q", written, field.Text.Reveal(), endpoint)
				}
			}
		}
	})
}
