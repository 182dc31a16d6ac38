//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/agent/tunnel"
	"github.com/credbroker/credbroker/internal/dev/fakests"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakekeystone"
	"github.com/credbroker/credbroker/internal/testing/fakeoauth"
)

// TestTheBrokersProxy probes each provider. An API token's probe takes the way of every relayed call.
func TestTheBrokersProxy(t *testing.T) {
	intercepted(t, func(r *interceptRig) {
		clouds := &fakeoauth.Clouds{}
		r.serveAt(clouds, "https://login.cloud.test", "https://oauth.cloud.test")
		r.serveAt(&fakekeystone.Keystone{}, "https://keystone.cloud.test")
		r.serveAt(r.STS, "https://sts.cloud.test")
		r.serveAt(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), "https://api.cloud.test")
		root := Root("aws")
		r.STS.AddKey(root)
		r.STS.AddRole(Role("aws"), fakests.Role{})
		r.setRoot("aws", map[string]string{"ACCESS_KEY_ID": root.ID, "SECRET_ACCESS_KEY": root.Secret})
		r.setRoot("openstack", map[string]string{"USERNAME": fakekeystone.Username, "PASSWORD": fakekeystone.Password, "PROJECT_NAME": fakekeystone.Project})
		r.setRoot("azure", azureRoot(fakeoauth.ClientID, fakeoauth.ClientSecret, "4444"))
		r.setRoot("gcp", map[string]string{"SERVICE_ACCOUNT": fakeoauth.ServiceAccount("https://oauth.cloud.test/token")})
		r.setRoot("http", map[string]string{"TOKEN": APIToken("http")})
		documents := ""
		specs := map[string]string{
			"aws":       "{roleARN: " + Role("aws") + ", stsEndpoint: sts.cloud.test, regions: [eu-central-1]}",
			"openstack": "{authURL: keystone.cloud.test}",
			"azure":     "{authorityHost: login.cloud.test}",
			"gcp":       "{scopes: [" + computeScope + "]}",
			"http":      "{auth: bearer, probe: /}",
		}
		for name, spec := range specs {
			documents += r.credential(name, "endpoints: [api.cloud.test, oauth.cloud.test]", name+": "+spec)
		}
		r.Configure(documents)

		tunnels := &Sink{}
		proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			_, _ = fmt.Fprintln(tunnels, req.Method, req.Host)
			if req.Header.Get("Proxy-Authorization") == "" {
				w.WriteHeader(http.StatusProxyAuthRequired)
			} else if conn, err := net.Dial("tcp", req.Host); err == nil {
				tunnel.Pass(t.Context(), w, conn)
			}
		}))
		t.Cleanup(proxy.Close)
		withLogin := strings.Replace(proxy.URL, "//", "//broker:proxy-marker@", 1)
		r.rootSecrets = append(r.rootSecrets, "proxy-marker")

		// probeAll returns what the probes said, and which tunnels the proxy was asked for.
		probeAll := func(variables ...string) (said, asked string) {
			r.stopBroker()
			command := r.brokerCommand(rigBrokerAddr, "--data-dir", "data")
			command.Env = append(command.Env, variables...)
			before := tunnels.String()
			r.broker = r.launch(command)
			r.awaitServing(r.broker)
			for name := range specs {
				if out, err := r.try(r.as(rigOperator), "credctl", "probe", name); err != nil {
					said += out
				}
			}
			return said, strings.TrimPrefix(tunnels.String(), before)
		}
		for _, spell := range []func(string) string{strings.ToUpper, strings.ToLower} {
			said, asked := probeAll(spell("https_proxy=") + withLogin)
			Contains(t, asked, "CONNECT sts.", "CONNECT keystone.", "CONNECT login.", "CONNECT oauth.", "CONNECT api.")
			direct, notAsked := probeAll(spell("https_proxy=")+proxy.URL, spell("no_proxy=")+".cloud.test")
			if said+direct+notAsked != "" {
				t.Errorf("with a proxy: %s\nwith an exception: %s%s", said, direct, notAsked)
			}
		}
		said, _ := probeAll("HTTPS_PROXY=" + proxy.URL)
		for _, host := range []string{"sts", "keystone", "login", "oauth", "api"} {
			Contains(t, said, "the proxy in HTTPS_PROXY refused the connection to "+host+".cloud.test:443 with HTTP 407")
		}
	})
}
