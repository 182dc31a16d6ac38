//go:build e2e && acceptance

package e2e

import (
	"fmt"
	"testing"

	"github.com/credbroker/credbroker/internal/cloud/knownapi"
	"github.com/credbroker/credbroker/internal/testing/fakemachines"
)

// knownCloud serves a known API with two accounts, and describes it as if its root were a TOKEN.
func knownCloud(r *interceptRig, name string, cloud *fakemachines.Cloud, spec, ownKeys object) acceptanceCloud {
	api := knownapi.Named(name)
	cloud.SetToken("platform", rootToken("platform"))
	cloud.SetToken("own", ownToken)
	r.serveAt(cloud, cloud.Origin)
	return acceptanceCloud{
		credential: fmt.Sprintf("endpoints: [%s%s]\nhttp: {api: %s}", cloud.Origin, api.Base, name),
		root:       map[string]string{"TOKEN": rootToken("platform")},
		variables:  func(fields map[string]string) []string { return []string{api.Env + "=" + fields["TOKEN"]} },
		provider:   name,
		spec:       spec,
		ownKeys:    ownKeys,
		instances:  func() int { return cloud.Count("platform") + cloud.Count("own") },
	}
}

func TestAcceptanceAnexia(t *testing.T) {
	acceptance(t, func(r *interceptRig) acceptanceCloud {
		spec := object{
			"locationID": fakemachines.Region, "templateID": fakemachines.Size, "cpus": 2, "memory": 2048,
			"disks": []object{{"size": 20}}, "networks": []object{{"vlan": "machines", "prefixes": []string{"private"}}},
		}
		return knownCloud(r, "anexia", fakemachines.Anexia(), spec, object{"token": ownToken})
	})
}

func TestAcceptanceLinode(t *testing.T) {
	acceptance(t, func(r *interceptRig) acceptanceCloud {
		spec := object{"region": fakemachines.Region, "type": fakemachines.Size}
		return knownCloud(r, "linode", fakemachines.Linode(), spec, object{"token": ownToken})
	})
}

func TestAcceptanceVultr(t *testing.T) {
	acceptance(t, func(r *interceptRig) acceptanceCloud {
		spec := object{"region": fakemachines.Region, "plan": fakemachines.Size, "osId": "1743"}
		return knownCloud(r, "vultr", fakemachines.Vultr(), spec, object{"apiKey": ownToken})
	})
}

func TestAcceptanceScaleway(t *testing.T) {
	const rootKey, ownKey = "5ca1e000-1111-4222-8333-444455556666", "5ca1e000-7777-4888-8999-aaaabbbbcccc"
	acceptance(t, func(r *interceptRig) acceptanceCloud {
		spec := object{
			"zone": fakemachines.Region, "commercialType": fakemachines.Size, "projectId": "00000000-1111-4222-8333-000000000000",
		}
		standIn := fakemachines.Scaleway()
		cloud := knownCloud(r, "scaleway", standIn, spec, object{"accessKey": "SCWOWN00000000000000", "secretKey": ownKey})
		standIn.SetToken("platform", rootKey)
		standIn.SetToken("own", ownKey)
		cloud.root = map[string]string{"ACCESS_KEY": "SCWROOT0000000000000", "SECRET_KEY": rootKey}
		cloud.variables = func(fields map[string]string) []string {
			return []string{"SCW_ACCESS_KEY=" + fields["ACCESS_KEY"], "SCW_SECRET_KEY=" + fields["SECRET_KEY"]}
		}
		return cloud
	})
}
