package credbroker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/limit/memlimit"
	"github.com/credbroker/credbroker/internal/monitor"
	"github.com/credbroker/credbroker/internal/version"
	"github.com/credbroker/credbroker/server"
)

type settings struct {
	broker broker.Options
	server server.Options
	memory *memlimit.Limit

	webhook webhookSettings

	listen, metricsListen  string
	auditLog, otlpEndpoint string
	dataDir, databaseURL   string
	kubeconfig, bootListen string
}

// serve runs the broker until ctx ends. It calls listening once clients can connect.
func (s *settings) serve(ctx context.Context, logger *slog.Logger, listening func(addr string)) error {
	go paceCollector(ctx)
	go s.memory.Enforce(ctx)
	s.server.MemoryLimit, _ = s.memory.Bytes()
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	// A closed stdout must fail the audit log, not end the process.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	var out io.Writer = os.Stdout
	reopen := func() error { return nil }
	if s.auditLog != "-" {
		file, err := audit.OpenFile(s.auditLog)
		if err != nil {
			return err
		}
		defer file.Close()
		out, reopen = file, file.Reopen
	}
	log := audit.New(out, logger)
	defer log.Close()

	registry := monitor.NewRegistry()
	s.broker.Audit, s.broker.Logger, s.broker.Metrics = log, logger, registry
	db, err := s.openStore(ctx, logger)
	if err != nil {
		return err
	}
	defer db.Close()
	s.broker.Store = db
	if s.broker.PlaceholderKeyFile == "" && s.databaseURL == "" {
		s.broker.PlaceholderKeyFile, err = keyBesideDatabase(s.dataDir, logger)
		if err != nil {
			return err
		}
	}
	b, err := broker.New(ctx, s.broker)
	if _, invalid := errors.AsType[config.Invalid](err); invalid {
		return cli.Exit{Status: cli.Invalid, Err: err}
	} else if err != nil {
		return err
	}
	defer b.Close()

	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	background.Go(func() { b.Follow(ctx) })
	background.Go(func() {
		onEach(ctx, hangups, func() {
			logger.Info("SIGHUP: reopening the audit log, and reading the documents again")
			if err := reopen(); err != nil {
				logger.Error("the audit log goes on in its old file", "error", err)
			}
			b.Reload()
		})
	})

	s.server.Logger, s.server.Metrics = logger, registry
	return s.listenAndServe(ctx, b, listening)
}

// onEach calls do for each signal, until ctx ends.
func onEach(ctx context.Context, signals <-chan os.Signal, do func()) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-signals:
			do()
		}
	}
}

func (s *settings) listenAndServe(ctx context.Context, b *broker.Broker, listening func(addr string)) error {
	if s.otlpEndpoint != "" {
		traces, stop, err := startTracing(ctx, s.otlpEndpoint, s.server.Logger)
		if err != nil {
			return err
		}
		defer stop()
		s.server.Traces = traces
	}
	srv, err := server.New(b, s.server)
	if err != nil {
		return cli.Exit{Status: cli.Invalid, Err: err}
	}

	var network net.ListenConfig
	api, err := network.Listen(ctx, "tcp", s.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	defer api.Close()
	fields := []any{"version", version.String(), "addr", api.Addr().String()}
	fields = append(fields, "memory_limit_mib", s.server.MemoryLimit>>20)
	var probes net.Listener
	if s.metricsListen != "" {
		probes, err = network.Listen(ctx, "tcp", s.metricsListen)
		if err != nil {
			return fmt.Errorf("--metrics-listen: %w", err)
		}
		fields = append(fields, "metrics", probes.Addr().String())
	}
	if s.bootListen != "" {
		boot, err := network.Listen(ctx, "tcp", s.bootListen)
		if err != nil {
			return fmt.Errorf("--bootstrap-listen: %w", err)
		}
		srv.ServeBoot(boot)
		fields = append(fields, "boot", boot.Addr().String())
	}
	if s.webhook.listen != "" {
		addr, err := s.serveWebhook(ctx, srv, api.Addr())
		if err != nil {
			return err
		}
		fields = append(fields, "webhook", addr.String())
	}
	s.server.Logger.Info("serving", fields...)
	listening(api.Addr().String())
	return srv.Serve(ctx, api, probes)
}
