//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/credbroker/credbroker/internal/dev/throwaway"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/placeholder"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	fleetSize      = 2000
	rootsNamespace = "credbroker-roots"
	tenantHeader   = "X-Tenant"
)

// fleetDocuments has one template for both clouds. It needs the keys of the Rig's Issuer.
const fleetDocuments = `apiVersion: credbroker.io/v1
kind: Issuer
metadata: {name: fleet}
spec: {jwt: {issuer: "https://platform.test", audience: credbroker, jwks: %q}}
---
apiVersion: credbroker.io/v1
kind: Operator
metadata: {name: fleet}
spec: {callers: [{issuer: fleet, subject: "admin:*"}], verbs: [read, placeholder]}
---
apiVersion: credbroker.io/v1
kind: CredentialTemplate
metadata: {name: fleet}
spec:
  forEachSecret: {namespace: credbroker-roots, namePrefix: cluster-}
  credential:
    tenant: $(name)
    callers: [{issuer: fleet, subject: "system:serviceaccount:$(name):machine-controller"}]
    endpoints: ["http://127.0.0.1:$(annotations.port)"]
    http: {api: $(labels.cloud)}
`

// A fleetCloud answers each call with the tenant whose root it was sent.
type fleetCloud struct{ api, port, path string }

func (c fleetCloud) url() string { return "http://127.0.0.1:" + c.port + c.path }

func (c fleetCloud) rootOf(tenant string) string {
	return "root/marker+" + c.api + "+0123456789+" + tenant
}

func startFleetCloud(p *platform, c fleetCloud) fleetCloud {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		tenant, isRoot := strings.CutPrefix(req.Header.Get("Authorization"), "Bearer "+c.rootOf(""))
		if isRoot {
			w.Header().Set(tenantHeader, tenant)
		}
		w.Header().Set("Connection", "close") // Each tenant has its own connections, and they would pile up.
		w.WriteHeader(http.StatusNoContent)
	}))
	p.t.Cleanup(server.Close)
	c.port = strconv.Itoa(server.Listener.Addr().(*net.TCPAddr).Port)
	return c
}

// A fleet is the tenants of one template. Those with even numbers are at one cloud, and the rest at the other.
type fleet struct {
	*platform
	clouds [2]fleetCloud
	api    *kube.Client
	admin  pb.AdminServiceClient
	// placeholders is by the tenant's number.
	placeholders [fleetSize]string
}

func fleetTenant(i int) string { return fmt.Sprint("cluster-", i) }

func (f *fleet) as(subject string) grpc.CallOption {
	return grpc.PerRPCCredentials(Header("Bearer " + f.Issuer.Token(subject, time.Hour)))
}

func (f *fleet) controller(i int) grpc.CallOption { return f.as(Subject(strconv.Itoa(i))) }

func (f *fleet) forEach(do func(i int) error) {
	f.t.Helper()
	start := time.Now()
	var group errgroup.Group
	group.SetLimit(16)
	for i := range fleetSize {
		group.Go(func() error { return do(i) })
	}
	f.Must(group.Wait())
	f.t.Logf("a round of %d tenants took %v", fleetSize, time.Since(start).Round(time.Millisecond))
}

func (f *fleet) createSecret(i int) error {
	cloud, name := f.clouds[i%2], fleetTenant(i)
	secret := &kube.Object{Object: map[string]any{
		"apiVersion": "v1", "kind": "Secret", "type": ours, "stringData": map[string]any{"token": cloud.rootOf(name)},
	}}
	secret.SetName(name)
	secret.SetLabels(map[string]string{"cloud": cloud.api})
	secret.SetAnnotations(map[string]string{"port": cloud.port})
	_, err := f.api.Secrets(rootsNamespace).Create(f.t.Context(), secret, metav1.CreateOptions{})
	return err
}

func (f *fleet) fetchPlaceholder(i int) error {
	request := &pb.GetPlaceholderRequest{Ref: Ref(fleetTenant(i))}
	reply, err := f.admin.GetPlaceholder(f.t.Context(), request, f.as(fmt.Sprint("admin:", i/100)))
	f.placeholders[i] = reply.GetFields()["TOKEN"]
	return err
}

// request is a call to a tenant's cloud, with that tenant's Credential selected in one of three ways.
func (f *fleet) request(i int, way string) *pb.RelayRequest {
	request := &pb.RelayRequest{Head: &pb.HttpRequestHead{Method: http.MethodGet, Url: f.clouds[i%2].url()}}
	switch way {
	case "name":
		request.Ref = Ref(fleetTenant(i))
	case "reference":
		request.Ref = Ref("secret:" + rootsNamespace + "/" + fleetTenant(i))
	default:
		request.PlaceholderId, _ = placeholder.Find(f.placeholders[i])
		request.Head.Headers = wire.Headers(http.Header{"Authorization": {"Bearer " + f.placeholders[i]}})
	}
	return request
}

// relay returns the tenant whose root the cloud was sent, or else the reason for the refusal.
func (f *fleet) relay(caller grpc.CallOption, request *pb.RelayRequest) string {
	stream, err := f.rpc.Relay(f.t.Context(), caller)
	if err != nil {
		return string(Reason(err))
	}
	_, _ = stream.Send(request), stream.CloseSend() // Recv has the reason of a failure.
	tenant := ""
	for {
		reply, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return tenant
		} else if err != nil {
			return string(Reason(err))
		}
		tenant += wire.Header(reply.GetHead().GetHeaders()).Get(tenantHeader)
	}
}

// checkTenant tries a tenant's own Credential, and that of the next tenant at the same cloud.
func (f *fleet) checkTenant(i int) error {
	caller, neighbour := f.controller(i), (i+2)%fleetSize
	ways := []string{"name", "reference", "placeholder"}
	for _, way := range ways {
		if got := f.relay(caller, f.request(neighbour, way)); got != string(fault.NotAllowed) {
			return fmt.Errorf("tenant %d got %q for its neighbour's %s", i, got, way)
		}
	}
	// A relayed call costs more than a refused one, so the tenants take the three ways in turn.
	own := ways[i%len(ways)]
	if got := f.relay(caller, f.request(i, own)); got != fleetTenant(i) {
		return fmt.Errorf("tenant %d got %q for its own %s", i, got, own)
	}
	return nil
}

func (f *fleet) yielded(want string) {
	f.t.Helper()
	templates := f.api.Resource(schema.GroupVersionResource{Group: "credbroker.io", Version: "v1", Resource: "credentialtemplates"})
	f.eventually("the template's condition to be "+want, func() bool {
		o, err := templates.Namespace("credbroker").Get(f.t.Context(), "fleet", metav1.GetOptions{})
		f.Must(err)
		return strings.Contains(fmt.Sprint(o.Object["status"]), want)
	})
}

// secretWatches is what the API server says of the open watches of Secrets, by name or in a whole namespace.
func (f *fleet) secretWatches() (n int) {
	gauges := regexp.MustCompile(`apiserver_longrunning_requests\{.*resource="secrets".*verb="WATCH".*\} (\d+)`)
	for _, match := range gauges.FindAllStringSubmatch(f.Kubectl("", "get", "--raw", "/metrics"), -1) {
		count, err := strconv.Atoi(match[1])
		f.Must(err)
		n += count
	}
	return n
}

func oneTemplateForAFleet(p *platform, _ string) {
	f := &fleet{platform: p, clouds: [2]fleetCloud{
		startFleetCloud(p, fleetCloud{api: "hetzner", path: "/v1/servers"}),
		startFleetCloud(p, fleetCloud{api: "digitalocean", path: "/v2/droplets"}),
	}}
	addr := p.await(p.broker, `msg=serving .*addr=(\S+)`)
	conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(credentials.NewTLS(p.TLS())))
	p.Must(err)
	defer conn.Close()
	f.admin = pb.NewAdminServiceClient(conn)
	f.api, err = kube.Connect(p.Admin)
	p.Must(err)

	f.forEach(f.createSecret)
	watches := f.secretWatches()
	documents := fmt.Sprintf(fleetDocuments, throwaway.JWKS(p.Issuer))
	p.resource(documents)
	f.yielded(fmt.Sprintf("%d good, 0 bad", fleetSize))
	f.forEach(f.fetchPlaceholder)
	f.forEach(f.checkTenant)
	if more := f.secretWatches() - watches; more != 1 {
		p.t.Errorf("the fleet takes %d watches of Secrets, want 1", more)
	}

	p.Apply(`{apiVersion: v1, kind: Secret, type: ` + ours + `, stringData: {token: root/marker},
  metadata: {name: cluster-bad, namespace: credbroker-roots, labels: {cloud: hetzner}, annotations: {port: "1@evil.test"}}}`)
	p.Must(f.api.Secrets(rootsNamespace).Delete(p.t.Context(), fleetTenant(0), metav1.DeleteOptions{}))
	p.Must(f.createSecret(fleetSize))
	start := time.Now()
	p.eventually("the new tenant to be served", func() bool {
		return f.relay(f.controller(fleetSize), f.request(fleetSize, "name")) == fleetTenant(fleetSize)
	})
	p.t.Logf("the new tenant was served after %v", time.Since(start).Round(time.Millisecond))
	if got := f.relay(f.controller(0), f.request(0, "placeholder")); got != string(fault.NotAllowed) {
		p.t.Errorf("the tenant whose Secret has gone got %q", got)
	}
	f.yielded(fmt.Sprintf("%d good, 1 bad", fleetSize))
	Contains(p.t, p.metrics(), `credbroker_template_secrets{state="bad"} 1`)
	Contains(p.t, p.run(p.as("admin:0"), "credctl", "status", "--failing", "--addr", addr),
		"cluster-bad", "annotation port must be one literal")

	p.Kubectl(documents, "-n", "credbroker", "delete", "--wait=false", "-f", "-")
	p.eventually("the fleet to go", func() bool {
		return strings.Contains(p.metrics(), `credbroker_template_secrets{state="good"} 0`)
	})
}
