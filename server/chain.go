package server

import (
	"context"
	"fmt"
	"log/slog"
	"path"
	"runtime/debug"
	"strings"
	"time"

	grpcprom "github.com/grpc-ecosystem/go-grpc-middleware/providers/prometheus"
	middleware "github.com/grpc-ecosystem/go-grpc-middleware/v2"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	oldreflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1alpha"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/limit"
	"github.com/credbroker/credbroker/internal/secret"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// callerBurst is how many seconds' worth of requests a caller may make at once.
const callerBurst = 2 * time.Second

type access int

const (
	nobody access = iota
	anyone        // The method says nothing of documents or credentials.
	loggedIn
)

// methods says who may reach a handler. What they get there, the broker decides.
var methods = map[string]access{
	pb.CredentialService_Issue_FullMethodName:               loggedIn,
	pb.CredentialService_Watch_FullMethodName:               loggedIn,
	pb.CredentialService_ListCredentials_FullMethodName:     loggedIn,
	pb.CredentialService_Relay_FullMethodName:               loggedIn,
	pb.CredentialService_DescribeSession_FullMethodName:     loggedIn,
	pb.CredentialService_ResolveProviderSpec_FullMethodName: loggedIn,
	pb.AdminService_ExplainProviderSpec_FullMethodName:      loggedIn,
	pb.BootstrapService_Stage_FullMethodName:                loggedIn,
	pb.BootstrapService_Release_FullMethodName:              loggedIn,
	pb.AdminService_WhoAmI_FullMethodName:                   loggedIn,
	pb.AdminService_Explain_FullMethodName:                  loggedIn,
	pb.AdminService_Probe_FullMethodName:                    loggedIn,
	pb.AdminService_Status_FullMethodName:                   loggedIn,
	pb.AdminService_ListLeases_FullMethodName:               loggedIn,
	pb.AdminService_Revoke_FullMethodName:                   loggedIn,
	pb.AdminService_Suspend_FullMethodName:                  loggedIn,
	pb.AdminService_Resume_FullMethodName:                   loggedIn,

	healthpb.Health_Check_FullMethodName:                                 anyone,
	healthpb.Health_List_FullMethodName:                                  anyone,
	healthpb.Health_Watch_FullMethodName:                                 anyone,
	reflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName:    anyone,
	oldreflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName: anyone,
}

// A chain is the interceptors that every call passes, unary or streaming.
type chain struct {
	broker  *broker.Broker
	logger  *slog.Logger
	metrics *grpcprom.ServerMetrics
	callers *limit.Table[identity]

	stopping   context.Context //nolint:containedctx // It stands for the server's life.
	endStreams context.CancelFunc
}

func newChain(b *broker.Broker, opts Options) *chain {
	c := &chain{
		broker: b, logger: opts.Logger, callers: limit.NewTable[identity](opts.CallerRate, callerBurst),
		metrics: grpcprom.NewServerMetrics(grpcprom.WithServerHandlingTimeHistogram(
			grpcprom.WithHistogramBuckets([]float64{.0005, .002, .01, .05, .25, 1, 5, 20}))),
	}
	c.stopping, c.endStreams = context.WithCancel(context.Background())
	opts.Metrics.MustRegister(c.metrics)
	return c
}

// options lists the interceptors, outermost first.
func (c *chain) options() []grpc.ServerOption {
	var unary []grpc.UnaryServerInterceptor
	var stream []grpc.StreamServerInterceptor
	add := func(u grpc.UnaryServerInterceptor, s grpc.StreamServerInterceptor) {
		unary, stream = append(unary, u), append(stream, s)
	}
	add(c.metrics.UnaryServerInterceptor(), c.metrics.StreamServerInterceptor())
	if c.logger.Enabled(context.Background(), slog.LevelDebug) { // The audit log has every call already.
		log, events := logging.LoggerFunc(c.log), logging.WithLogOnEvents(logging.FinishCall)
		add(logging.UnaryServerInterceptor(log, events), logging.StreamServerInterceptor(log, events))
	}
	add(beginUnary, c.beginStream)
	onPanic := recovery.WithRecoveryHandlerContext(c.recovered)
	add(recovery.UnaryServerInterceptor(onPanic), recovery.StreamServerInterceptor(onPanic))
	add(auth.UnaryServerInterceptor(c.authenticate), auth.StreamServerInterceptor(c.authenticate))
	// The middleware's own limiter would drop the error's reason and retry delay.
	add(auth.UnaryServerInterceptor(c.limit), auth.StreamServerInterceptor(c.limit))
	add(c.wellFormedUnary, c.wellFormedStream)
	return []grpc.ServerOption{grpc.ChainUnaryInterceptor(unary...), grpc.ChainStreamInterceptor(stream...)}
}

func (c *chain) log(ctx context.Context, _ logging.Level, message string, fields ...any) {
	c.logger.DebugContext(ctx, message, fields...)
}

type callKey struct{}

// callOf returns the call that begin has put in a handler's context.
func callOf(ctx context.Context) *broker.Call {
	call, _ := ctx.Value(callKey{}).(*broker.Call)
	return call
}

func begin(ctx context.Context, method string) (context.Context, *broker.Call) {
	address := ""
	if p, ok := peer.FromContext(ctx); ok {
		address = p.Addr.String()
	}
	call := broker.NewCall(path.Base(method), address)
	return context.WithValue(ctx, callKey{}, call), call
}

func beginUnary(ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	ctx, call := begin(ctx, info.FullMethod)
	reply, err := next(ctx, request)
	return reply, toStatus(err, call.ID())
}

var shuttingDown = fault.New(fault.ShuttingDown, "this replica is stopping; call again to reach another").Retry(50 * time.Millisecond)

// beginStream also ends the stream when the server stops, which it would otherwise
// hold up. A relayed request may be having its effect, so it gets the grace of a unary call.
func (c *chain) beginStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	if info.FullMethod != pb.CredentialService_Relay_FullMethodName {
		defer context.AfterFunc(c.stopping, func() { cancel(shuttingDown) })()
	}
	ctx, call := begin(ctx, info.FullMethod)
	return toStatus(next(service, &middleware.WrappedServerStream{ServerStream: stream, WrappedContext: ctx}), call.ID())
}

// recovered leaves out the panic's value, which may hold a secret.
func (c *chain) recovered(ctx context.Context, value any) error {
	return c.broker.Refuse(callOf(ctx), fmt.Errorf("panic of type %T: %s", value, debug.Stack()))
}

func (c *chain) authenticate(ctx context.Context) (context.Context, error) {
	switch method, _ := grpc.Method(ctx); methods[method] {
	case anyone:
		return ctx, nil
	case loggedIn:
		proof, err := proofOf(ctx)
		if err != nil {
			return ctx, c.broker.Refuse(callOf(ctx), err)
		}
		return ctx, c.broker.Login(ctx, callOf(ctx), proof)
	default:
		return ctx, c.broker.Refuse(callOf(ctx), fault.New(fault.NotAllowed, "nobody may call this method"))
	}
}

func proofOf(ctx context.Context) (proof authz.Proof, err error) {
	if values := metadata.ValueFromIncomingContext(ctx, "authorization"); len(values) > 0 {
		scheme, token, _ := strings.Cut(strings.TrimSpace(values[0]), " ")
		if len(values) > 1 || !strings.EqualFold(scheme, "bearer") || token == "" {
			return proof, fault.New(fault.Unauthenticated, `send one authorization header, as "Bearer TOKEN"`)
		}
		proof.Token = secret.New(strings.TrimSpace(token))
	} else if p, ok := peer.FromContext(ctx); ok {
		info, _ := p.AuthInfo.(credentials.TLSInfo)
		proof.Certificates = info.State.PeerCertificates
	}
	return proof, nil
}

// An identity is a caller, whichever of its tokens it uses.
type identity struct{ issuer, subject string }

func identityOf(call *broker.Call) identity {
	return identity{call.Caller().Issuer(), call.Caller().Subject()}
}

func (c *chain) limit(ctx context.Context) (context.Context, error) {
	call := callOf(ctx)
	if call.Caller().Subject() == "" {
		return ctx, nil
	}
	if wait, ok := c.callers.Take(identityOf(call), 0); !ok {
		return ctx, c.broker.Refuse(call, fault.New(fault.RateLimited,
			"the caller is over its limit of requests a second (--caller-rate); reuse a credential until its renew_at").Retry(wait))
	}
	return ctx, nil
}

func (c *chain) wellFormed(ctx context.Context, request any) error {
	if isMalformed(request) {
		return c.broker.Refuse(callOf(ctx), fault.New(fault.InvalidRequest, "the request is not valid protobuf, or has text that is not UTF-8"))
	}
	return nil
}

func (c *chain) wellFormedUnary(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	if err := c.wellFormed(ctx, request); err != nil {
		return nil, err
	}
	return next(ctx, request)
}

func (c *chain) wellFormedStream(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	return next(service, checkedStream{stream, c})
}

type checkedStream struct {
	grpc.ServerStream
	chain *chain
}

func (s checkedStream) RecvMsg(request any) error {
	if err := s.ServerStream.RecvMsg(request); err != nil {
		return err
	}
	return s.chain.wellFormed(s.Context(), request)
}
