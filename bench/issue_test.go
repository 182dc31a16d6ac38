// Package bench measures the broker against what gRPC alone costs.
package bench

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/credbroker/credbroker/internal/audit"
	. "github.com/credbroker/credbroker/internal/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const clients = 32

func listen(r *Rig) net.Listener {
	listener, err := new(net.ListenConfig).Listen(r.TB.Context(), "tcp", "127.0.0.1:0")
	r.Must(err)
	return listener
}

// drive sends b.N requests from clients that each have a TLS connection and a 1 KB token.
func drive(b *testing.B, r *Rig, addr net.Addr, request *pb.IssueRequest) {
	b.Helper()
	claims := r.Issuer.Claims(Subject("acme"), time.Hour)
	claims["padding"] = strings.Repeat("x", 440)
	token := grpc.WithPerRPCCredentials(Header("Bearer " + r.Issuer.Sign(claims)))
	var all []pb.CredentialServiceClient
	for range clients {
		conn, err := grpc.NewClient(addr.String(), token, grpc.WithTransportCredentials(credentials.NewTLS(r.TLS())))
		r.Must(err)
		b.Cleanup(func() { _ = conn.Close() })
		client := pb.NewCredentialServiceClient(conn)
		_, err = client.Issue(b.Context(), request)
		r.Must(err)
		all = append(all, client)
	}

	var sent atomic.Int64
	var running sync.WaitGroup
	b.ReportAllocs()
	b.ResetTimer()
	for _, client := range all {
		running.Go(func() {
			for sent.Add(1) <= int64(b.N) {
				if _, err := client.Issue(b.Context(), request); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	running.Wait()
	b.StopTimer()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "calls/s")
}

type empty struct {
	pb.UnimplementedCredentialServiceServer
}

func (empty) Issue(context.Context, *pb.IssueRequest) (*pb.IssueResponse, error) {
	return &pb.IssueResponse{}, nil
}

func BenchmarkEmptyCall(b *testing.B) {
	r := New(b)
	pair, err := tls.LoadX509KeyPair(r.Path("tls.crt"), r.Path("tls.key"))
	r.Must(err)
	server, listener := grpc.NewServer(grpc.Creds(credentials.NewServerTLSFromCert(&pair))), listen(r)
	pb.RegisterCredentialServiceServer(server, empty{})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	drive(b, r, listener.Addr(), &pb.IssueRequest{})
}

// BenchmarkCachedIssue has the login, the rate limit, metrics and an audit file on.
func BenchmarkCachedIssue(b *testing.B) {
	r := New(b, "acme")
	file, err := audit.OpenFile(r.Path("audit.log"))
	r.Must(err)
	b.Cleanup(func() { _ = file.Close() })
	r.AuditTo, r.ServerOptions.CallerRate = file, 1e7
	r.ServerOptions.Logger = slog.New(slog.NewTextHandler(r.Log, nil))
	listener := listen(r)
	r.StartOn(listener)
	drive(b, r, listener.Addr(), &pb.IssueRequest{Ref: Ref("env:MACHINE_ACME"), Endpoint: Endpoint})
}
