package agent

import (
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/providerspec"
)

func TestSecretVariablesAreWithheld(t *testing.T) {
	names := strings.Fields(`AWS_SECRET_KEY AWS_SESSION_TOKEN AWS_SECURITY_TOKEN AWS_TOKEN AWS_ACCESS_KEY_ID
		MACHINE_A_SECRET_KEY MACHINE_A_SESSION_TOKEN MACHINE_A_SECURITY_TOKEN MACHINE_A_TOKEN MACHINE_A_PASSWORD MACHINE_A_CLIENT_SECRET
		MACHINE_A_CLIENT_CERTIFICATE MACHINE_A_CLIENT_CERTIFICATE_PASSWORD MACHINE_A_FEDERATED_TOKEN MACHINE_A_SERVICE_ACCOUNT
		OS_PASSWORD VSPHERE_PASSWORD NUTANIX_PASSWORD VCD_PASSWORD ONE_PASSWORD AZURE_PASSWORD
		OS_TOKEN HZ_TOKEN HCLOUD_TOKEN DO_TOKEN DIGITALOCEAN_TOKEN DIGITALOCEAN_ACCESS_TOKEN LINODE_TOKEN ANEXIA_TOKEN METAL_AUTH_TOKEN
		VCD_API_TOKEN GOOGLE_SERVICE_ACCOUNT GOOGLE_CREDENTIALS GOOGLE_APPLICATION_CREDENTIALS VULTR_API_KEY SCW_SECRET_KEY`)
	for _, p := range providerspec.Table {
		for _, key := range p.Keys {
			namesAccount := strings.HasSuffix(key.Path, "ID") || strings.HasSuffix(key.Path, "Id") || key.Path == "username" || key.Path == "accessKey"
			if key.Role.IsCredential() && !namesAccount {
				names = append(names, key.Variable)
			}
		}
	}
	for _, name := range names {
		if !isWithheld(name + "=value") {
			t.Errorf("the command gets %q", name)
		}
	}
}
