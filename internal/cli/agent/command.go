// Package agent is the command line of the sidecar.
package agent

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/agent"
	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/limit/memlimit"
	"github.com/credbroker/credbroker/internal/ref"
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
