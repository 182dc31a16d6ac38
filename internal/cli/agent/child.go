package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/credbroker/credbroker/internal/agent"
	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/cli/child"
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

// runWithPreset waits a short while for the agent to be ready, and then runs the command with the preset's variables.
func (s *settings) runWithPreset(
	ctx context.Context, a *agent.Agent, url string, cmd *exec.Cmd, signals <-chan os.Signal,
) error {
	ready := false
	select {
	case <-a.Ready():
		ready = true
	case received := <-signals:
		return stoppedEarly(received)
	case <-time.After(s.startTimeout):
		s.Logger.Warn("starting the command with no credential yet; " +
			"unless the broker has answered, it lacks the variables that depend on a Credential")
	}
	// The directory is made only if a file needs it, since /tmp may be read-only.
	dir := filepath.Join(os.TempDir(), "credbroker-agent-"+rand.Text())
	defer os.RemoveAll(dir)
	controller := &protocol.Command{AgentURL: url, AgentReady: ready, Env: cmd.Env, WriteFile: fileWriter(dir, cmd)}
	if err := a.SetUp(ctx, controller); err != nil {
		return err
	}
	if err := setUpProxy(a, controller); err != nil {
		return err
	}
	cmd.Env = controller.Env
	return child.Run(cmd, signals)
}

// fileWriter returns a function that writes a file into dir. Its first call makes dir, for the command's user alone.
func fileWriter(dir string, cmd *exec.Cmd) func(name string, content []byte) (string, error) {
	makeDir := sync.OnceValue(func() error { return errors.Join(os.Mkdir(dir, 0o700), chownToCommand(dir, cmd)) })
	return func(name string, content []byte) (string, error) {
		if err := makeDir(); err != nil {
			return "", err
		}
		path := filepath.Join(dir, name)
		return path, writeShared(path, content)
	}
}

// setUpProxy makes the agent the command's HTTPS proxy, if a Credential needs that.
func setUpProxy(a *agent.Agent, command *protocol.Command) error {
	bundle, err := startProxy(a)
	if err != nil || bundle == nil {
		return err
	}
	file, err := command.WriteFile("ca-bundle.crt", bundle)
	if err != nil {
		return err
	}
	command.Setenv("HTTPS_PROXY", command.AgentURL)
	command.Setenv("https_proxy", command.AgentURL)
	command.Setenv("SSL_CERT_FILE", file)
	for _, name := range []string{"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"} { // These would come before SSL_CERT_FILE.
		if os.Getenv(name) != "" {
			command.Setenv(name, file)
		}
	}
	return nil
}
