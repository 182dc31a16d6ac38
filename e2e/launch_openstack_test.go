//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"

	"github.com/credbroker/credbroker/internal/testing/fakekeystone"
	"github.com/credbroker/credbroker/internal/testing/fakeopenstack"
)

// Keystone is the stand-in here. The real one is slow to start, and has no part in a launch.
func TestLaunchAtOpenStack(t *testing.T) {
	t.Parallel()
	intercepted(t, func(rig *interceptRig) {
		r := newLaunchRig(rig)
		identity := &fakekeystone.Keystone{Catalog: map[string][]string{
			"identity": {namedKeystone + "/v3"}, "compute": {namedNova + "/v2.1"},
		}}
		validation := httptest.NewServer(validatorOf(identity))
		t.Cleanup(validation.Close)
		standIn := fakeopenstack.New(validation.URL, "")
		services := http.NewServeMux()
		services.Handle("/identity/", identity)
		services.Handle("/compute/", r.front.before(http.StripPrefix("/compute", standIn.Nova(namedNova))))
		r.serveAt(services, openStackHost)

		cloud := launchCloud{
			launchRig: r, connect: r.gophercloud,
			spec: "endpoints: [" + namedKeystone + ", " + namedNova + "]\nopenstack: {authURL: " + namedKeystone + "/v3}",
			root: map[string]string{
				"USERNAME": fakekeystone.Username, "PASSWORD": fakekeystone.Password,
				"DOMAIN_NAME": fakekeystone.Domain, "PROJECT_NAME": fakekeystone.Project,
			},
			held: func(name string) (all []string) {
				for _, server := range standIn.Servers(fakekeystone.Project) {
					if server.Name == name {
						all = append(all, string(server.UserData))
					}
				}
				return all
			},
			throttle: answerWith(http.StatusTooManyRequests, "application/json", `{"overLimit": {"code": 429}}`),
			invalid:  "a flavor that exist", repeatMakesAnother: true,
		}
		cloud.start("").checkAll()
	})
}

// validatorOf answers Nova's questions about tokens.
func validatorOf(identity *fakekeystone.Keystone) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		body := object{"token": object{"project": object{"id": fakekeystone.ProjectID, "name": fakekeystone.Project}}}
		if !identity.Accepts(req.Header.Get("X-Subject-Token")) {
			w.WriteHeader(http.StatusNotFound)
			body = object{}
		}
		_ = json.NewEncoder(w).Encode(body) // The client will notice.
	}
}

func (r launchRig) gophercloud(placeholder map[string]string) launchClient {
	ctx := r.t.Context()
	provider, err := openstack.NewClient(namedKeystone + "/v3")
	r.Must(err)
	provider.HTTPClient = *r.podClient()
	provider.RetryFunc = func(_ context.Context, _, _ string, _ *gophercloud.RequestOpts, err error, failures uint) error {
		mayPass := gophercloud.ResponseCodeIs(err, http.StatusTooManyRequests) ||
			gophercloud.ResponseCodeIs(err, http.StatusBadGateway)
		if mayPass && failures < 3 {
			return nil
		}
		return err
	}
	r.Must(openstack.Authenticate(ctx, provider, gophercloud.AuthOptions{
		Username: placeholder["USERNAME"], Password: placeholder["PASSWORD"],
		DomainName: placeholder["DOMAIN_NAME"], TenantName: placeholder["PROJECT_NAME"],
	}))
	compute, err := openstack.NewComputeV2(provider, gophercloud.EndpointOpts{})
	r.Must(err)

	create := func(o launchOrder, least, most int) (string, error) {
		server, err := servers.Create(ctx, compute, servers.CreateOpts{
			Name: o.name, UserData: []byte(o.data), Min: least, Max: most,
			ImageRef: fakeopenstack.ImageID, FlavorRef: o.sizeFor(fakeopenstack.FlavorID),
			Networks: []servers.Network{{UUID: fakeopenstack.NetworkID}},
		}, nil).Extract()
		if err != nil {
			return "", err
		}
		return server.ID, nil
	}
	several := func(least, most int) func(string) error {
		return func(data string) error {
			_, err := create(launchOrder{name: "several", data: data}, least, most)
			return err
		}
	}
	return launchClient{
		launch: func(o launchOrder) (string, error) { return create(o, 0, 0) },
		remove: func(_, id string) error { return servers.Delete(ctx, compute, id).ExtractErr() },
		unservable: []unservableCall{
			{"min-count", causeSeveral, several(2, 0)}, {"max-count", causeSeveral, several(1, 2)},
		},
	}
}
