//go:build e2e && acceptance

package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack"

	"github.com/credbroker/credbroker/internal/testing/fakeopenstack"
)

func TestAcceptanceOpenStack(t *testing.T) {
	acceptance(t, func(r *interceptRig) acceptanceCloud {
		o := serveOpenStack(r)
		return openStackForMachines(o, o.keystone.newAccount(t))
	})
}

func TestAcceptanceOpenStackBootData(t *testing.T) { stageBootData(t, bootingOpenStack) }

func TestAcceptanceOpenStackFlatcar(t *testing.T) { bootFlatcar(t, bootingOpenStack) }

func bootingOpenStack(r *interceptRig) bootingCloud {
	o := serveOpenStack(r)
	account := o.keystone.newAccount(r.t)
	return withoutSpotRequests(openStackForMachines(o, account), func(machine string) string {
		servers := o.Servers(account.project)
		return string(servers[slices.IndexFunc(servers, func(s fakeopenstack.Server) bool { return s.Name == machine })].UserData)
	})
}

func openStackForMachines(o *namedOpenStack, platform *account) acceptanceCloud {
	tenant := o.keystone.newAccount(o.t)
	return acceptanceCloud{
		credential: openStackCredential,
		root:       platform.passwordRoot(),
		variables: func(fields map[string]string) (variables []string) {
			for name, value := range fields {
				variables = append(variables, "OS_"+name+"="+value)
			}
			return variables
		},
		provider: "openstack",
		spec: object{
			"identityEndpoint": namedKeystone + "/v3", "region": openStackRegion,
			"image": fakeopenstack.Image, "flavor": fakeopenstack.Flavor, "network": fakeopenstack.Network,
			"floatingIpPool": fakeopenstack.ExternalNetwork, "instanceReadyCheckPeriod": "100ms",
		},
		ownKeys:     object{"username": tenant.name, "password": tenant.password, "projectName": tenant.project},
		serverField: "identityEndpoint",
		instances:   func() int { return len(o.Servers(platform.project)) + len(o.Servers(tenant.project)) },
	}
}

func TestAcceptanceOpenStackCloudController(t *testing.T) {
	program := stockProgram(t, "OPENSTACK_CCM")
	t.Parallel()
	intercepted(t, func(r *interceptRig) {
		o := serveWholeOpenStack(r)
		balanceAService(r, balancingCloud{
			credential: wholeOpenStackCredential,
			root:       o.account.passwordRoot(),
			command: func(fields map[string]string) []string {
				return []string{program, "--cloud-provider=openstack", "--cloud-config", o.cloudConfig(fields)}
			},
			launch: func(name string) (string, string) {
				o.owner.launch(name)
				servers := o.Servers(o.account.project)
				return name, servers[len(servers)-1].Address
			},
			forwardings: o.forwardings,
			leftovers:   func() int { return len(o.LoadBalancers(o.account.project)) + o.FloatingIPs(o.account.project) },
		})
	})
}

const (
	namedOctavia = "https://api.cloud.example.com:9876"
	namedCinder  = "https://api.cloud.example.com:8776"

	wholeOpenStackCredential = `endpoints: [` + namedKeystone + `, ` + namedNova + `, "` + namedNeutron + `", "` +
		namedOctavia + `", "` + namedCinder + `"]` + "\nopenstack: {authURL: " + namedKeystone + "/v3}"
)

// A wholeOpenStack also has Octavia and Cinder, and one account.
type wholeOpenStack struct {
	*namedOpenStack
	account *account
	// owner has the account's real root, and no agent.
	owner openStackUser
}

func serveWholeOpenStack(r *interceptRig) *wholeOpenStack {
	o := serveOpenStack(r)
	for kind, url := range map[string]string{"load-balancer": namedOctavia, "volumev3": namedCinder + "/v3/%(project_id)s"} {
		service := o.keystone.create(r.t, "service", object{"type": kind, "name": kind + "-" + openStackRegion})
		o.keystone.create(r.t, "endpoint", object{
			"service_id": service, "interface": "public", "region_id": openStackRegion, "url": url,
		})
	}
	r.serveAt(o.Octavia(namedOctavia), namedOctavia)
	r.serveAt(o.Cinder(namedCinder), namedCinder)

	a := o.keystone.newAccount(r.t)
	provider, err := o.logIn(r.directClient(), a.passwordRoot())
	r.Must(err)
	owner := openStackUser{interceptRig: r, provider: provider}
	owner.identity, owner.compute = owner.service(openstack.NewIdentityV3), owner.service(openstack.NewComputeV2)
	return &wholeOpenStack{o, a, owner}
}

// cloudConfig writes the file of the cloud controller and of the CSI driver, and returns its path.
// Its search-order leaves out the metadata service.
func (o *wholeOpenStack) cloudConfig(fields map[string]string) string {
	return o.Write("cloud.conf", fmt.Sprintf(`[Global]
auth-url = %q
region = %q
username = %q
password = %q
domain-name = %q
tenant-name = %q
[LoadBalancer]
floating-network-id = %q
[Metadata]
search-order = configDrive
`, namedKeystone+"/v3", openStackRegion, fields["USERNAME"], fields["PASSWORD"], fields["DOMAIN_NAME"],
		fields["PROJECT_NAME"], fakeopenstack.ExternalNetworkID))
}

func (o *wholeOpenStack) forwardings() (all []forwarding) {
	names := map[string]string{}
	for _, server := range o.Servers(o.account.project) {
		names[server.Address] = server.Name
	}
	for _, balancer := range o.LoadBalancers(o.account.project) {
		for _, listener := range balancer.Listeners {
			for _, member := range listener.Pool.Members {
				all = append(all, forwarding{listener.Port, names[member.Address], member.Port})
			}
		}
	}
	return all
}
