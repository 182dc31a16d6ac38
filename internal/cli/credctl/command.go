// Package credctl is the operators' command line.
package credctl

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// Command returns the program.
func Command() *cobra.Command {
	root := &cobra.Command{
		Use:   "credctl",
		Short: "Move a platform to placeholders, manage a credbroker, and see what it allows",
		Long: `Move a platform to placeholders, manage a credbroker, and see what it allows.

A REF is env:NAME, secret:NAMESPACE/NAME, an AWS role's ARN, or a Credential's name.

Exit status: 0 done or allowed, 1 failed, 2 bad usage or invalid input, 3 denied or a secret found.`,
		Example: `  export CREDBROKER_ADDR=broker.example:8443 CREDBROKER_CA_FILE=ca.crt CREDBROKER_TOKEN_FILE=token
  credctl list
  credctl get env:MACHINE_ACME --endpoint https://ec2.eu-central-1.amazonaws.com`,
	}
	r := &remote{config: cli.ClientFlags(root.PersistentFlags())}
	root.PersistentFlags().DurationVar(&r.timeout, "timeout", 30*time.Second, "how long to wait for the broker")
	root.AddCommand(
		getCommand(r), whoamiCommand(r), listCommand(r), statusCommand(r), probeCommand(r), placeholderCommand(r),
		validateCommand(), explainCommand(r), showCommand(r), profilesCommand(),
		leasesCommand(r), revokeCommand(r), suspendCommand(r), resumeCommand(r),
		secretsCommand(), resolveCommand(r), bootstrapCommand(r), scanCommand(), injectCommand(r),
		adoptCommand(r), exposureCommand(),
	)
	return root
}

// A remote holds the settings for connecting to the broker.
type remote struct {
	config  *client.Config
	timeout time.Duration
}

// A connection has the broker's clients: the one for callers and the one for operators.
type connection struct {
	*client.Client
	pb.AdminServiceClient
}

// call connects, runs do, and gives its error an exit status.
func (r *remote) call(cmd *cobra.Command, do func(context.Context, connection) error) error {
	if r.timeout <= 0 {
		return cli.Usagef("--timeout must be more than 0")
	}
	c, err := client.New(*r.config)
	if err != nil {
		return cli.Exit{Status: cli.Invalid, Err: err}
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(cmd.Context(), r.timeout)
	defer cancel()

	err = do(ctx, connection{c, pb.NewAdminServiceClient(c.Conn())})
	failure, ok := errors.AsType[*client.Error](err)
	switch {
	case !ok:
		return err
	case errors.Is(err, client.ErrDenied):
		return cli.Exit{Status: cli.Denied, Err: err}
	case errors.Is(err, client.ErrInvalid), failure.Reason == string(fault.AmbiguousReference):
		return cli.Exit{Status: cli.Invalid, Err: err}
	case failure.Reason == "":
		return fmt.Errorf("%w\nCheck that a broker runs at %s, "+
			"and that --ca-file and --server-name fit its certificate", err, r.config.Addr)
	}
	return err
}

// takeRef makes a command take one reference, and completes it from the broker.
func (r *remote) takeRef(cmd *cobra.Command) {
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) != 1 {
			return errors.New("give one reference: env:NAME, secret:NAMESPACE/NAME, or a Credential's name")
		}
		_, err := ref.Parse(args[0])
		return err
	}
	cmd.ValidArgsFunction = completeRef
}

// completeRef offers the names of the caller's Credentials. If no broker answers, it offers none.
func completeRef(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	var names []string
	fromEnv := &remote{config: new(client.ConfigFromEnv()), timeout: 2 * time.Second}
	_ = fromEnv.call(cmd, func(ctx context.Context, c connection) error {
		infos, err := c.List(ctx)
		for _, info := range infos {
			names = append(names, info.GetName())
		}
		return err
	})
	return names, cobra.ShellCompDirectiveNoFileComp
}

// refOf returns the argument that takeRef has checked.
func refOf(args []string) *pb.Ref {
	r, _ := ref.Parse(args[0])
	return wire.Message(r)
}
