package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/credbroker/credbroker/internal/agent"
	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/providers"
)

// ownVariable matches the names of the agent's own settings.
var ownVariable = regexp.MustCompile(`^CREDBROKER_\w+$`)

// isWithheld reports whether the command must not inherit a NAME=value.
func isWithheld(variable string) bool {
	name, _, _ := strings.Cut(variable, "=")
	return ownVariable.MatchString(name) || providers.IsSecretVariable(name) || agent.Withholds(name)
}

// runCommand runs the command to its end.
func (s *settings) runCommand(ctx context.Context, a *agent.Agent, url string, command []string) error {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals,
		os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
	defer signal.Stop(signals)
	withheld := isWithheld
	if s.Interception != nil {
		withheld = isWithheldWhenIntercepting
	}
	cmd := exec.CommandContext(ctx, command[0], command[1:]...) //nolint:gosec // The user's own command.
	cmd.Env = slices.DeleteFunc(os.Environ(), withheld)
	err := s.dropPrivileges(cmd)
	if err != nil {
		return cli.Usagef("--user: %w", err)
	}
	if s.Interception != nil {
		return s.runIntercepted(a, url, cmd, signals)
	}
	err = s.runWithPreset(ctx, a, url, cmd, signals)
	if s.user != "" && errors.Is(err, syscall.EPERM) {
		return fmt.Errorf("%w; --user needs an agent that runs as root", err)
	}
	return err
}

func stoppedEarly(received os.Signal) error {
	return fmt.Errorf("stopped before the command was started: %v", received)
}
