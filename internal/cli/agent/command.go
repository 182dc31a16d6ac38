// Package agent is the command line of the sidecar.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/agent"
	"github.com/credbroker/credbroker/internal/agent/relay"
	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/limit/memlimit"
	"github.com/credbroker/credbroker/internal/monitor"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/version"
)

const (
	sidecarAddr = "127.0.0.1:9911"
	anyFreePort = "127.0.0.1:0"
)

type settings struct {
	agent.Options
	broker                *client.Config
	memory                *memlimit.Limit
	listen, metricsListen string
	listenGiven           bool
	placeholderFile, user string
	bundleFile            string
	protocolFiles         []protocolFile
	startTimeout          time.Duration
	interception          interceptSettings
}

// Command returns the program.
func Command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "credbroker-agent [flags] [-- COMMAND...]",
		Short: "Connect an unmodified controller to the broker",
		Long: `Connect an unmodified controller to the broker. The controller holds only a
placeholder, which is worthless at the cloud.

With --intercept, the agent answers at the clouds' real host names, for the
placeholders that 'credctl placeholder' gives. It runs a COMMAND and returns its
status, or runs as a sidecar.

Without --intercept, it serves a --preset on loopback, with a placeholder of its
own. It makes that for a COMMAND, and sets the command's variables. As a sidecar,
it takes it from --placeholder-file or the variable CREDBROKER_PLACEHOLDER.`,
		Example: `  credbroker-agent --intercept /run/credbroker --state-dir /var/lib/credbroker-agent
  credbroker-agent --credential acme-aws -- aws ec2 describe-instances
  credbroker-agent --preset machine-controller --user controller -- machine-controller
  credbroker-agent --placeholder-file /run/credbroker/placeholder --metrics-listen :9912`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
				return errors.New("put -- before the command to run")
			}
			return nil
		},
	}
	f := cmd.Flags()
	s := settings{broker: cli.ClientFlags(f), memory: memlimit.Assume(memlimit.Agent)}
	s.memory.AddFlag(f)
	var names []string
	for _, p := range agent.Presets() {
		names = append(names, p.Name)
	}
	preset := cli.Choice(cmd, "preset", "", "the protocols that the controller speaks", names...)
	f.StringSliceVar(&s.References, "credential", nil,
		"serve only this `REF`; may be repeated, and the first is the default (default: all of this caller's)")
	f.StringVar(&s.listen, "listen", "",
		"the loopback `ADDR` to answer on (default: "+sidecarAddr+", or any free port with a COMMAND)")
	f.StringVar(&s.metricsListen, "metrics-listen", "",
		"another `ADDR` for /metrics, /healthz and /readyz, which need not be loopback")
	f.StringVar(&s.placeholderFile, "placeholder-file", "",
		"the `FILE` that holds the placeholder; the agent makes it if it is missing")
	f.StringVar(&s.user, "user", "",
		"run the COMMAND as this `USER` or UID[:GID], so that it cannot read the agent's token")
	f.StringVar(&s.bundleFile, "ca-bundle-file", "",
		"as a sidecar, be an HTTPS proxy, and write the CAs that the controller must trust to this `FILE`")
	for _, file := range agent.SidecarFiles() {
		s.protocolFiles = append(s.protocolFiles, protocolFile{file.Flag, f.String(file.Flag, "", file.Usage)})
	}
	f.DurationVar(&s.startTimeout, "start-timeout", 3*time.Second,
		"how long a COMMAND is held back for the broker's first answer; with --intercept, the default is no limit")
	s.interception.addFlags(f)
	logger := cli.Logger(cmd)
	cmd.AddCommand(readyCommand())

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s.Preset = agent.Presets()[slices.Index(names, *preset)]
		s.Logger = logger(cmd.ErrOrStderr())
		s.interception.presetGiven, s.interception.timeoutGiven = f.Changed("preset"), f.Changed("start-timeout")
		if err := s.check(len(args) > 0); err != nil {
			return cli.Exit{Status: cli.Invalid, Err: err}
		}
		return s.run(cmd.Context(), args)
	}
	return cmd
}

// check refuses flags that do not go together, and fills in the defaults and the placeholders.
func (s *settings) check(hasCommand bool) (err error) {
	for i, text := range s.References {
		r, err := ref.Parse(text)
		if err != nil {
			return fmt.Errorf("--credential: %w", err)
		}
		s.References[i] = r.String()
	}
	if hasCommand && s.wantsSidecarFiles() {
		flags := []string{"--ca-bundle-file"}
		for _, file := range s.protocolFiles {
			flags = append(flags, "--"+file.flag)
		}
		return fmt.Errorf("%s are for a sidecar; a command gets files of its own", strings.Join(flags, " and "))
	}
	s.listenGiven = s.listen != ""
	if hasCommand {
		s.listen = cmp.Or(s.listen, anyFreePort)
	} else if s.user != "" {
		return errors.New("--user needs a command to run, after --")
	}
	host, port, _ := net.SplitHostPort(cmp.Or(s.listen, sidecarAddr))
	if !endpoint.IsLoopback(host) {
		return fmt.Errorf("--listen must be a loopback address such as %s: the agent's answers are not encrypted",
			sidecarAddr)
	}
	if host == "localhost" { // Whatever the resolver would say.
		host = "127.0.0.1"
	}
	s.listen = net.JoinHostPort(host, port)
	s.PodKey, err = podKey()
	if err != nil {
		return err
	}
	if err := s.checkInterception(hasCommand); err != nil {
		return err
	}
	if s.onlyIntercepts() {
		return nil
	}
	s.Placeholder, err = placeholder(s.placeholderFile, hasCommand)
	return err
}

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
