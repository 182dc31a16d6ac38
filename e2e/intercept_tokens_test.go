//go:build e2e

package e2e

import (
	"context"
	"errors"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/digitalocean/godo"
	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	"golang.org/x/oauth2"

	"github.com/credbroker/credbroker/internal/audit"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakedigitalocean"
	"github.com/credbroker/credbroker/internal/testing/fakehetzner"
	"github.com/credbroker/credbroker/internal/testing/tokenapi"
)

const (
	hetznerSpec      = "endpoints: [" + fakehetzner.URL + "]\nhttp: {api: hetzner}"
	digitalOceanSpec = "endpoints: [" + fakedigitalocean.URL + "]\nhttp: {api: digitalocean}"
	// ownToken is a tenant's own, which the broker does not have.
	ownToken = "a-token-of-the-tenants-own"
)

func rootToken(account string) string { return "root-marker-" + account + "-0123456789-0123456789" }

// A tokenLibrary is a cloud's real client library, set up as machine-controller does.
type tokenLibrary interface {
	launch(ctx context.Context, name string) error
	// list returns the names of the servers.
	list(ctx context.Context) ([]string, error)
	// showCredential makes a call whose reply would hold a credential.
	showCredential(ctx context.Context) error
	// isUnauthorized reports whether machine-controller would take an error for terminal.
	isUnauthorized(error) bool
	// isParsed reports whether the library has read an error as one of its API's.
	isParsed(error) bool
}

type hetznerClient struct{ *hcloud.Client }

func newHetznerClient(web *http.Client, token string) tokenLibrary {
	return hetznerClient{hcloud.NewClient(hcloud.WithToken(token), hcloud.WithHTTPClient(web))}
}

func (c hetznerClient) launch(ctx context.Context, name string) error {
	result, _, err := c.Server.Create(ctx, hcloud.ServerCreateOpts{
		Name: name, ServerType: &hcloud.ServerType{Name: fakehetzner.ServerType}, Image: &hcloud.Image{Name: fakehetzner.Image},
	})
	// Only a token of the tenant's own may be shown the root password.
	if err == nil && (result.RootPassword != "") != (name == "own") {
		return errors.New("the root password of " + name + " is '" + result.RootPassword + "'")
	}
	return err
}

func (c hetznerClient) list(ctx context.Context) (names []string, err error) {
	servers, err := c.Server.All(ctx)
	for _, server := range servers {
		names = append(names, server.Name)
	}
	return names, err
}

func (c hetznerClient) showCredential(ctx context.Context) error {
	_, _, err := c.Server.ResetPassword(ctx, &hcloud.Server{ID: 1})
	return err
}

func (hetznerClient) isUnauthorized(err error) bool {
	return hcloud.IsError(err, hcloud.ErrorCodeUnauthorized)
}

func (hetznerClient) isParsed(err error) bool {
	parsed, ok := errors.AsType[hcloud.Error](err)
	return ok && strings.HasPrefix(parsed.Message, "credbroker: ")
}

type digitalOceanClient struct{ *godo.Client }

func newDigitalOceanClient(web *http.Client, token string) tokenLibrary {
	transport := &oauth2.Transport{Base: web.Transport, Source: oauth2.StaticTokenSource(&oauth2.Token{AccessToken: token})}
	return digitalOceanClient{godo.NewClient(&http.Client{Transport: transport, Timeout: web.Timeout})}
}

func (c digitalOceanClient) launch(ctx context.Context, name string) error {
	_, _, err := c.Droplets.Create(ctx, &godo.DropletCreateRequest{
		Name: name, Region: fakedigitalocean.Region, Size: fakedigitalocean.Size,
		Image: godo.DropletCreateImage{Slug: fakedigitalocean.Image},
	})
	return err
}

func (c digitalOceanClient) list(ctx context.Context) (names []string, err error) {
	droplets, _, err := c.Droplets.List(ctx, nil)
	for _, droplet := range droplets {
		names = append(names, droplet.Name)
	}
	return names, err
}

func (c digitalOceanClient) showCredential(ctx context.Context) error {
	_, _, err := c.Kubernetes.GetCredentials(ctx, "1", &godo.KubernetesClusterCredentialsGetRequest{})
	return err
}

func (digitalOceanClient) isUnauthorized(err error) bool {
	parsed, ok := errors.AsType[*godo.ErrorResponse](err)
	return ok && parsed.Response.StatusCode == http.StatusUnauthorized
}

func (digitalOceanClient) isParsed(err error) bool {
	parsed, ok := errors.AsType[*godo.ErrorResponse](err)
	return ok && strings.HasPrefix(parsed.Message, "credbroker: ")
}

type tokenStandIn interface {
	http.Handler
	SetToken(account, token string)
	Calls() []tokenapi.Call
}

// A tokenCloud has two tenants, each with an account of its name, and the account "own".
type tokenCloud struct {
	*interceptRig
	host, spec string
	standIn    tokenStandIn
	newClient  func(web *http.Client, token string) tokenLibrary
	tenants    [2]string

	// pod is the controller's client. It outlives the agent and the broker.
	pod *http.Client
	// tokens has the placeholders, by tenant.
	tokens map[string]string
}

// serve returns the tenants' Credentials.
func (c *tokenCloud) serve() (documents string) {
	c.serveAt(c.standIn, "https://"+c.host)
	c.standIn.SetToken("own", ownToken)
	for _, tenant := range c.tenants {
		c.setToken(tenant, rootToken(tenant))
		documents += c.credential(tenant, c.spec)
	}
	return documents
}

func (c *tokenCloud) setToken(tenant, token string) {
	c.standIn.SetToken(tenant, token)
	c.setRoot(tenant, map[string]string{"token": token})
}

func (c *tokenCloud) asTenant(tenant string) tokenLibrary {
	return c.newClient(c.pod, c.tokens[tenant])
}

// opens reports whether a tenant's placeholder lists that tenant's server, and no other.
func (c *tokenCloud) opens(tenant string) bool {
	names, err := c.asTenant(tenant).list(c.t.Context())
	return err == nil && slices.Equal(names, []string{tenant})
}

// expectRefusal wants an error that names its cause, and that machine-controller would not take for terminal.
func (c *tokenCloud) expectRefusal(token, reason string) {
	c.t.Helper()
	client := c.newClient(c.pod, token)
	_, err := client.list(c.t.Context())
	if !client.isParsed(err) || client.isUnauthorized(err) || !strings.Contains(err.Error(), reason) {
		c.t.Errorf("%s: got %v, want %s", c.host, err, reason)
	}
}

func (c *tokenCloud) serveTwoTenants() {
	c.tokens = map[string]string{}
	for _, tenant := range c.tenants {
		c.tokens[tenant] = c.placeholder(tenant)["TOKEN"]
		c.Must(c.asTenant(tenant).launch(c.t.Context(), tenant))
	}
	for _, tenant := range c.tenants {
		if !c.opens(tenant) {
			c.t.Errorf("the placeholder of %s does not open exactly its own account", tenant)
		}
	}
}

func (c *tokenCloud) refuseWhatIsNotAllowed() {
	before := len(c.standIn.Calls())
	first, second := c.tokens[c.tenants[0]], c.tokens[c.tenants[1]]
	c.expectRefusal(first[:32]+second[32:], "NOT_ALLOWED")
	c.expectRefusal(first[:32], "NOT_ALLOWED")
	client := c.asTenant(c.tenants[0])
	err := client.showCredential(c.t.Context())
	if !client.isParsed(err) || !strings.Contains(err.Error(), "make or show a credential") {
		c.t.Errorf("%s: a call for a credential got %v", c.host, err)
	}
	if calls := c.standIn.Calls()[before:]; len(calls) > 0 {
		c.t.Errorf("%s got a refused call to %s", c.host, calls[0].Path)
	}

	thief := c.newClient(c.directClient(), first)
	if _, err := thief.list(c.t.Context()); !thief.isUnauthorized(err) {
		c.t.Errorf("%s answered a stolen placeholder with %v", c.host, err)
	}
}

func (c *tokenCloud) passAnOwnTokenThrough() {
	lines := len(c.auditLines())
	c.Must(c.newClient(c.pod, ownToken).launch(c.t.Context(), "own"))
	calls := c.standIn.Calls()
	last := calls[len(calls)-1]
	if last.Account != "own" || last.Header.Get("X-Forwarded-For") != "" || last.Header.Get("User-Agent") == "" {
		c.t.Errorf("%s got %+v", c.host, last)
	}
	if slices.ContainsFunc(c.auditLines()[lines:], func(line audit.Entry) bool { return line.Action == "Relay" }) {
		c.t.Error("a tenant's own token went to the broker")
	}
}

func (c *tokenCloud) auditLines() []audit.Entry {
	text, err := os.ReadFile(c.Path("audit.log"))
	c.Must(err)
	return ParseAudit(c.t, string(text))
}

// auditTheLaunch wants two lines for the first tenant's launch.
func (c *tokenCloud) auditTheLaunch(url string, status int) {
	lines := slices.DeleteFunc(c.auditLines(), func(line audit.Entry) bool {
		return line.Tenant != c.tenants[0] || line.Method != http.MethodPost || line.Endpoint != url
	})
	if len(lines) != 2 {
		c.t.Fatalf("the launch has the audit lines %+v", lines)
	}
	request, reply := lines[0], lines[1]
	if request.Action != "Relay" || request.Caller != interceptedPod || request.Credential != c.tenants[0] {
		c.t.Errorf("the request's line is %+v", request)
	}
	if reply.RequestID != request.RequestID || reply.Status != status || !strings.HasPrefix(reply.CloudRequestID, "stand-in-") {
		c.t.Errorf("the reply's line is %+v", reply)
	}
}

func TestInterceptAPITokens(t *testing.T) {
	intercepted(t, func(r *interceptRig) {
		hetzner := &tokenCloud{
			interceptRig: r, host: fakehetzner.Host, spec: hetznerSpec, standIn: fakehetzner.New(),
			newClient: newHetznerClient, tenants: [2]string{"acme", "globex"},
		}
		ocean := &tokenCloud{
			interceptRig: r, host: fakedigitalocean.Host, spec: digitalOceanSpec, standIn: fakedigitalocean.New(),
			newClient: newDigitalOceanClient, tenants: [2]string{"initech", "umbrella"},
		}
		clouds := []*tokenCloud{hetzner, ocean}
		first, later := hetzner.serve(), ocean.serve()
		// The thief is a caller in good standing at both clouds, with Credentials of its own.
		thief := r.credential("thief-hetzner", hetznerSpec) + r.credential("thief-ocean", digitalOceanSpec)
		r.Write("config/thief.yaml", strings.ReplaceAll(thief, interceptedPod, Subject("thief")))
		r.Configure(first)
		r.startBroker()
		r.startAgent(interceptedPod)
		hetzner.pod = r.podClient()
		ocean.pod = hetzner.pod
		hetzner.serveTwoTenants()
		Contains(t, r.credctl("probe", "acme"), "ok")

		agentAddress, err := lookUpIn(r.Path(agentHosts), hetzner.host+":443")
		r.Must(err)
		r.Configure(first + later)
		r.eventually("the agent to answer for a host that was paired later", func() bool {
			address, err := lookUpIn(r.Path(agentHosts), ocean.host+":443")
			return err == nil && address == agentAddress
		})
		ocean.serveTwoTenants()
		Contains(t, r.credctl("probe", "initech"), "ok")

		for _, c := range clouds {
			c.refuseWhatIsNotAllowed()
			c.passAnOwnTokenThrough()
		}
		hetzner.auditTheLaunch(fakehetzner.URL+"/servers", http.StatusCreated)
		ocean.auditTheLaunch(fakedigitalocean.URL+"/droplets", http.StatusAccepted)

		r.startAgent(Subject("thief"))
		for _, c := range clouds {
			c.expectRefusal(c.tokens[c.tenants[0]], "NOT_ALLOWED")
		}

		r.startAgent(interceptedPod)
		r.stopBroker()
		for _, c := range clouds {
			c.expectRefusal(c.tokens[c.tenants[0]], "BROKER_UNAVAILABLE")
		}
		r.startBroker()
		for _, c := range clouds {
			r.eventually("a call after both restarts", func() bool { return c.opens(c.tenants[0]) })
			c.setToken(c.tenants[0], rootToken("rotated-"+c.tenants[0]))
		}
		for _, c := range clouds {
			tenant := c.tenants[0]
			r.eventually("a call with the new root", func() bool { return c.opens(tenant) })
			if r.placeholder(tenant)["TOKEN"] != c.tokens[tenant] {
				t.Errorf("the placeholder of %s has changed", tenant)
			}

			r.credctl("suspend", "--tenant", tenant)
			c.expectRefusal(c.tokens[tenant], "SUSPENDED")
			if !c.opens(c.tenants[1]) {
				t.Errorf("the suspension of %s stopped its neighbour", tenant)
			}
			r.removeRoot(c.tenants[1])
			c.expectRefusal(c.tokens[c.tenants[1]], "SOURCE_UNAVAILABLE")
		}
	})
}
