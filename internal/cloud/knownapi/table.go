package knownapi

import "net/http"

// table has a row for every API. The calls are those of go-anxcloud 0.7.3, godo 1.244, hcloud-go 2.52,
// linodego 1.40, scaleway-sdk-go 1.0.0-beta.30 and govultr 3.9.1.
var table = []*API{
	{
		Name: "anexia", Host: "engine.anexia-it.com", Base: "/api",
		Auth: "header", Header: "Authorization", Scheme: "Token", Env: "ANEXIA_TOKEN", Probe: "/api/core/v1/location.json",
		// The client covers only a part of the Engine. Of that, Kubernetes and functions show credentials.
		Only: Paths{
			"/api/clouddns/**", "/api/ipam/**", "/api/lbaas/**", "/api/lbaasv2/**", "/api/vlan/**",
			"/api/core/*/location/**", "/api/core/*/resource/**", "/api/core/*/service/**", "/api/core/*/tags/**",
			"/api/vsphere/*/info/**", "/api/vsphere/*/powercontrol/**", "/api/vsphere/*/provisioning/**",
			"/api/vsphere/*/search/**", "/api/vsphere/*/vmlist/**",
		},
		// The code is a number. machine-controller takes 401 and 403 there for terminal, and 404 for a VM that is gone.
		Error: func(_, message string) map[string]any {
			return map[string]any{"error": map[string]any{"code": http.StatusFailedDependency, "message": message}}
		},
	},
	{
		Name: "digitalocean", Host: "api.digitalocean.com", Base: "/v2",
		Auth: "bearer", Env: "DO_TOKEN", Probe: "/v2/regions",
		Refused: Paths{
			"/v2/kubernetes/clusters/*/credentials",
			"/v2/kubernetes/clusters/*/kubeconfig",
			"/v2/partner_network_connect/attachments/*/bgp_auth_key",
			"/v2/partner_network_connect/attachments/*/service_key",
			"/v2/registries/*/docker-credentials",
			"/v2/registry/auth",
			"/v2/registry/docker-credentials",
			"/v2/security/secrets/**",
			"/v2/spaces/keys/**",
			"/v2/tokens/**",
			// These products have keys, passwords or consoles all through them. A database's own record has a password.
			"/v2/action-gateway/**",
			"/v2/agents/**",
			"/v2/apps/**",
			"/v2/databases/**",
			"/v2/dedicated-inferences/**",
			"/v2/functions/**",
			"/v2/gen-ai/**",
			"/v2/insights/notification-channels/**",
			"/v2/microvms/**",
			"/v2/vector-databases/**",
		},
		RefusedActions: []Action{
			{Paths{"/v2/droplets/actions", "/v2/droplets/*/actions"}, "password_reset"},
		},
		Error: func(code, message string) map[string]any {
			return map[string]any{"id": code, "message": message}
		},
	},
	{
		Name: "hetzner", Host: "api.hetzner.cloud", Base: "/v1",
		Auth: "bearer", Env: "HZ_TOKEN", Probe: "/v1/locations",
		Refused: Paths{
			"/v1/servers/*/actions/enable_rescue",
			"/v1/servers/*/actions/request_console",
			"/v1/servers/*/actions/reset_password",
			"/v1/storage_boxes/**",
			// A secondary zone's own record has its TSIG keys. The calls for a zone's DNS records are allowed.
			"/v1/zones",
			"/v1/zones/*",
		},
		Withheld: []Field{
			{http.MethodPost, Paths{"/v1/servers", "/v1/servers/*/actions/rebuild"}, "root_password"},
		},
		Error: func(code, message string) map[string]any {
			return map[string]any{"error": map[string]any{"code": code, "message": message}}
		},
	},
	{
		Name: "linode", Host: "api.linode.com", Base: "/v4",
		Auth: "bearer", Env: "LINODE_TOKEN", Probe: "/v4/profile",
		Refused: Paths{ // Each call is under /v4beta too.
			"/*/account/child-accounts/*/token",
			"/*/account/oauth-clients/**",
			"/*/account/users/**",
			"/*/databases/*/instances/*/credentials/**",
			"/*/images/upload",
			"/*/linode/instances/*/disks/*/password",
			"/*/linode/instances/*/lish",
			"/*/linode/instances/*/lish_token",
			"/*/linode/instances/*/password",
			"/*/lke/clusters/*/kubeconfig",
			"/*/lke/clusters/*/regenerate",
			"/*/lke/clusters/*/servicetoken",
			"/*/longview/clients/**",
			"/*/managed/**",
			"/*/monitor/services/*/token",
			"/*/object-storage/buckets/*/*/object-url",
			"/*/object-storage/keys/**",
			"/*/profile/*/**", // tokens, second factors, security questions and the like
		},
		// These keys open the console of every Linode.
		RefusedActions: []Action{{Paths{"/*/profile"}, "authorized_keys"}},
		Error: func(_, message string) map[string]any {
			return map[string]any{"errors": []map[string]any{{"reason": message}}}
		},
		// linodego would try a 503 a thousand times, while all other Machines wait.
		OutageStatus: http.StatusBadGateway,
	},
	{
		Name: "scaleway", Host: "api.scaleway.com", KeyPair: true,
		Auth: "header", Header: "X-Auth-Token", Env: "SCW_SECRET_KEY", Probe: "/instance/v1/zones/fr-par-1/servers",
		Only: Paths{
			"/account/*/projects/**", "/block/**", "/flexible-ip/**", "/instance/**", "/ipam/**", "/lb/**",
			"/marketplace/**", "/vpc/**", "/vpc-gw/**",
		},
		Error: func(code, message string) map[string]any {
			return map[string]any{"type": code, "message": message}
		},
	},
	{
		Name: "vultr", Host: "api.vultr.com", Base: "/v2",
		Auth: "bearer", Env: "VULTR_API_KEY", Probe: "/v2/account",
		Refused: Paths{
			"/v2/apikeys/**",
			"/v2/bare-metals/*/vnc",
			"/v2/cdns/push-zones/*/files/**",
			"/v2/kubernetes/clusters/*/config",
			"/v2/subaccounts/**",
			"/v2/users/**",
			// The own record of each of these has a key or a password.
			"/v2/databases/**",
			"/v2/inference/**",
			"/v2/object-storage/**",
			"/v2/registries/**",
			"/v2/registry/**",
		},
		Withheld: []Field{
			{"", Paths{"/v2/instances/**", "/v2/bare-metals/**"}, "default_password"},
			{"", Paths{"/v2/instances/**"}, "kvm"}, // a link that opens the console
		},
		Error: func(code, message string) map[string]any {
			return map[string]any{"error": message, "code": code}
		},
		// govultr would repeat a launch after a 5xx, and when it gives up, machine-controller panics.
		OutageStatus: http.StatusFailedDependency,
	},
}
