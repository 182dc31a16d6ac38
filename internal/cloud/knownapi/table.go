package knownapi

// table has a row for every API. The calls are those of hcloud-go 2.52 and godo 1.244.
var table = []*API{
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
			{Paths{"/v1/servers", "/v1/servers/*/actions/rebuild"}, "root_password"},
		},
		Error: func(code, message string) map[string]any {
			return map[string]any{"error": map[string]any{"code": code, "message": message}}
		},
	},
}
