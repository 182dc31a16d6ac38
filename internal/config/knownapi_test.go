package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestKnownAPI(t *testing.T) {
	type object = map[string]any
	const api = "https://api.hetzner.cloud"
	for _, test := range []struct {
		endpoint string
		http     object
		want     HTTP
		problem  string
	}{
		{api + "/v1", object{"api": "hetzner"}, HTTP{Env: "HZ_TOKEN", Probe: "/v1/locations"}, ""},
		{api, object{"api": "hetzner", "env": "HCLOUD_TOKEN", "probe": "/v1/isos"}, HTTP{Env: "HCLOUD_TOKEN", Probe: "/v1/isos"}, ""},
		{api + "/v1/volumes", object{"api": "hetzner"}, HTTP{Env: "HZ_TOKEN"}, ""},
		{api + "/v1", object{"api": "Hetzner"}, HTTP{}, "must be one of anexia, digitalocean, hetzner"},
		{api + "/v1", object{"api": "hetzner", "auth": "basic"}, HTTP{}, "remove auth"},
		{api + "/v1", object{"api": "digitalocean"}, HTTP{}, "write https://api.digitalocean.com/v2"},
		{"https://proxy.example/hetzner/v1", object{"api": "hetzner"}, HTTP{}, "does not begin with /v1"},
	} {
		var report Report
		set := ParseResource("ns", "Credential", "a", object{
			"from":      object{"secretRef": object{"namespace": "ns", "name": "a"}},
			"callers":   []any{object{"issuer": "platform", "subject": "a"}},
			"endpoints": []any{test.endpoint},
			"http":      test.http,
		}, &report)
		problems := fmt.Sprint(report.Errors())
		if test.problem != "" {
			if !strings.Contains(problems, test.problem) {
				t.Errorf("%v at %s: got %s, want %q", test.http, test.endpoint, problems, test.problem)
			}
			continue
		}
		test.want.API, test.want.Auth = "hetzner", "bearer"
		if got := *set.Credentials[0].Spec.HTTP; got != test.want || len(report.Errors()) > 0 {
			t.Errorf("%v at %s: got %+v and %s", test.http, test.endpoint, got, problems)
		}
	}
}
