package credctl

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/credbroker/credbroker/internal/cli"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// A queryFunc is the body of a command that calls the broker and prints the reply.
type queryFunc func(ctx context.Context, c connection, out output, args []string) error

// query gives a command the --output flag, and makes it run do with a connection to the broker.
func (r *remote) query(cmd *cobra.Command, do queryFunc) *cobra.Command {
	out := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return r.call(cmd, func(ctx context.Context, c connection) error { return do(ctx, c, out, args) })
	}
	return cmd
}

func whoamiCommand(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "whoami", Short: "Show who the broker takes you to be", Args: cobra.NoArgs,
		Example: "  credctl whoami --token-file /var/run/secrets/credbroker/token",
	}
	return r.query(cmd, func(ctx context.Context, c connection, out output, _ []string) error {
		reply, err := c.WhoAmI(ctx, &pb.WhoAmIRequest{})
		if err != nil {
			return err
		}
		return out.print(cmd, reply, table{
			{"Issuer", reply.GetIssuer()},
			{"Subject", reply.GetSubject()},
			{"Expires", when(reply.GetExpiresAt())},
			{"Operator verbs", strings.Join(reply.GetVerbs(), ", ")},
		})
	})
}

func listCommand(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "List the Credentials that you may use", Args: cobra.NoArgs,
		Example: "  credctl list\n  credctl list -o json",
	}
	return r.query(cmd, func(ctx context.Context, c connection, out output, _ []string) error {
		infos, err := c.List(ctx)
		if err != nil {
			return err
		}
		if len(infos) == 0 {
			note(cmd, "No Credential lists this caller. 'credctl whoami' shows who that is, "+
				"and 'credctl status' shows an operator all of them.")
		}
		t := table{{"NAME", "TENANT", "PROVIDER", "SOURCE", "ENDPOINTS"}}
		for _, info := range infos {
			t.row(info.GetName(), info.GetTenant(), info.GetProvider(), info.GetSource(), strings.Join(info.GetEndpoints(), " "))
		}
		return out.print(cmd, &pb.ListCredentialsResponse{Credentials: infos}, t)
	})
}

func statusCommand(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "status", Short: "Show one replica's configuration, sources and last mints", Args: cobra.NoArgs,
		Long: `Show one replica's configuration, sources and last mints. It needs the verb read.

ROOT identifies the key that a source holds now, and MINTED WITH the key that made
the last session. ROOT AGE is the time since the source was last written; a variable
does not tell that.`,
		Example: "  credctl status\n  credctl status --failing\n  credctl status -o json",
	}
	failing := cmd.Flags().Bool("failing", false,
		"show only errors, and the Credentials whose source or latest mint has failed")
	return r.query(cmd, func(ctx context.Context, c connection, out output, _ []string) error {
		reply, err := c.Status(ctx, &pb.StatusRequest{FailingOnly: *failing})
		if err != nil {
			return err
		}
		for reply.GetNextPageToken() != "" {
			page, err := c.Status(ctx, &pb.StatusRequest{FailingOnly: *failing, PageToken: reply.GetNextPageToken()})
			if err != nil {
				return err
			}
			reply.Credentials = append(reply.Credentials, page.GetCredentials()...)
			reply.NextPageToken = page.GetNextPageToken()
		}
		if *failing && len(reply.GetCredentials()) == 0 {
			defer note(cmd, "No Credential's source or latest mint has failed.")
		}
		return out.print(cmd, reply, statusTable(reply))
	})
}

// statusTable puts messages in rows of their own, above and below the columns, so that they widen no column.
func statusTable(reply *pb.StatusResponse) table {
	t := table{{"credbroker " + reply.GetVersion() + ", configuration loaded " + when(reply.GetConfigLoadedAt())}}
	for _, problem := range reply.GetConfigErrors() {
		t.row("reload refused: " + problem)
	}
	for _, problem := range reply.GetInvalidResources() {
		t.row("invalid: " + problem)
	}
	for _, warning := range reply.GetWarnings() {
		t.row("warning: " + warning)
	}
	if problem := reply.GetStoreError(); problem != "" {
		t.row("database away: " + problem)
	}
	for _, s := range reply.GetSuspensions() {
		t.row("suspended: " + describeSuspension(s))
	}
	t.row("NAME", "TENANT", "SOURCE", "ROOT", "ROOT AGE", "LAST MINT", "MINTED WITH", "STATE")
	var below table
	for _, c := range reply.GetCredentials() {
		state := "ok"
		if problem := cmp.Or(c.GetSourceError(), c.GetLastError()); problem != "" {
			state = "failing"
			below.row("error: " + c.GetName() + ": " + problem)
		}
		if reply.GetStoreError() != "" { // Nothing is minted while the database is unavailable.
			state = "failing"
		}
		if c.GetSuspended() {
			state = "suspended"
		}
		for _, warning := range c.GetWarnings() {
			below.row("warning: " + c.GetName() + ": " + warning)
		}
		t.row(c.GetName(), c.GetTenant(), c.GetSource(), c.GetRootVersion(), age(c.GetRootChangedAt()),
			when(c.GetLastMintAt()), c.GetLastMintRootVersion(), state)
	}
	return append(t, below...)
}

func probeCommand(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "probe REF", Short: "Try a mint, and report on it without showing a secret",
		Long: "Mint a session in your own name, and report how that went. The secret never leaves the broker. " +
			"It needs the verb read.",
		Example: "  credctl probe acme-aws",
	}
	r.takeRef(cmd)
	return r.query(cmd, func(ctx context.Context, c connection, out output, args []string) error {
		reply, err := c.Probe(ctx, &pb.ProbeRequest{Ref: refOf(args)})
		if err != nil {
			return err
		}
		var t table
		t.field("Credential", reply.GetCredential())
		t.field("Result", cmp.Or(reply.GetReason(), "ok"))
		t.field("Cause", reply.GetDetail())
		t.field("Root", reply.GetRootVersion())
		t.field("Access key id", reply.GetAccessKeyId())
		t.field("Session name", reply.GetSessionName())
		if percent := reply.GetTokenPercent(); percent > 0 {
			t.field("Session token", fmt.Sprintf("%d%% full", percent))
		}
		t.field("Expires", when(reply.GetExpiresAt()))
		for _, warning := range reply.GetWarnings() {
			t.field("Warning", warning)
		}
		if err := out.print(cmd, reply, t); err != nil {
			return err
		}
		if !reply.GetOk() {
			return cli.Exit{Status: cli.Failed}
		}
		return nil
	})
}
