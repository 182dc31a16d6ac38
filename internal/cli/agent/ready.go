package agent

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/credbroker/credbroker/internal/agent"
)

// readyCommand is the probe of a pod on the host's network, where the agent can be sure of no port.
func readyCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "ready FILE",
		Short:   "Succeed if an agent has made its --ready-file",
		Example: "  credbroker-agent ready /state/ready",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if !isFile(args[0]) {
				return errors.New("the agent does not intercept yet; its log says why")
			}
			return nil
		},
	}
}

// removeReadyFile removes the one of an earlier run.
func (s *settings) removeReadyFile() {
	if isFile(s.interception.readyFile) {
		_ = os.Remove(s.interception.readyFile) // The controller's files are still right from that run.
	}
}

// writeReadyFile waits until the agent intercepts, if --ready-file is given.
func (s *settings) writeReadyFile(ctx context.Context, a *agent.Agent) error {
	if s.interception.readyFile == "" {
		return nil
	}
	select {
	case <-ctx.Done():
		return nil
	case <-a.Intercepting():
	}
	if err := os.WriteFile(s.interception.readyFile, nil, 0o600); err != nil {
		return fmt.Errorf("--ready-file: %w", err)
	}
	return nil
}
