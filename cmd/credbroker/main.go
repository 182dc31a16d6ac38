// Credbroker is the server: it holds the roots, and issues short-lived credentials.
package main

import (
	"os"

	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/cli/credbroker"
)

func main() { os.Exit(cli.Run(credbroker.Command())) }
