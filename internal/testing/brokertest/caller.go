package brokertest

import (
	"context"
	"crypto/tls"
	"net"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/text/pemfile"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// A Caller uses the API bare, with no retries.
type Caller struct {
	pb.CredentialServiceClient
	pb.AdminServiceClient
	Conn *grpc.ClientConn
	tb   testing.TB
}

// As connects with a good token that lasts two days.
func (r *Rig) As(subject string) *Caller { return r.At(Addr, subject) }

// At is As for another replica.
func (r *Rig) At(addr, subject string) *Caller {
	return r.Connect(addr, r.TLS(), grpc.WithPerRPCCredentials(Header("Bearer "+r.Issuer.Token(subject, 48*time.Hour))))
}

// WithToken connects with any token.
func (r *Rig) WithToken(token string) *Caller {
	return r.Connect(Addr, r.TLS(), grpc.WithPerRPCCredentials(Header("Bearer "+token)))
}

// TLS returns a client's configuration that trusts the Rig's CA.
func (r *Rig) TLS() *tls.Config {
	pool, err := pemfile.Pool(r.CA.PEM)
	r.Must(err)
	return &tls.Config{RootCAs: pool, MinVersion: tls.VersionTLS12}
}

// Connect dials an address of the Network.
func (r *Rig) Connect(addr string, config *tls.Config, options ...grpc.DialOption) *Caller {
	r.TB.Helper()
	conn, err := grpc.NewClient("passthrough:///"+addr, append(options, r.Dialer(), grpc.WithTransportCredentials(credentials.NewTLS(config)))...)
	r.Must(err)
	r.TB.Cleanup(func() { _ = conn.Close() })
	return &Caller{pb.NewCredentialServiceClient(conn), pb.NewAdminServiceClient(conn), conn, r.TB}
}

// Client returns the Go client of a subject whose token is in the file "token".
func (r *Rig) Client(addr, subject string, options ...grpc.DialOption) *client.Client {
	r.TB.Helper()
	token := r.Write("token", r.Issuer.Token(subject, time.Hour))
	c, err := client.New(client.Config{Addr: addr, CAFile: r.Path("ca.crt"), TokenFile: token}, append([]grpc.DialOption{r.Dialer()}, options...)...)
	r.Must(err)
	r.TB.Cleanup(func() { _ = c.Close() })
	return c
}

// Dialer makes a gRPC client use the Network.
func (r *Rig) Dialer() grpc.DialOption {
	return grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) { return r.Net.Dial(ctx, "tcp", addr) })
}

// A Header is sent as the authorization of each call.
type Header string

// GetRequestMetadata implements credentials.PerRPCCredentials.
func (h Header) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": string(h)}, nil
}

// RequireTransportSecurity implements credentials.PerRPCCredentials.
func (Header) RequireTransportSecurity() bool { return true }

// Ref returns a reference as a message, even if it is malformed.
func Ref(reference string) *pb.Ref {
	r, _ := ref.Parse(reference)
	return wire.Message(r)
}

// Try calls Issue.
func (c *Caller) Try(reference, endpoint string) (*pb.Credential, error) {
	reply, err := c.Issue(c.tb.Context(), &pb.IssueRequest{Ref: Ref(reference), Endpoint: endpoint})
	return reply.GetCredential(), err
}

// Get calls Issue for Endpoint, and ends the test if that fails.
func (c *Caller) Get(reference string) *pb.Credential {
	c.tb.Helper()
	credential, err := c.Try(reference, Endpoint)
	if err != nil {
		c.tb.Fatalf("Issue(%s): %v", reference, err)
	}
	return credential
}

// KeyID returns the access key id that Get gives.
func (c *Caller) KeyID(reference string) string {
	c.tb.Helper()
	return c.Get(reference).GetAws().GetAccessKeyId()
}

// Refused calls Issue for Endpoint, and ends the test unless it fails for the reason.
func (c *Caller) Refused(reference string, want fault.Reason) *status.Status {
	c.tb.Helper()
	credential, err := c.Try(reference, Endpoint)
	if Reason(err) != want || credential != nil {
		c.tb.Fatalf("Issue(%s): got %q (%v), want %s", reference, Reason(err), err, want)
	}
	return status.Convert(err)
}

// Reason returns the reason of an error from the API. It is empty for nil.
func Reason(err error) fault.Reason {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return fault.Reason(info.GetReason())
		}
	}
	if err != nil {
		return fault.Reason("gRPC " + status.Code(err).String())
	}
	return ""
}
