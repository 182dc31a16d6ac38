package credbroker

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/cli/child"
	"github.com/credbroker/credbroker/internal/endpoint"
)

func devCommand() *cobra.Command {
	s, dir := defaults(), ""
	cmd := &cobra.Command{
		Use:   "dev [-- COMMAND...]",
		Short: "Run a throwaway broker, with no account and no configuration",
		Long: `Run the real server on loopback, with a throwaway CA, issuer and token, and
stand-ins for AWS STS and Hetzner's API. Nothing leaves this machine, and the
credentials work nowhere else. With a COMMAND, run that with the clients' variables
set, and then stop.

DEV_HETZNER_URL is the API that the Hetzner Credentials pair, and DEV_HETZNER_ADDR
is where its stand-in listens. Their callers' tokens are in DIR/callers.`,
		Example: "  credbroker dev\n  credbroker dev -- credctl list",
	}
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().StringVar(&dir, "dir", "",
		"a `DIR` for its files, which each start replaces (default: a temporary one, removed at the end)")
	cmd.Flags().StringVar(&s.listen, "listen", "127.0.0.1:0", "the loopback `ADDR` of the gRPC API")
	cmd.Flags().StringVar(&s.metricsListen, "metrics-listen", "",
		"the `ADDR` of /metrics, /healthz and /readyz (default: off)")
	logger := cli.Logger(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if host, _, _ := net.SplitHostPort(s.listen); !endpoint.IsLoopback(host) {
			return cli.Usagef("--listen must be a loopback address such as 127.0.0.1:8443; " +
				"use 'credbroker serve' for anything else")
		}
		if dir == "" {
			dir, err = os.MkdirTemp("", "credbroker-dev-")
			if err != nil {
				return err
			}
			defer os.RemoveAll(dir)
		}
		dir, err = filepath.Abs(dir)
		if err != nil {
			return err
		}
		return s.dev(cmd.Context(), dir, args, cmd.OutOrStdout(), logger(cmd.ErrOrStderr()))
	}
	return cmd
}

// dev runs the throwaway broker until command ends or, if there is none, until a signal comes.
func (s *settings) dev(ctx context.Context, dir string, command []string, out io.Writer, logger *slog.Logger) error {
	clouds, err := listenForDevClouds(ctx)
	if err != nil {
		return err
	}
	defer clouds.close()
	if err := s.setUpDevDir(dir, clouds); err != nil {
		return err
	}
	bootPort, err := freePort(ctx)
	if err != nil {
		return err
	}
	s.bootListen = net.JoinHostPort("127.0.0.1", bootPort)
	s.server.Boot.URL = "https://" + s.bootListen
	s.broker.Dial = clouds.dial
	stopClouds, err := clouds.serve()
	if err != nil {
		return err
	}
	defer stopClouds()
	logger.Info("a stand-in plays AWS STS; its credentials work nowhere else", "url", clouds.stsURL())
	logger.Info("a stand-in plays Hetzner's API", "url", clouds.hetznerURL())

	variables := func(addr string) [][2]string {
		return [][2]string{
			{"CREDBROKER_ADDR", addr},
			{"CREDBROKER_CA_FILE", filepath.Join(dir, "ca.crt")},
			{"CREDBROKER_TOKEN_FILE", filepath.Join(dir, "token")},
			{"DEV_HETZNER_URL", clouds.hetznerURL()},
			{"DEV_HETZNER_ADDR", clouds.hetznerListener.Addr().String()},
		}
	}
	if len(command) == 0 {
		ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
		defer stop()
		return s.serve(ctx, logger, func(addr string) { s.welcome(out, variables(addr)) })
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(signals)
	ran := make(chan error, 1)
	startCommand := func(addr string) {
		cmd := exec.CommandContext(ctx, command[0], command[1:]...) //nolint:gosec // The user's own command.
		cmd.Env = os.Environ()
		for _, v := range variables(addr) {
			cmd.Env = append(cmd.Env, v[0]+"="+v[1])
		}
		go func() {
			ran <- child.Run(cmd, signals)
			stop()
		}()
	}
	if err := s.serve(ctx, logger, startCommand); err != nil {
		return err
	}
	return <-ran
}

// welcome prints the variables that a client needs, and some commands to try.
func (s *settings) welcome(out io.Writer, variables [][2]string) {
	credctl := "credctl"
	if self, err := os.Executable(); err == nil {
		beside := filepath.Join(filepath.Dir(self), credctl)
		if found, _ := exec.LookPath(credctl); found != beside {
			if _, err := os.Stat(beside); err == nil {
				credctl = cli.ShellQuote(beside)
			}
		}
	}
	text := "# A throwaway broker is running, with stand-ins for AWS STS and Hetzner. Ctrl-C stops it.\n" +
		"# In another terminal:\n\n"
	for _, v := range variables {
		text += fmt.Sprintf("export %s=%s\n", v[0], cli.ShellQuote(v[1]))
	}
	_, _ = fmt.Fprintf(out, `%[1]s
%[2]s placeholder acme-hetzner
%[2]s list
%[2]s get env:MACHINE_ACME --endpoint https://ec2.eu-central-1.amazonaws.com
%[2]s get secret:cluster-acme/cloud --endpoint https://ec2.eu-west-1.amazonaws.com -o env
%[2]s get env:MACHINE_ACME --endpoint https://tenant.example   # refused
%[2]s status
%[2]s leases
%[2]s revoke --tenant acme
cat %[3]s

# The documents are in %[4]q, and reload as you edit them.
`, text, credctl, cli.ShellQuote(s.auditLog), s.broker.Config)
}
