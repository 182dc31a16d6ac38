// Package client is the Go client of credbroker.
//
// Make one [Client] with [New], and keep it. [Client.AWS] plugs it into the AWS
// SDK. [Client.Issue] returns one short-lived credential, and [Client.Watch]
// follows its renewals. [Client.Relay] has the broker make HTTP calls.
//
// A reference is "env:NAME", "secret:NAMESPACE/NAME", an AWS role's ARN or a
// Credential's name. Every failure of a call is an [*Error].
package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const serviceConfig = `{"loadBalancingConfig": [{"round_robin": {}}]}`

// Config says where the broker is, and who is calling. Its files are read again
// when they are replaced.
type Config struct {
	// Addr is HOST:PORT, or several with commas between. Calls go round all
	// of them, or round all addresses of a single host name.
	Addr string
	// CAFile holds the CAs that vouch for the broker. The default is the system's.
	CAFile string
	// ServerName is the name in the broker's certificate, if it is not Addr's host.
	ServerName string

	// TokenFile holds the caller's JWT.
	TokenFile string
	// CertFile and KeyFile hold a client certificate, for a caller with no token.
	CertFile, KeyFile string
}

// ConfigFromEnv reads CREDBROKER_ADDR, CREDBROKER_CA_FILE, CREDBROKER_SERVER_NAME,
// CREDBROKER_TOKEN_FILE, CREDBROKER_CERT_FILE and CREDBROKER_KEY_FILE.
func ConfigFromEnv() Config {
	get := func(name string) string { return strings.TrimSpace(os.Getenv("CREDBROKER_" + name)) }
	return Config{
		Addr: get("ADDR"), CAFile: get("CA_FILE"), ServerName: get("SERVER_NAME"),
		TokenFile: get("TOKEN_FILE"), CertFile: get("CERT_FILE"), KeyFile: get("KEY_FILE"),
	}
}

// A Client is safe for concurrent use.
type Client struct {
	conn *grpc.ClientConn
	rpc  pb.CredentialServiceClient
}

// New checks the files that config names. It connects at the first call, so the
// broker need not be up. The options are applied after the Client's own.
func New(config Config, options ...grpc.DialOption) (*Client, error) {
	target, own, err := config.target()
	if err != nil {
		return nil, err
	}
	identity, err := config.identity()
	if err != nil {
		return nil, err
	}
	own = append(own, identity...)
	own = append(own,
		grpc.WithDisableServiceConfig(), // Or whoever runs DNS could set one.
		grpc.WithDefaultServiceConfig(serviceConfig),
		// With windows of a fixed size, gRPC sends no ping after each reply.
		grpc.WithStaticStreamWindowSize(1<<20), grpc.WithStaticConnWindowSize(4<<20),
		grpc.WithUnaryInterceptor(retryCall),
		grpc.WithChainStreamInterceptor(new(reconnector).openStream),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(64<<20)),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 20 * time.Second, Timeout: 10 * time.Second}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{
				BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: longestRedial,
			},
			MinConnectTimeout: 5 * time.Second,
		}),
	)
	conn, err := grpc.NewClient(target, append(own, options...)...)
	if err != nil {
		return nil, fmt.Errorf("the broker's address: %w", err)
	}
	return &Client{conn: conn, rpc: pb.NewCredentialServiceClient(conn)}, nil
}

func (c Config) target() (string, []grpc.DialOption, error) {
	if strings.TrimSpace(c.Addr) == "" {
		return "", nil, errors.New("the broker's address is missing; set CREDBROKER_ADDR to HOST:PORT")
	}
	if strings.Contains(c.Addr, ":///") { // A gRPC target, with the caller's own resolver.
		return c.Addr, nil, nil
	}
	var state resolver.State
	for addr := range strings.SplitSeq(c.Addr, ",") {
		addr = strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(addr), "https://"), "/")
		host, port, err := net.SplitHostPort(addr)
		if err != nil || host == "" || port == "" || strings.ContainsAny(addr, "/@") {
			return "", nil, errors.New("the broker's address must be HOST:PORT, or several with commas between")
		}
		state.Addresses = append(state.Addresses, resolver.Address{Addr: addr, ServerName: addr})
	}
	first := state.Addresses[0].Addr
	if len(state.Addresses) == 1 {
		return "dns:///" + first, nil, nil
	}
	list := manual.NewBuilderWithScheme("replicas")
	list.InitialState(state)
	return "replicas:///" + first, []grpc.DialOption{grpc.WithResolvers(list)}, nil
}

// Close ends the Client's calls and connections.
func (c *Client) Close() error { return c.conn.Close() }

// Conn returns the connection, for the generated clients of the API. Their unary
// calls get this Client's login, retries and errors.
func (c *Client) Conn() grpc.ClientConnInterface { return c.conn }

// Issue returns a credential, if the operator has paired this caller, the
// reference and the endpoint that the caller means to send it to.
func (c *Client) Issue(ctx context.Context, reference, endpoint string) (*Credential, error) {
	r, err := parseRef(reference)
	if err != nil {
		return nil, err
	}
	reply, err := c.rpc.Issue(ctx, &pb.IssueRequest{Ref: r, Endpoint: strings.ToValidUTF8(endpoint, "\ufffd")})
	if err != nil {
		return nil, err
	}
	return newCredential(reply.GetCredential(), reply.GetRequestId()), nil
}

func parseRef(reference string) (*pb.Ref, error) {
	r, err := ref.Parse(reference)
	if err != nil {
		return nil, invalid(err)
	}
	return wire.Message(r), nil
}

// List describes the Credentials that list this caller, in order of name.
func (c *Client) List(ctx context.Context) ([]*pb.CredentialInfo, error) {
	var all []*pb.CredentialInfo
	token := ""
	for {
		page, err := c.rpc.ListCredentials(ctx, &pb.ListCredentialsRequest{PageToken: token})
		if err != nil {
			return nil, err
		}
		all = append(all, page.GetCredentials()...)
		token = page.GetNextPageToken()
		if token == "" {
			return all, nil
		}
	}
}
