//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/regions"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakeopenstack"
)

// Keystone is under a path, and shares its host with Nova. The other two share a host, on ports of their own.
const (
	openStackHost   = "https://cloud.example.com"
	namedKeystone   = openStackHost + "/identity"
	namedNova       = openStackHost + "/compute"
	namedNeutron    = "https://api.cloud.example.com:9696"
	namedGlance     = "https://api.cloud.example.com:9292"
	openStackRegion = "north"

	openStackCredential = "endpoints: [" + namedKeystone + ", " + namedNova + ", " +
		`"` + namedNeutron + `", "` + namedGlance + `"]` + "\nopenstack: {authURL: " + namedKeystone + "/v3}"
)

// A namedOpenStack is the real Keystone and the stand-ins for the other services, at real host names.
type namedOpenStack struct {
	*interceptRig
	*fakeopenstack.Cloud
	keystone *keystone
}

func serveOpenStack(r *interceptRig) *namedOpenStack {
	k := startKeystone(r.t)
	k.create(r.t, "region", object{"id": openStackRegion})
	for kind, url := range map[string]string{
		"identity": namedKeystone, "compute": namedNova + "/v2.1", "network": namedNeutron, "image": namedGlance,
	} {
		service := k.create(r.t, "service", object{"type": kind, "name": kind + "-" + openStackRegion})
		k.create(r.t, "endpoint", object{"service_id": service, "interface": "public", "region_id": openStackRegion, "url": url})
	}

	backend, err := url.Parse(k.url)
	r.Must(err)
	identity := http.StripPrefix("/identity", &httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host = backend.Scheme, backend.Host
			p.SetXForwarded()
			p.Out.Header.Set("X-Forwarded-Prefix", "/identity")
		},
		Transport: &http.Transport{DisableKeepAlives: true}, // An idle connection would block Keystone's one thread.
	})
	cloud := fakeopenstack.New(k.url, k.admin)
	shared := http.NewServeMux()
	shared.Handle("/identity", identity)
	shared.Handle("/identity/", identity)
	shared.Handle("/compute/", http.StripPrefix("/compute", cloud.Nova(namedNova)))
	r.serveAt(shared, openStackHost)
	r.serveAt(cloud.Neutron(namedNeutron), namedNeutron)
	r.serveAt(cloud.Glance(namedGlance), namedGlance)
	return &namedOpenStack{r, cloud, k}
}

// passwordRoot has the names of the fields that 'credctl placeholder' prints.
func (a *account) passwordRoot() map[string]string {
	return map[string]string{"USERNAME": a.name, "PASSWORD": a.password, "DOMAIN_NAME": "Default", "PROJECT_NAME": a.project}
}

// logIn logs gophercloud in. The URL has no version, so it begins with discovery.
func (o *namedOpenStack) logIn(web *http.Client, fields map[string]string) (*gophercloud.ProviderClient, error) {
	provider, err := openstack.NewClient(namedKeystone)
	o.Must(err)
	provider.HTTPClient = *web
	return provider, openstack.Authenticate(o.t.Context(), provider, gophercloud.AuthOptions{
		Username: fields["USERNAME"], Password: fields["PASSWORD"], DomainName: fields["DOMAIN_NAME"],
		TenantName: fields["PROJECT_NAME"], TokenID: fields["TOKEN"],
		ApplicationCredentialID:     fields["APPLICATION_CREDENTIAL_ID"],
		ApplicationCredentialName:   fields["APPLICATION_CREDENTIAL_NAME"],
		ApplicationCredentialSecret: fields["APPLICATION_CREDENTIAL_SECRET"],
	})
}

// An openStackUser is gophercloud beside the agent, logged in.
type openStackUser struct {
	*interceptRig
	provider          *gophercloud.ProviderClient
	identity, compute *gophercloud.ServiceClient
}

func (o *namedOpenStack) user(fields map[string]string) openStackUser {
	o.t.Helper()
	provider, err := o.logIn(o.podClient(), fields)
	o.Must(err)
	u := openStackUser{interceptRig: o.interceptRig, provider: provider}
	u.identity, u.compute = u.service(openstack.NewIdentityV3), u.service(openstack.NewComputeV2)
	return u
}

func (u openStackUser) service(
	find func(*gophercloud.ProviderClient, gophercloud.EndpointOpts) (*gophercloud.ServiceClient, error),
) *gophercloud.ServiceClient {
	u.t.Helper()
	service, err := find(u.provider, gophercloud.EndpointOpts{Region: openStackRegion})
	u.Must(err)
	return service
}

// launch looks up what a Machine names, and creates servers.
func (u openStackUser) launch(names ...string) (lastID string) {
	u.t.Helper()
	ctx := u.t.Context()
	u.Must(regions.Get(ctx, u.identity, openStackRegion).Err)
	pages, err := images.List(u.service(openstack.NewImageV2), images.ListOpts{Name: fakeopenstack.Image}).AllPages(ctx)
	u.Must(err)
	foundImages, err := images.ExtractImages(pages)
	u.Must(err)
	pages, err = networks.List(u.service(openstack.NewNetworkV2), networks.ListOpts{Name: fakeopenstack.Network}).AllPages(ctx)
	u.Must(err)
	foundNetworks, err := networks.ExtractNetworks(pages)
	u.Must(err)
	for _, name := range names {
		server, err := servers.Create(ctx, u.compute, servers.CreateOpts{
			Name: name, ImageRef: foundImages[0].ID, FlavorRef: fakeopenstack.FlavorID,
			Networks: []servers.Network{{UUID: foundNetworks[0].ID}},
		}, nil).Extract()
		u.Must(err)
		lastID = server.ID
	}
	return lastID
}

func (u openStackUser) expectServers(want ...string) {
	u.t.Helper()
	pages, err := servers.List(u.compute, nil).AllPages(u.t.Context())
	u.Must(err)
	all, err := servers.ExtractServers(pages)
	u.Must(err)
	var got []string
	for _, server := range all {
		got = append(got, server.Name)
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		u.t.Errorf("the servers are %q, want %q", got, want)
	}
}

func (o *namedOpenStack) expectStatus(what string, err error, status int, texts ...string) {
	o.t.Helper()
	if !gophercloud.ResponseCodeIs(err, status) {
		o.t.Fatalf("%s: got %v, want status %d", what, err, status)
	}
	Contains(o.t, err.Error(), texts...)
}

func (o *namedOpenStack) cli(fields map[string]string, args ...string) []string {
	words := []string{"OS_AUTH_URL=" + namedKeystone, "OS_REGION_NAME=" + openStackRegion}
	for name, value := range fields {
		if name == "DOMAIN_NAME" { // To the CLI, OS_DOMAIN_NAME asks for a token of the whole domain.
			words = append(words, "OS_USER_DOMAIN_NAME="+value, "OS_PROJECT_DOMAIN_NAME="+value)
		} else {
			words = append(words, "OS_"+name+"="+value)
		}
	}
	return o.inPod(append(append(words, "openstack"), args...)...)
}

// TestInterceptOpenStack is one story, since Keystone takes long to start.
// The root of acme is a password, and that of globex an application credential.
func TestInterceptOpenStack(t *testing.T) {
	intercepted(t, func(r *interceptRig) {
		o := serveOpenStack(r)
		acmeAccount, globexAccount := o.keystone.newAccount(t), o.keystone.newAccount(t)
		made := globexAccount.newApplicationCredential(t, object{"name": "root"})
		r.setRoot("acme", acmeAccount.passwordRoot())
		r.setRoot("globex", map[string]string{"APPLICATION_CREDENTIAL_ID": made.ID, "APPLICATION_CREDENTIAL_SECRET": made.Secret})
		r.Configure(r.credential("acme", openStackCredential) + r.credential("globex", openStackCredential))
		r.startBroker()
		r.startAgent(interceptedPod)
		acme, globex := r.placeholder("acme"), r.placeholder("globex")

		o.eachPlaceholderOpensItsOwnProject(acme, globex, acmeAccount, globexAccount)
		o.theCLIWorks(acme, globex)
		o.aPlaceholderIsOfNoOtherUse(acme, globex, acmeAccount)
		o.aSuspensionSparesATenantsOwnLogin(acme, acmeAccount)
		o.rootsByIDAndByNameHavePlaceholders(acmeAccount)
	})
}

func (o *namedOpenStack) eachPlaceholderOpensItsOwnProject(acme, globex map[string]string, ofAcme, ofGlobex *account) {
	ctx := o.t.Context()
	acmeUser, globexUser := o.user(acme), o.user(globex)
	doomed := acmeUser.launch("acme-1", "acme-2", "acme-3", "acme-doomed")
	globexUser.launch("globex-1")
	o.expectStatus("deleting another tenant's server", servers.Delete(ctx, globexUser.compute, doomed).Err, http.StatusNotFound)
	o.Must(servers.Delete(ctx, acmeUser.compute, doomed).Err)
	if len(o.Servers(ofAcme.project)) != 3 || len(o.Servers(ofGlobex.project)) != 1 {
		o.t.Errorf("acme has %v, and globex %v", o.Servers(ofAcme.project), o.Servers(ofGlobex.project))
	}
	Contains(o.t, o.auditLog(), "/compute/v2.1/servers/"+doomed, `"req-`)

	o.Must(tokens.Revoke(ctx, acmeUser.identity, acmeUser.provider.Token()).Err)
	o.user(map[string]string{"TOKEN": acmeUser.provider.Token()}).expectServers("acme-1", "acme-2", "acme-3")
	globexUser.expectServers("globex-1")

	for _, project := range []string{ofGlobex.project, ofAcme.otherProject} {
		_, err := o.logIn(o.podClient(), map[string]string{
			"USERNAME": acme["USERNAME"], "PASSWORD": acme["PASSWORD"], "DOMAIN_NAME": "Default", "PROJECT_NAME": project,
		})
		o.expectStatus("a login to another project", err, http.StatusFailedDependency, "another scope")
	}
}

func (o *namedOpenStack) theCLIWorks(acme, globex map[string]string) {
	listed := o.run(o.cli(acme, "server", "list", "--limit", "-1", "--no-name-lookup")...)
	Contains(o.t, listed, "acme-1", "acme-3")
	catalog := o.run(o.cli(globex, "--os-auth-type", "v3applicationcredential", "catalog", "list", "-f", "json")...)
	Contains(o.t, catalog, namedNova+"/v2.1", namedNeutron, namedGlance)
	if strings.Contains(listed, "globex") || strings.Contains(catalog, unpairedURL) {
		o.t.Errorf("the CLI saw another tenant's server, or an endpoint that is not paired:\n%s%s", listed, catalog)
	}
}

func (o *namedOpenStack) aPlaceholderIsOfNoOtherUse(acme, globex map[string]string, ofAcme *account) {
	for _, stolen := range []map[string]string{acme, {"TOKEN": acme["PASSWORD"]}} {
		_, err := o.logIn(o.directClient(), stolen)
		o.expectStatus("a placeholder at Keystone itself", err, http.StatusUnauthorized)
	}
	_, err := o.logIn(o.directClient(), globex)
	o.expectStatus("a placeholder at Keystone itself", err, http.StatusNotFound, "Could not find Application Credential")

	for _, field := range []string{"USERNAME", "PASSWORD"} {
		half := ofAcme.passwordRoot()
		half[field] = acme[field]
		_, err := o.logIn(o.podClient(), half)
		o.expectStatus("a login with only the placeholder's "+field, err, http.StatusFailedDependency, "credbroker: ")
	}

	lasting := applicationcredentials.CreateOpts{Name: "lasting"}
	err = applicationcredentials.Create(o.t.Context(), o.user(acme).identity, ofAcme.id, lasting).Err
	o.expectStatus("creating a credential", err, http.StatusForbidden, "could create or reveal a credential")
}

func (o *namedOpenStack) aSuspensionSparesATenantsOwnLogin(acme map[string]string, ofAcme *account) {
	user := o.user(acme)
	o.credctl("suspend", "--credential", "acme")
	_, err := servers.List(user.compute, nil).AllPages(o.t.Context())
	o.expectStatus("a call during a suspension", err, http.StatusFailedDependency, "SUSPENDED")
	o.user(ofAcme.passwordRoot()).expectServers("acme-1", "acme-2", "acme-3")

	o.credctl("resume", "--credential", "acme")
	user.expectServers("acme-1", "acme-2", "acme-3")
}
