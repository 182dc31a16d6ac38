//go:build e2e && acceptance

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/testing/fakehetzner"
)

func TestAcceptanceHetzner(t *testing.T) {
	acceptance(t, func(r *interceptRig) acceptanceCloud { return hetznerForMachines(r, fakehetzner.New()) })
}

func TestAcceptanceHetznerBootData(t *testing.T) { stageBootData(t, bootingHetzner) }

func TestAcceptanceHetznerFlatcar(t *testing.T) { bootFlatcar(t, bootingHetzner) }

func bootingHetzner(r *interceptRig) bootingCloud {
	standIn := fakehetzner.New()
	cloud := hetznerForMachines(r, standIn)
	cloud.spec["image"] = fakehetzner.Image // The controller knows no image for Flatcar.
	return withoutSpotRequests(cloud, func(machine string) string {
		servers := standIn.Servers("platform")
		return servers[slices.IndexFunc(servers, func(s fakehetzner.Server) bool { return s.Name == machine })].UserData
	})
}

func hetznerForMachines(r *interceptRig, cloud fakehetzner.Cloud) acceptanceCloud {
	cloud.SetToken("platform", rootToken("platform"))
	cloud.SetToken("own", ownToken)
	r.serveAt(cloud, "https://"+fakehetzner.Host)
	return acceptanceCloud{
		credential: hetznerSpec,
		root:       map[string]string{"TOKEN": rootToken("platform")},
		variables:  func(fields map[string]string) []string { return []string{"HZ_TOKEN=" + fields["TOKEN"]} },
		provider:   "hetzner",
		spec:       object{"serverType": fakehetzner.ServerType, "location": fakehetzner.Location},
		ownKeys:    object{"token": ownToken},
		instances:  func() int { return len(cloud.Servers("platform")) + len(cloud.Servers("own")) },
	}
}

func TestAcceptanceHetznerCloudController(t *testing.T) {
	program := stockProgram(t, "HETZNER_CCM")
	t.Parallel()
	intercepted(t, func(r *interceptRig) {
		cloud, root := fakehetzner.New(), rootToken("platform")
		cloud.SetToken("platform", root)
		r.serveAt(cloud, "https://"+fakehetzner.Host)
		balanceAService(r, balancingCloud{
			credential: hetznerSpec,
			root:       map[string]string{"TOKEN": root},
			command: func(fields map[string]string) []string {
				return []string{
					"HCLOUD_TOKEN=" + fields["TOKEN"], "HCLOUD_LOAD_BALANCERS_LOCATION=" + fakehetzner.Location,
					"HCLOUD_METRICS_ENABLED=false",
					"HCLOUD_NETWORK_DISABLE_ATTACHED_CHECK=true", // That check asks the metadata service.
					program, "--cloud-provider=hcloud", "--allow-untagged-cloud",
				}
			},
			launch:      func(name string) (string, string) { return name, launchAtHetzner(r, root, name) },
			forwardings: func() []forwarding { return forwardingsAtHetzner(cloud, "platform") },
			leftovers:   func() int { return len(cloud.LoadBalancers("platform")) },
		})
	})
}

func launchAtHetzner(r *interceptRig, token, name string) (address string) {
	r.t.Helper()
	body := fmt.Sprintf(`{"name": %q, "server_type": %q, "image": %q}`, name, fakehetzner.ServerType, fakehetzner.Image)
	req, err := http.NewRequestWithContext(r.t.Context(), http.MethodPost, fakehetzner.URL+"/servers", strings.NewReader(body))
	r.Must(err)
	req.Header.Set("Authorization", "Bearer "+token)
	req.Header.Set("Content-Type", "application/json")
	resp, err := r.directClient().Do(req)
	r.Must(err)
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusCreated {
		r.t.Fatalf("launching a server: %s", resp.Status)
	}
	var launched struct {
		Server struct {
			Public struct{ IPv4 struct{ IP string } } `json:"public_net"`
		}
	}
	r.Must(json.NewDecoder(resp.Body).Decode(&launched))
	return launched.Server.Public.IPv4.IP
}

func forwardingsAtHetzner(cloud fakehetzner.Cloud, project string) (all []forwarding) {
	names := map[int64]string{}
	for _, server := range cloud.Servers(project) {
		names[server.ID] = server.Name
	}
	for _, balancer := range cloud.LoadBalancers(project) {
		for _, service := range balancer.Services {
			for _, target := range balancer.Targets {
				all = append(all, forwarding{service.ListenPort, names[target], service.DestinationPort})
			}
		}
	}
	return all
}
