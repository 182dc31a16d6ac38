package server_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/credbroker/credbroker/internal/dev/throwaway"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// methodsOf asks the running server which RPCs it has.
func methodsOf(t *testing.T, r *Rig) (methods []protoreflect.MethodDescriptor) {
	t.Helper()
	stream, err := reflectionpb.NewServerReflectionClient(r.Connect(Addr, r.TLS()).Conn).ServerReflectionInfo(t.Context())
	r.Must(err)
	r.Must(stream.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}}))
	reply, err := stream.Recv()
	r.Must(err)
	r.Must(stream.CloseSend())
	for _, service := range reply.GetListServicesResponse().GetService() {
		found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service.GetName()))
		r.Must(err)
		list := found.(protoreflect.ServiceDescriptor).Methods()
		for i := range list.Len() {
			methods = append(methods, list.Get(i))
		}
	}
	// The controllers go first, so that there are leases, and before anything is suspended.
	slices.SortStableFunc(methods, func(a, b protoreflect.MethodDescriptor) int {
		return strings.Compare(string(b.Parent().Name()), string(a.Parent().Name()))
	})
	return methods
}

// requestFor returns what fits of a request for acme.
func requestFor(t *testing.T, method protoreflect.MethodDescriptor, storage string) proto.Message {
	t.Helper()
	request := dynamicpb.NewMessage(method.Input())
	fields := fmt.Sprintf(`{"ref": {"name": "acme"}, "endpoint": %q, "issuer": "platform", "subject": %q, "listServices": "*",
		"machine": "a", "data": "I2Nsb3VkLWNvbmZpZwo=", "storage": %q, "selector": {"tenant": "acme"}, "providerSpec": %q}`, Endpoint, Subject("acme"), storage,
		`{"cloudProvider": "aws", "cloudProviderSpec": {"accessKeyId": {"machineControllerEnvRef": "MACHINE_ACME"}}}`)
	if method.Name() == "Relay" {
		fields = fmt.Sprintf(`{"ref": {"name": "acme-api"}, "head": {"method": "GET", "url": "%s/servers"}}`, API)
	}
	if method.Name() == "GetPlaceholder" {
		fields = `{"ref": {"name": "acme-api"}}`
	}
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal([]byte(fields), request); err != nil {
		t.Fatal(err)
	}
	return request
}

// invoke calls any RPC for acme, and returns its first reply.
func invoke(t *testing.T, c *Caller, method protoreflect.MethodDescriptor) (proto.Message, error) {
	t.Helper()
	request, reply := requestFor(t, method, "InstanceUserData"), dynamicpb.NewMessage(method.Output())
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stream, err := c.Conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, fullName(method))
	if err != nil {
		return nil, err
	}
	_ = stream.SendMsg(request) // A refusal shows when receiving.
	return reply, stream.RecvMsg(reply)
}

const hostsIssuer = `---
apiVersion: credbroker.io/v1
kind: Issuer
metadata: {name: hosts}
spec: {x509: {caFile: ../hosts.crt}}
`

func withCertificate(r *Rig, ca *throwaway.CA, usage x509.ExtKeyUsage, names ...string) *tls.Config {
	pair, err := tls.X509KeyPair(ca.Issue(usage, names...))
	r.Must(err)
	config := r.TLS()
	config.Certificates = []tls.Certificate{pair}
	return config
}

// everyCaller starts a broker, and connects each kind of caller to it.
func everyCaller(r *Rig) (strangers, known map[string]*Caller) {
	hosts := throwaway.NewCA()
	r.Write("hosts.crt", string(hosts.PEM))
	r.Write("config/more.yaml", hostsIssuer+TenantOperator("acme")+TenantOperator("globex")+
		strings.Replace(TenantOperator("reader"), "[read, revoke], tenants: [reader]", "[read]", 1)+
		strings.Replace(TenantOperator("revoker"), "[read, revoke], tenants: [revoker]", "[revoke]", 1)+
		strings.Replace(TenantOperator("installer"), "[read, revoke], tenants: [installer]", "[placeholder]", 1))
	const callers = "callers: [{issuer: hosts, subject: mc.example}, "
	r.ServeAPI("acme", http.NotFoundHandler())
	r.Configure(Credential("acme", "callers: [", callers) + Revoker + Credential("globex") + r.APICredential("acme", "callers: [", callers) +
		Bootstrap("acme", "callers: [", callers) + "  storage: [UnencryptedUserData]\n")
	r.Start()
	return map[string]*Caller{
			"anonymous":           r.Connect(Addr, r.TLS()),
			"forged token":        r.WithToken(throwaway.NewIssuer(r.Issuer.URL).Token(Operator, time.Hour)),
			"expired token":       r.WithToken(r.Issuer.Token(Operator, -time.Second)),
			"foreign certificate": r.Connect(Addr, withCertificate(r, throwaway.NewCA(), x509.ExtKeyUsageClientAuth, "mc.example")),
		}, map[string]*Caller{
			"unlisted":        r.As("nobody"),
			"controller":      r.As(Subject("acme")),
			"certificate":     r.Connect(Addr, withCertificate(r, hosts, x509.ExtKeyUsageClientAuth, "mc.example")),
			"other tenant":    r.As(Subject("globex")),
			"operator":        r.As(Operator),
			"reader":          r.As("admin-reader"),
			"revoker":         r.As("admin-revoker"),
			"installer":       r.As("admin-installer"),
			"acme operator":   r.As("admin-acme"),
			"globex operator": r.As("admin-globex"),
		}
}

func TestEveryRPCHasAVerdictForEveryCaller(t *testing.T) { synctest.Test(t, testVerdicts) }

func testVerdicts(t *testing.T) {
	const anyone, loggedIn, nobody = "anyone", "logged in", "nobody"
	controllers := []string{"controller", "certificate"}
	readers := []string{"operator", "reader", "acme operator", "globex operator"}
	revokers := []string{"operator", "revoker", "acme operator"}
	allowed := map[protoreflect.FullName][]string{
		"credbroker.v1.CredentialService.Issue":               controllers,
		"credbroker.v1.CredentialService.Watch":               controllers,
		"credbroker.v1.CredentialService.Relay":               controllers,
		"credbroker.v1.CredentialService.DescribeSession":     {nobody}, // Neither Credential is for OpenStack.
		"credbroker.v1.CredentialService.CheckLogin":          {nobody}, // The request has no placeholder.
		"credbroker.v1.AdminService.GetPlaceholder":           {"installer"},
		"credbroker.v1.CredentialService.ListCredentials":     {loggedIn},
		"credbroker.v1.CredentialService.WatchHosts":          {loggedIn},
		"credbroker.v1.BootstrapService.Stage":                controllers,
		"credbroker.v1.BootstrapService.Release":              controllers,
		"credbroker.v1.AdminService.WhoAmI":                   {loggedIn},
		"credbroker.v1.AdminService.Explain":                  readers,
		"credbroker.v1.CredentialService.ResolveProviderSpec": controllers,
		"credbroker.v1.AdminService.ExplainProviderSpec":      readers,
		"credbroker.v1.AdminService.Status":                   readers,
		"credbroker.v1.AdminService.ListLeases":               readers,
		"credbroker.v1.AdminService.Revoke":                   revokers,
		"credbroker.v1.AdminService.Suspend":                  revokers,
		"credbroker.v1.AdminService.Resume":                   revokers,
		"credbroker.v1.AdminService.ShowCredential":           readers[:3],
		"credbroker.v1.AdminService.Probe":                    readers[:3],

		"grpc.health.v1.Health.Check":                                   {anyone},
		"grpc.health.v1.Health.List":                                    {anyone},
		"grpc.health.v1.Health.Watch":                                   {anyone},
		"grpc.reflection.v1.ServerReflection.ServerReflectionInfo":      {anyone},
		"grpc.reflection.v1alpha.ServerReflection.ServerReflectionInfo": {anyone},
	}
	r := New(t, "acme", "globex")
	strangers, known := everyCaller(r)
	methods := methodsOf(t, r)
	if len(methods) != len(allowed) {
		t.Errorf("the server has %d RPCs, and this test %d", len(methods), len(allowed))
	}
	for _, method := range methods {
		time.Sleep(time.Second) // Or the failed logins would be a flood.
		who, ok := allowed[method.FullName()]
		if !ok {
			t.Errorf("%s has no expected verdict", method.FullName())
			continue
		}
		expect := func(name string, c *Caller, want codes.Code) {
			synctest.Wait() // A relay that the last caller hung up on has a second line.
			before := len(r.AuditLines())
			if _, err := invoke(t, c, method); status.Code(err) != want {
				t.Errorf("%s as %s: got %v, want %v", method.FullName(), name, err, want)
			}
			if lines := r.AuditLines()[before:]; who[0] != anyone &&
				(len(lines) == 0 || lines[0].Action != string(method.Name()) || (lines[0].Verdict == "allow") != (want == codes.OK)) {
				t.Errorf("%s as %s was audited as %+v", method.FullName(), name, lines)
			}
		}
		for name, c := range strangers {
			expect(name, c, map[bool]codes.Code{true: codes.OK, false: codes.Unauthenticated}[who[0] == anyone])
		}
		for name, c := range known {
			expect(name, c, map[bool]codes.Code{true: codes.OK, false: codes.PermissionDenied}[who[0] == anyone || who[0] == loggedIn || slices.Contains(who, name)])
		}
	}
}
