package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"google.golang.org/grpc"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/agent"
	"github.com/credbroker/credbroker/internal/agent/relay"
	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/monitor"
	"github.com/credbroker/credbroker/internal/version"
)

// oneReplica has a client choose an address at random, and keep to it. It connects only at its first call.
const oneReplica = `{"loadBalancingConfig": [{"pick_first": {"shuffleAddressList": true}}]}`

func (s *settings) run(ctx context.Context, command []string) error {
	tuneRuntime()
	window := grpc.WithStaticStreamWindowSize(relay.Window)
	broker, err := client.New(*s.broker, window)
	if err != nil {
		return cli.Exit{Status: cli.Invalid, Err: err}
	}
	defer broker.Close()
	s.PinnedBroker, err = client.New(*s.broker, window, grpc.WithDefaultServiceConfig(oneReplica))
	if err != nil {
		return cli.Exit{Status: cli.Invalid, Err: err}
	}
	defer s.PinnedBroker.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go s.memory.Enforce(ctx)
	s.MemoryLimit, _ = s.memory.Bytes()
	if err := s.prepareInterception(ctx, len(command) > 0); err != nil {
		return err
	}
	a := agent.Start(ctx, broker, s.Options)
	defer a.Wait()
	defer stop()

	listener, err := s.openListener(ctx)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	defer listener.Close()
	if len(command) == 0 {
		cli.RelaxTimers()
		return s.runSidecar(ctx, a, listener)
	}
	fields, stopServing, err := s.startServing(ctx, a, listener)
	if err != nil {
		return err
	}
	defer stopServing()
	s.Logger.Info("serving", fields...)
	return s.runCommand(ctx, a, "http://"+listener.Addr().String(), command)
}

// openListener lets several agents share a host if they only intercept, since a controller seldom
// needs this address then.
func (s *settings) openListener(ctx context.Context) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", s.listen)
	if errors.Is(err, syscall.EADDRINUSE) && s.onlyIntercepts() && !s.listenGiven {
		s.Logger.Warn(sidecarAddr + " is taken, so the agent answers its probes on a free port; --listen chooses one")
		return new(net.ListenConfig).Listen(ctx, "tcp", anyFreePort)
	}
	return listener, err
}

// runSidecar writes the controller's files, and serves until it is told to stop.
func (s *settings) runSidecar(ctx context.Context, a *agent.Agent, listener net.Listener) error {
	signalled, release := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer release()
	signal.Ignore(syscall.SIGHUP) // There is nothing to reload.

	s.removeReadyFile()
	a.SetFilesPending(true)
	var failure error
	written := make(chan struct{})
	go func() {
		defer close(written)
		failure = s.writeSidecarFiles(signalled, a, "http://"+listener.Addr().String())
		a.SetFilesPending(failure != nil || signalled.Err() != nil)
	}()
	// A pod may hold its controller back until /healthz answers, so the files get a head start.
	late := false
	select {
	case <-written:
		if failure != nil || signalled.Err() != nil {
			return failure
		}
	case <-time.After(s.startTimeout):
		late = s.wantsSidecarFiles()
	}
	fields, stopServing, err := s.startServing(ctx, a, listener)
	if err != nil {
		return err
	}
	defer stopServing()
	if late {
		s.Logger.Warn("the controller's files need the broker; until they are written, /readyz fails", fields...)
	}
	<-written
	if failure != nil || signalled.Err() != nil {
		return failure
	}
	if s.Interception != nil { // With a broker, the next line says that the hosts file is right.
		select {
		case <-s.Interception.Settled():
		case <-signalled.Done():
		}
	}
	s.Logger.Info("serving", fields...)
	if err := s.writeReadyFile(signalled, a); err != nil {
		return err
	}
	<-signalled.Done()
	return nil
}

// startServing answers on the listener and on --metrics-listen. It returns what to log about that.
func (s *settings) startServing(
	ctx context.Context, a *agent.Agent, listener net.Listener,
) (fields []any, stop func(), err error) {
	preset := s.Preset.Name
	if s.onlyIntercepts() {
		preset = "none"
	}
	fields = []any{"version", version.String(), "preset", preset, "addr", listener.Addr().String()}
	stopProbes := func() {}
	if s.metricsListen != "" {
		probes, err := new(net.ListenConfig).Listen(ctx, "tcp", s.metricsListen)
		if err != nil {
			return nil, nil, fmt.Errorf("--metrics-listen: %w", err)
		}
		stopProbes = serve(ctx, a.LimitProbes(probes), a.Probes())
		fields = append(fields, "metrics", probes.Addr().String())
	}
	stopAgent := serve(ctx, a.Limit(listener), a)
	return fields, func() {
		stopProbes()
		stopAgent()
	}, nil
}

// serve starts a server, and returns a function that stops it gracefully.
func serve(ctx context.Context, listener net.Listener, handler http.Handler) (stop func()) {
	web := monitor.NewServer(handler)
	go func() { _ = web.Serve(listener) }() // It rides out failures to accept, and returns only when stopped.
	return func() {
		ctx, cancel := context.WithTimeout(ctx, 4*time.Second)
		defer cancel()
		_ = web.Shutdown(ctx) // The process ends next.
	}
}
