package broker_test

import (
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func basicHeader(pair string) []string {
	return []string{"Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte(pair))}
}

func TestAPITokenPlaceholderCountsOnlyInItsOwnPlace(t *testing.T) {
	p := placeholder.New(secret.New(PlaceholderKey), "acme", "acme-api", 1)
	name, token := p.Name(), p.Secret().Reveal()
	const key = "root-marker-0123456789-0123456789"
	wrongBasic := [][]string{
		basicHeader(name + ":"), basicHeader(name + ":" + key), basicHeader("user:" + token),
		basicHeader(":" + token), basicHeader(token + ":" + name),
		{"Authorization", "Bearer " + token},
	}
	for title, test := range map[string]struct {
		auth         string
		root, fields map[string]string
		// sent and received are a header's name and value.
		sent, received []string
		wrong          [][]string
	}{
		"bearer": {
			"bearer",
			map[string]string{"TOKEN": key},
			map[string]string{"TOKEN": token},
			[]string{"Authorization", "bearer " + token},
			[]string{"Authorization", "Bearer " + key},
			[][]string{
				{"Authorization", token},
				{"Authorization", "Token " + token},
				{"Authorization", "Bearer " + token + "x"},
				{"X-Key", "Bearer " + token},
				{"Authorization", "Bearer " + token, "Bearer own"},
				basicHeader(name + ":" + token),
			},
		},
		"a header": {
			"header, header: x-key",
			map[string]string{"TOKEN": key},
			map[string]string{"TOKEN": token},
			[]string{"X-Key", token},
			[]string{"X-Key", key},
			[][]string{{"X-Key", "Bearer " + token}, {"X-Key", token, "own"}, {"Authorization", "Bearer " + token}},
		},
		"a scheme": {
			"header, header: Authorization, scheme: Token",
			map[string]string{"TOKEN": key},
			map[string]string{"TOKEN": token},
			[]string{"Authorization", "Token " + token},
			[]string{"Authorization", "Token " + key},
			[][]string{{"Authorization", token}, {"Authorization", "Bearer " + token}},
		},
		"a user and a password": {
			"basic",
			map[string]string{"USERNAME": "user", "PASSWORD": key},
			map[string]string{"USERNAME": name, "PASSWORD": token},
			basicHeader(name + ":" + token), basicHeader("user:" + key), wrongBasic,
		},
		"a user and a token": {
			"basic",
			map[string]string{"USERNAME": "user", "TOKEN": key},
			map[string]string{"USERNAME": name, "TOKEN": token},
			basicHeader(name + ":" + token), basicHeader("user:" + key), nil,
		},
		"a pair": {
			"basic",
			map[string]string{"TOKEN": "user:" + key},
			map[string]string{"TOKEN": name + ":" + token},
			basicHeader(name + ":" + token), basicHeader("user:" + key), nil,
		},
		"a key alone": {
			"basic",
			map[string]string{"TOKEN": key},
			map[string]string{"TOKEN": token},
			basicHeader(token + ":"), basicHeader(key + ":"), nil,
		},
	} {
		t.Run(title, func(t *testing.T) {
			withRelay(t, func(t *testing.T, a *relayRig) {
				a.Setenv("MACHINE_ACME_API_TOKEN", "")
				for field, value := range test.root {
					a.Setenv("MACHINE_ACME_API_"+field, value)
				}
				a.Write("config/operator.yaml", strings.ReplaceAll(TenantOperator("acme"), "read, revoke", "placeholder"))
				a.Configure(a.APICredential("acme", "auth: bearer", "auth: "+test.auth))
				admin := pb.NewAdminServiceClient(a.As("admin-acme").Conn)
				reply, err := admin.GetPlaceholder(t.Context(), &pb.GetPlaceholderRequest{Ref: Ref("acme-api")})
				if err != nil || !maps.Equal(reply.GetFields(), test.fields) {
					t.Fatalf("the placeholder is %v, %v", reply.GetFields(), err)
				}

				call := func(header []string) error {
					ctx := wire.WithPlaceholder(t.Context(), wire.Placeholder{ID: p.ID()})
					req, err := http.NewRequestWithContext(ctx, http.MethodPost, API+"/servers", strings.NewReader(token))
					a.Must(err)
					req.Header = http.Header{header[0]: header[1:], "X-Note": {token}}
					reply, err := a.Client(Target, Subject("acme")).Relay("").RoundTrip(req)
					if err != nil {
						return err
					}
					return reply.Body.Close()
				}
				for _, header := range test.wrong {
					if err := call(header); !strings.HasPrefix(fmt.Sprint(err), string(fault.NotAllowed)) {
						t.Errorf("%q got %v", header, err)
					}
				}
				a.Must(call(test.sent))
				seen := a.seen()
				if len(seen) != 1 || seen[0].Header.Get(test.received[0]) != test.received[1] {
					t.Fatalf("the API got %d requests, the last with %v", len(seen), seen[len(seen)-1].Header)
				}
				if seen[0].Header.Get("X-Note") != token || a.bodies[0] != token {
					t.Error("a placeholder was replaced outside the Credential's header")
				}
			})
		})
	}
}

const knownHost = "https://api.cloud.test"

// withKnownAPI has rules that allow everything.
func withKnownAPI(t *testing.T, name string, test func(*testing.T, *relayRig)) {
	t.Helper()
	withRelay(t, test, "auth: bearer, env: API_TOKEN", "api: "+name, "["+API+"]", "["+knownHost+"]",
		"[/v1/servers, /v1/servers/*]", "[/**]")
}

func TestKnownAPIRefusesCallsThatShowACredential(t *testing.T) {
	for name, paths := range map[string]struct{ refused, allowed []string }{
		"hetzner": {
			refused: []string{
				"/v1/servers/7/actions/reset_password", "/v1/servers/7/actions/request_console",
				"/v1/servers/7/actions/enable_rescue/", "/v1/servers/7/actions/reset%5Fpassword",
				"/V1/Servers/7/actions/RESET_PASSWORD", "/v1/servers/7/actions/reset_password%20", "/v1/zones/example.com",
			},
			allowed: []string{"/v1/servers/7/actions/reset", "/v1/servers/7/actions", "/v1/zones/example.com/rrsets"},
		},
		"anexia": {
			refused: []string{"/api/kubernetes/v1/cluster.json/1", "/api/kubernetes-dev/v1/cluster.json", "/api/e5e/v1/function.json"},
			allowed: []string{"/api/vsphere/v1/info.json/1/info", "/api/LBaaS/v1/bind.json", "/api/core/v1/resource.json"},
		},
		"linode": {
			refused: []string{
				"/v4/profile/tokens", "/v4beta/profile/tokens/1", "/v4/object-storage/keys", "/v4/lke/clusters/1/kubeconfig",
				"/v4beta/monitor/services/dbaas/token", "/v4/account/users", "/v4/databases/mysql/instances/1/credentials",
			},
			allowed: []string{"/v4/profile", "/v4/linode/instances/1", "/v4/lke/clusters/1"},
		},
		"scaleway": {
			refused: []string{"/iam/v1alpha1/api-keys", "/k8s/v1/regions/a/clusters/1/kubeconfig", "/secret-manager/v1beta1", "/"},
			allowed: []string{"/instance/v1/zones/a/servers", "/marketplace/v2/local-images"},
		},
		"vultr": {
			refused: []string{"/v2/users", "/v2/object-storage/1", "/v2/kubernetes/clusters/1/config", "/v2/bare-metals/1/vnc"},
			allowed: []string{"/v2/instances", "/v2/ssh-keys", "/v2/kubernetes/clusters/1"},
		},
		"digitalocean": {
			refused: []string{
				"/v2/kubernetes/clusters/1/kubeconfig", "/v2/kubernetes/clusters/1/credentials.json", "/v2/spaces/keys",
				"/v2/registry/docker-credentials?read_write=true", "/v2/databases", "/v2/databases/1/users/a/reset_auth",
			},
			allowed: []string{"/v2/kubernetes/clusters/1", "/v2/account/keys", "/v2/droplets/7/actions"},
		},
	} {
		withKnownAPI(t, name, func(t *testing.T, a *relayRig) {
			for _, method := range []string{"GET", "POST"} {
				for _, path := range paths.refused {
					Contains(t, a.fails(fault.RequestNotAllowed, method, knownHost+path, nil), "make or show a credential")
				}
				for _, path := range paths.allowed {
					a.ok(method, knownHost+path, nil)
				}
			}
			if seen := a.seen(); len(seen) != 2*len(paths.allowed) {
				t.Errorf("%d calls reached %s", len(seen), name)
			}
		})
	}
}

func TestKnownAPIRefusesAnActionByItsBody(t *testing.T) {
	withKnownAPI(t, "digitalocean", func(t *testing.T, a *relayRig) {
		const url, json, reboot = knownHost + "/v2/droplets/7/actions", "application/json", `{"type": "reboot"}`
		for _, test := range []struct {
			want                     fault.Reason
			query, contentType, body string
		}{
			{fault.RequestNotAllowed, "", json, `{"type": "password_reset"}`},
			{fault.RequestNotAllowed, "", json, `{"type": "Password\u005freset", "type": "reboot"}`},
			{fault.RequestNotAllowed, "?type=password%5Freset", json, reboot},
			{fault.InvalidRequest, "", "application/x-www-form-urlencoded", `"&type=password%5Freset&"`},
			{fault.InvalidRequest, "", json, `{type: password_reset}`},
			{fault.InvalidRequest, "", json, reboot + strings.Repeat(" ", 4<<10)},
		} {
			a.fails(test.want, "POST", url+test.query, strings.NewReader(test.body), "Content-Type", test.contentType)
		}
		a.ok("POST", url, strings.NewReader(reboot), "Content-Type", json)
		if len(a.seen()) != 1 || a.bodies[0] != reboot {
			t.Errorf("the API got %q", a.bodies)
		}
	})
}

func TestKnownAPIWithholdsARootPassword(t *testing.T) {
	withKnownAPI(t, "hetzner", func(t *testing.T, a *relayRig) {
		answer := func(status int, body string) {
			a.answers(func(w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(status)
				_, _ = io.WriteString(w, body)
			})
		}
		answer(http.StatusCreated, `{"server": {"id": 9007199254740993}, "root_password": "hunter2"}`)
		for _, path := range []string{"/v1/servers", "/v1/Servers/", "/v1/servers/7/actions/rebuild"} {
			Contains(t, a.ok("POST", knownHost+path, nil), `{"server":{"id":9007199254740993},"root_password":null}`)
		}
		for _, unreadable := range []string{`root_password=hunter2`, `{"root_password": "hunter2"}` + strings.Repeat(" ", 32<<10)} {
			answer(http.StatusCreated, unreadable)
			Contains(t, a.fails(fault.RelayFailed, "POST", API+"/servers", nil), "may hold a password", "may have had its effect")
		}
		answer(http.StatusBadGateway, "<html>")
		Contains(t, a.ok("POST", API+"/servers", nil), "502", "<html>")
	})
}

func TestKnownAPIWithholdsFieldsOfALongList(t *testing.T) {
	withKnownAPI(t, "vultr", func(t *testing.T, a *relayRig) {
		list := func(item string) string {
			return `{"instances":[` + strings.Repeat(item+",", 5000) + item + `],"meta":{}}`
		}
		answer := func(body string) {
			a.answers(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) })
		}
		whole := list(`{"kvm":"hunter2","tags":["kvm",1.50,true],"default\u005fpassword":{"a":"hunter2"}}`)
		answer(whole)
		Contains(t, a.ok("GET", knownHost+"/v2/instances", nil), list(`{"kvm":null,"tags":["kvm",1.50,true],"default_password":null}`))
		for _, unreadable := range []string{whole[:len(whole)-1], whole + "hunter2", strings.Repeat("[", 100) + strings.Repeat("]", 100)} {
			answer(unreadable)
			if text := a.fails(fault.RelayFailed, "GET", knownHost+"/v2/instances", nil); strings.Contains(text, "hunter2") {
				t.Error("an unreadable reply showed the password")
			}
		}
	})
}

func TestScalewaysPlaceholderIsAKeyPair(t *testing.T) {
	withKnownAPI(t, "scaleway", func(t *testing.T, a *relayRig) {
		p := placeholder.New(secret.New(PlaceholderKey), "acme", "acme-api", 1)
		whole := p.UUID().Reveal()
		for token, isGood := range map[string]bool{whole: true, whole[:35] + "x": false, p.Secret().Reveal(): false} {
			ctx := wire.WithPlaceholder(t.Context(), wire.Placeholder{ID: p.ID()})
			req, err := http.NewRequestWithContext(ctx, http.MethodGet, knownHost+"/instance/v1", http.NoBody)
			a.Must(err)
			req.Header.Set("X-Auth-Token", token)
			reply, err := a.Client(Target, Subject("acme")).Relay("").RoundTrip(req)
			if err == nil {
				a.Must(reply.Body.Close())
			}
			if (err == nil) != isGood {
				t.Errorf("%s got %v", token, err)
			}
		}
		if seen := a.seen(); len(seen) != 1 || seen[0].Header.Get("X-Auth-Token") != APIToken("acme") {
			t.Errorf("the API got %v", seen)
		}
	})
}
