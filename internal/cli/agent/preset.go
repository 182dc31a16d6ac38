package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/credbroker/credbroker/internal/agent"
	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/cli/child"
	"github.com/credbroker/credbroker/internal/retry"
)

// restartGrace is how long a command has to end before it is killed, and started again.
const restartGrace = 10 * time.Second

// A setUpFunc returns a command's variables, as far as the agent knows them at present.
type setUpFunc func(ctx context.Context, agentReady bool) ([]string, error)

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
	inherited, writeFile := cmd.Env, fileWriter(dir, cmd)
	setUp := func(ctx context.Context, agentReady bool) ([]string, error) {
		controller := &protocol.Command{
			AgentURL: url, AgentReady: agentReady, Env: slices.Clone(inherited), WriteFile: writeFile,
		}
		if err := a.SetUp(ctx, controller); err != nil {
			return nil, err
		}
		err := setUpProxy(a, controller)
		return withLoopbackUnproxied(controller.Env, url), err
	}

	listed := isClosed(a.Listed())
	var err error
	cmd.Env, err = setUp(ctx, ready)
	if err != nil {
		return err
	}
	if listed {
		return child.Run(cmd, signals)
	}
	return s.runEarly(ctx, a, cmd, setUp, signals)
}

// runEarly runs a command before the broker has answered. If the answer calls for more variables,
// it starts the command again with them, since a running process cannot be given any.
func (s *settings) runEarly(
	ctx context.Context, a *agent.Agent, cmd *exec.Cmd, setUp setUpFunc, signals <-chan os.Signal,
) error {
	stops := make(chan os.Signal, 1)
	signal.Notify(stops, os.Interrupt, syscall.SIGTERM, syscall.SIGQUIT)
	defer signal.Stop(stops)

	running, end := context.WithCancel(ctx)
	early := exec.CommandContext(running, cmd.Args[0], cmd.Args[1:]...) //nolint:gosec // The user's own command.
	early.Env, early.SysProcAttr, early.WaitDelay = cmd.Env, cmd.SysProcAttr, restartGrace
	interrupted := false
	early.Cancel = func() error {
		interrupted = true
		return early.Process.Signal(syscall.SIGTERM)
	}
	var watching sync.WaitGroup
	watching.Go(func() {
		complete, lacking := s.awaitVariables(running, a, early.Env, setUp)
		switch {
		case len(lacking) == 0:
		case s.Preset == protocol.SDK && (!isService() || a.ServesEarlyCommands()):
			// It may be a job that is doing its work, and that must not do it twice.
			s.Logger.Warn("the command started before the broker, and lacks variables; run it again", "names", lacking)
		default:
			s.Logger.Warn("the command started before the broker, and lacks variables; restarting it", "names", lacking)
			cmd.Env = complete
			end()
		}
	})
	err := child.Run(early, signals)
	outdated := running.Err() != nil && (interrupted || early.Process == nil)
	end()
	watching.Wait()
	if !outdated || len(stops) > 0 {
		return err
	}
	return child.Run(cmd, signals)
}

// awaitVariables waits for the broker's first answer. It returns all variables that the command would get then,
// and the names of those that it did not get.
func (s *settings) awaitVariables(
	ctx context.Context, a *agent.Agent, given []string, setUp setUpFunc,
) (complete, lacking []string) {
	select {
	case <-a.Listed():
	case <-ctx.Done():
		return nil, nil
	}
	pauses := retry.NewBackoff(time.Second, time.Minute)
	complete, err := setUp(ctx, false)
	for err != nil {
		if !pauses.Wait(ctx) {
			return nil, nil
		}
		s.Logger.Warn("the command's variables are not known yet", "error", err)
		complete, err = setUp(ctx, false)
	}
	for _, variable := range complete {
		if !slices.Contains(given, variable) && !isInherited(variable) {
			name, _, _ := strings.Cut(variable, "=")
			lacking = append(lacking, name)
		}
	}
	return complete, lacking
}

// isInherited reports whether a NAME=value is the agent's own, and so comes from no Credential.
func isInherited(variable string) bool { return slices.Contains(os.Environ(), variable) }

// isService reports whether the command has no input, as under systemd or in a container.
// One that reads a terminal or a pipe could not begin again.
func isService() bool {
	input, inputErr := os.Stdin.Stat()
	null, nullErr := os.Stat(os.DevNull)
	return inputErr == nil && nullErr == nil && os.SameFile(input, null)
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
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
