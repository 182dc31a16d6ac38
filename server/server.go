// Package server puts a broker on the network: gRPC over TLS, and plain HTTP
// for metrics and probes.
//
// The package serves credbroker's own commands. Controllers import client.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/monitor"
	"github.com/credbroker/credbroker/internal/retry"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	// maxHeaderSize is well over a token's limit, so that a long token gets an
	// answer that names that limit.
	maxHeaderSize = 64 << 10
	maxStreams    = 10_000
	// grace is how long calls may go on once their connection is closing. A mint fits in it.
	grace = 25 * time.Second
)

// Options configure a Server.
type Options struct {
	// CertFile and KeyFile are read again for every new connection.
	CertFile, KeyFile string
	// CallerRate is the requests a second that one caller may make for one tenant. Zero is no limit.
	CallerRate float64
	// ConnectionAge is when clients are asked to reconnect, and so find new replicas. Zero is never.
	ConnectionAge time.Duration
	// DrainDelay is how long a stopping server is unready before it refuses connections.
	DrainDelay time.Duration
	// MemoryLimit is the bytes that the whole process is to stay within. Zero is the chart's limit.
	MemoryLimit int64
	Boot        BootOptions

	Logger  *slog.Logger
	Metrics *prometheus.Registry
	// Traces may be nil.
	Traces trace.TracerProvider
}

// A Server serves one broker.
type Server struct {
	broker       *broker.Broker
	metrics      *prometheus.Registry
	grpc         *grpc.Server
	health       *health.Server
	chain        *chain
	drain        time.Duration
	bootListener net.Listener
	boot         *http.Server // nil with no boot endpoint

	webhookTLS      *tls.Config
	webhookListener net.Listener
	webhook         *http.Server // nil with no webhook
}

// New reads the certificate and prepares a Server.
func New(b *broker.Broker, opts Options) (*Server, error) {
	current, err := certificate(opts, "server", "credbroker_tls", opts.CertFile, opts.KeyFile)
	if err != nil {
		return nil, err
	}
	chain := newChain(b, opts)
	options := append(chain.options(),
		grpc.Creds(corkedTLS{credentials.NewTLS(apiTLSConfig(current))}),
		grpc.ForceServerCodecV2(codec{encoding.GetCodecV2(grpcproto.Name)}),
		experimental.BufferPool(buffers),
		grpc.ReadBufferSize(2<<10), // An ordinary request fits, and TLS has a larger buffer below.
		grpc.ConnectionTimeout(10*time.Second),
		grpc.MaxHeaderListSize(maxHeaderSize),
		grpc.MaxConcurrentStreams(maxStreams),
		// With fixed windows, gRPC sends no ping after each request to measure the link.
		grpc.StaticStreamWindowSize(window), grpc.StaticConnWindowSize(1<<20),
		grpc.NumStreamWorkers(uint32(32*min(runtime.GOMAXPROCS(0), 8))), //nolint:gosec // At most 256.
		grpc.WaitForHandlers(true),
		grpc.KeepaliveParams(keepalive.ServerParameters{
			Time: time.Minute, Timeout: 20 * time.Second, MaxConnectionAge: opts.ConnectionAge, MaxConnectionAgeGrace: grace,
		}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	)
	if opts.Traces != nil {
		options = append(options, grpc.StatsHandler(otelgrpc.NewServerHandler(
			otelgrpc.WithTracerProvider(opts.Traces), otelgrpc.WithPropagators(propagation.TraceContext{}))))
	}
	s := &Server{
		broker:  b,
		metrics: opts.Metrics,
		grpc:    grpc.NewServer(options...),
		health:  health.NewServer(),
		chain:   chain,
		drain:   opts.DrainDelay,

		webhookTLS: baseTLSConfig(current),
	}
	services := registrar{s.grpc}
	watches := &watches{limited: opts.CallerRate > 0, open: map[callerAtTenant]int{}}
	var boot *broker.BootEndpoint
	if opts.Boot.URL != "" {
		boot, s.boot, err = newBoot(b, chain.memory.callers, opts)
		if err != nil {
			return nil, err
		}
	}
	pb.RegisterCredentialServiceServer(services, credentialService{broker: b, watches: watches, boot: boot})
	pb.RegisterAdminServiceServer(services, adminService{broker: b})
	pb.RegisterBootstrapServiceServer(services, bootstrapService{broker: b, boot: boot})
	healthpb.RegisterHealthServer(services, s.health)
	reflection.Register(services)
	s.reportHealth()
	return s, nil
}

// ServeBoot has Serve answer machines on a listener too. It needs Options.Boot.
func (s *Server) ServeBoot(listener net.Listener) { s.bootListener = listener }

// Serve answers on api, and on probes unless that is nil. When ctx ends, it
// lets the calls under way finish, and returns.
func (s *Server) Serve(ctx context.Context, api, probes net.Listener) error {
	group, ctx := errgroup.WithContext(ctx)
	web := monitor.NewServer(monitor.Handler(s.metrics, func() error {
		if ctx.Err() != nil {
			return errors.New("stopping")
		}
		return s.broker.Ready()
	}))
	memory := s.chain.memory
	strangers := memory.limit(api, "api", memory.api)
	api = apiListener{strangers, memory.callers}
	group.Go(func() error { return ignore(s.grpc.Serve(api), grpc.ErrServerStopped) })
	if probes != nil {
		probes = memory.limit(probes, "metrics", memory.probes)
		group.Go(func() error { return ignore(web.Serve(probes), http.ErrServerClosed) })
	}
	if s.bootListener != nil {
		boot := memory.limit(s.bootListener, "boot", memory.boot)
		group.Go(func() error { return ignore(s.boot.ServeTLS(boot, "", ""), http.ErrServerClosed) })
	}
	if s.webhook != nil {
		webhook := memory.limit(s.webhookListener, "webhook", memory.webhook)
		group.Go(func() error { return ignore(s.webhook.ServeTLS(webhook, "", ""), http.ErrServerClosed) })
	}
	group.Go(func() error {
		retry.Every(ctx, time.Second, func() {
			s.reportHealth()
			strangers.Trim()
		})
		s.stop(ctx)
		return web.Close()
	})
	return group.Wait()
}

// stop reports that the server is unready, waits for load balancers to notice, and lets the calls under way finish.
func (s *Server) stop(ctx context.Context) {
	s.health.Shutdown()
	s.chain.logger.Info("stopping")
	time.Sleep(s.drain)
	s.chain.endStreams()
	defer time.AfterFunc(grace, s.grpc.Stop).Stop()
	s.grpc.GracefulStop()

	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	for _, web := range []*http.Server{s.boot, s.webhook} {
		if web != nil { // A machine or a controller that is cut off tries again.
			_ = web.Shutdown(last)
			_ = web.Close()
		}
	}
}

func (s *Server) reportHealth() {
	status := healthpb.HealthCheckResponse_SERVING
	if s.broker.Ready() != nil {
		status = healthpb.HealthCheckResponse_NOT_SERVING
	}
	services := []string{
		"", // the server as a whole
		pb.CredentialService_ServiceDesc.ServiceName,
		pb.AdminService_ServiceDesc.ServiceName,
		pb.BootstrapService_ServiceDesc.ServiceName,
	}
	for _, service := range services {
		s.health.SetServingStatus(service, status)
	}
}

func ignore(err, expected error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}
