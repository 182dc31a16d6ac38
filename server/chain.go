package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime/debug"
	"slices"
	"time"

	grpcprom "github.com/grpc-ecosystem/go-grpc-middleware/providers/prometheus"
	middleware "github.com/grpc-ecosystem/go-grpc-middleware/v2"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/fault"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// A chain is the steps that every call passes, unary or streaming: it is admitted, it logs
// in, its request is read, it is charged to a share of the budget, and it is served.
type chain struct {
	broker  *broker.Broker
	logger  *slog.Logger
	metrics *grpcprom.ServerMetrics
	memory  memory
	rates   rates

	stopping   context.Context //nolint:containedctx // It stands for the server's life.
	endStreams context.CancelFunc
}

func newChain(b *broker.Broker, opts Options) *chain {
	c := &chain{
		broker: b, logger: opts.Logger, memory: newMemory(opts), rates: newRates(opts.CallerRate),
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
	add(replyUnary, c.transferStream)
	add(c.metrics.UnaryServerInterceptor(), c.metrics.StreamServerInterceptor())
	if c.logger.Enabled(context.Background(), slog.LevelDebug) { // The audit log has every call already.
		log, events := logging.LoggerFunc(c.log), logging.WithLogOnEvents(logging.FinishCall)
		add(logging.UnaryServerInterceptor(log, events), logging.StreamServerInterceptor(log, events))
	}
	add(statusUnary, c.statusStream)
	onPanic := recovery.WithRecoveryHandlerContext(c.recovered)
	add(recovery.UnaryServerInterceptor(onPanic), recovery.StreamServerInterceptor(onPanic))
	add(auth.UnaryServerInterceptor(c.authenticate), auth.StreamServerInterceptor(c.authenticate))
	unary = append(unary, c.receiveUnary)
	return []grpc.ServerOption{
		grpc.InTapHandle(c.admit),
		grpc.ChainUnaryInterceptor(unary...),
		grpc.ChainStreamInterceptor(stream...),
	}
}

// A registrar keeps gRPC from reading a unary request ahead of the interceptors. They get an
// empty message, which receiveUnary fills once the caller has logged in.
type registrar struct{ *grpc.Server }

func (r registrar) RegisterService(desc *grpc.ServiceDesc, service any) {
	own := *desc
	own.Methods = slices.Clone(desc.Methods)
	for i, method := range desc.Methods {
		own.Methods[i].Handler = func(
			service any, ctx context.Context, _ func(any) error, chain grpc.UnaryServerInterceptor,
		) (any, error) {
			return method.Handler(service, ctx, func(any) error { return nil }, chain)
		}
	}
	r.Server.RegisterService(&own, service)
}

func (c *chain) log(ctx context.Context, _ logging.Level, message string, fields ...any) {
	c.logger.DebugContext(ctx, message, fields...)
}

func replyUnary(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	r := rpcOf(ctx)
	if !r.keep() {
		return nil, ctx.Err()
	}
	defer r.end()
	reply, err := next(ctx, request)
	if err != nil {
		return nil, err
	}
	return r.encode(ctx, reply.(proto.Message), r.headers)
}

func (c *chain) transferStream(
	service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler,
) error {
	r := rpcOf(stream.Context())
	if !r.keep() {
		return stream.Context().Err()
	}
	defer r.end()
	return next(service, newStream(c, stream, info))
}

func statusUnary(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	reply, err := next(ctx, request)
	return reply, toStatus(err, callOf(ctx).ID())
}

var shuttingDown = fault.New(fault.ShuttingDown, "this replica is stopping; call again to reach another").
	Retry(50 * time.Millisecond)

// statusStream also ends the stream when the server stops, which it would otherwise
// hold up. A relayed request may be having its effect, so it gets the grace of a unary call.
func (c *chain) statusStream(
	service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler,
) error {
	ctx := stream.Context()
	if info.FullMethod != pb.CredentialService_Relay_FullMethodName {
		var cancel context.CancelCauseFunc
		ctx, cancel = context.WithCancelCause(ctx)
		defer cancel(nil)
		defer context.AfterFunc(c.stopping, func() { cancel(shuttingDown) })()
	}
	err := next(service, &middleware.WrappedServerStream{ServerStream: stream, WrappedContext: ctx})
	return toStatus(err, callOf(ctx).ID())
}

func (c *chain) recovered(ctx context.Context, value any) error {
	return c.broker.Refuse(callOf(ctx), panicked(value))
}

// panicked leaves out the panic's value, which may hold a secret.
func panicked(value any) error { return fmt.Errorf("panic of type %T: %s", value, debug.Stack()) }

func (c *chain) receiveUnary(
	ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler,
) (any, error) {
	if err := c.receiveFirst(ctx, request.(proto.Message), true); err != nil {
		return nil, err
	}
	return next(ctx, request)
}

// receiveFirst reads the message that says what a call is for, and charges the call to that.
func (c *chain) receiveFirst(ctx context.Context, request proto.Message, only bool) error {
	r := rpcOf(ctx)
	err := r.receive(ctx, request, only)
	if err == nil && r.loggedIn {
		err = c.assign(ctx, r, request)
	}
	if errors.Is(err, io.EOF) && r.loggedIn {
		err = fault.New(fault.InvalidRequest, "the caller has sent no message")
	}
	if refusal, ok := errors.AsType[*fault.Error](err); ok { // Any other error says that the caller has gone.
		return c.broker.Refuse(r.call, refusal)
	}
	return err
}
