// Credctl is the command line of credbroker's operators.
package main

import (
	"os"

	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/cli/credctl"
)

func main() { os.Exit(cli.Run(credctl.Command())) }
