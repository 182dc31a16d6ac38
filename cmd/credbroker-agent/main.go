// Credbroker-agent runs beside an unmodified controller, and serves it a broker's credentials.
package main

import (
	"os"

	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/cli/agent"
)

func main() { os.Exit(cli.Run(agent.Command())) }
