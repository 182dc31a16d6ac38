package openstack_test

import (
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	services "github.com/gophercloud/gophercloud/v2/openstack"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/client/openstack"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakekeystone"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const novaURL = "https://nova.test/v2.1"

type rig struct {
	*Rig
	provider *gophercloud.ProviderClient
	client   *client.Client
}

// withNova serves a Nova that redirects to the query, if there is one.
func withNova(t *testing.T, test func(*testing.T, rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := rig{Rig: New(t, "globex")}
		keystone := &fakekeystone.Keystone{Catalog: map[string][]string{"compute": {novaURL}, "network": {"https://tenant.test"}}}
		r.Serve("keystone.test:443", keystone)
		r.Serve("nova.test:443", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			switch {
			case !strings.HasPrefix(req.URL.Path, "/v2.1/"):
				t.Errorf("%s was called", req.URL)
			case !keystone.Accepts(req.Header.Get("X-Auth-Token")):
				w.WriteHeader(http.StatusUnauthorized)
			case req.URL.RawQuery != "":
				w.Header().Set("Location", req.URL.RawQuery)
				w.WriteHeader(http.StatusTemporaryRedirect)
			}
		}))
		for name, value := range map[string]string{"USERNAME": fakekeystone.Username, "PASSWORD": fakekeystone.Password, "PROJECT_NAME": fakekeystone.Project} {
			r.Setenv("MACHINE_ACME_"+name, value)
		}
		r.Configure(Credential("globex", Subject("globex"), Subject("acme")) + fmt.Sprintf(`---
apiVersion: credbroker.io/v1
kind: Credential
metadata: {name: acme}
spec:
  from: {envRef: {name: MACHINE_ACME}}
  callers: [{issuer: platform, subject: %q}]
  endpoints: [%s, https://keystone.test/v3]
  caBundle: %q
  ttl: 10m
  openstack: {authURL: "https://keystone.test"}
`, Subject("acme"), novaURL, r.CA.PEM))
		r.client = r.Start().Client(Target, Subject("acme"))
		var err error
		r.provider, err = openstack.NewProviderClient(t.Context(), r.client, "acme", novaURL,
			&http.Transport{DialContext: r.Net.Dial, TLSClientConfig: r.TLS(), DisableKeepAlives: true})
		r.Must(err)
		test(t, r)
	})
}

func (r rig) get(url string) error {
	_, err := r.provider.Request(r.TB.Context(), http.MethodGet, url, &gophercloud.RequestOpts{}) //nolint:bodyclose // gophercloud closes it.
	return err
}

func TestTokenGoesOnlyToPairedEndpoints(t *testing.T) {
	withNova(t, func(t *testing.T, r rig) {
		compute, err := services.NewComputeV2(r.provider, gophercloud.EndpointOpts{Region: "one"})
		r.Must(err)
		identity, err := services.NewIdentityV3(r.provider, gophercloud.EndpointOpts{})
		r.Must(err)
		servers := compute.ServiceURL("servers")
		r.Must(errors.Join(r.get(servers), r.get(servers+"?"+servers), r.get(identity.ServiceURL("regions"))))
		if _, err := services.NewNetworkV2(r.provider, gophercloud.EndpointOpts{}); err == nil {
			t.Error("a service that is not paired was found")
		}
		for _, url := range []string{"https://tenant.test/", "https://nova.test/other", "http://nova.test/v2.1/x", novaURL + "/%2e%2e/other"} {
			for _, url := range []string{url, servers + "?" + url} {
				if err := r.get(url); !errors.Is(err, openstack.ErrNotPaired) {
					t.Errorf("%s: got %v", url, err)
				}
			}
		}
		if slices.Contains(r.Net.Dialled(), "tenant.test:443") {
			t.Error("the tenant's server was dialled")
		}
		if _, err := openstack.NewProviderClient(t.Context(), r.client, "acme", "https://tenant.test", nil); !errors.Is(err, client.ErrDenied) {
			t.Errorf("an endpoint that is not paired: got %v", err)
		}
		if _, err := openstack.NewProviderClient(t.Context(), r.client, "globex", Endpoint, nil); err == nil {
			t.Error("a Credential for AWS was taken")
		}
	})
}

func TestTokenIsRenewed(t *testing.T) {
	withNova(t, func(t *testing.T, r rig) {
		const servers = novaURL + "/servers"
		time.Sleep(25 * time.Minute)
		r.Must(r.get(servers))

		_, err := r.As(Operator).Revoke(t.Context(), &pb.RevokeRequest{Selector: &pb.Selector{Tenant: "acme"}})
		r.Must(err)
		r.Must(r.get(servers))

		r.Stop()
		time.Sleep(5 * time.Minute)
		r.Must(r.get(servers))
		time.Sleep(6 * time.Minute)
		if err := r.get(servers); !errors.Is(err, client.ErrTemporary) {
			t.Errorf("with no broker and an expired token: got %v", err)
		}
	})
}

func TestClientItselfLinksNoGophercloud(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "..").Output()
	if err != nil || strings.Contains(string(out), "gophercloud") {
		t.Errorf("%v\n%s", err, out)
	}
}
