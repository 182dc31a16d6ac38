package credctl

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/credbroker/credbroker/internal/cli"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// query gives a command an output flag, and a body that needs the broker.
func (r *remote) query(cmd *cobra.Command, do func(ctx context.Context, c connection, out output, args []string) error) *cobra.Command {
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
			note(cmd, "No Credential lists this caller. 'credctl whoami' shows who that is, and 'credctl status' shows an operator all of them.")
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
the last session.`,
		Example: "  credctl status\n  credctl status -o json",
	}
	return r.query(cmd, func(ctx context.Context, c connection, out output, _ []string) error {
		reply, err := c.Status(ctx, &pb.StatusRequest{})
		for err == nil && reply.GetNextPageToken() != "" {
			var page *pb.StatusResponse
			page, err = c.Status(ctx, &pb.StatusRequest{PageToken: reply.GetNextPageToken()})
			reply.Credentials, reply.NextPageToken = append(reply.Credentials, page.GetCredentials()...), page.GetNextPageToken()
		}
		if err != nil {
			return err
		}
		return out.print(cmd, reply, statusTable(reply))
	})
}

// statusTable has rows of one cell around the columns, so that long text does not widen them.
func statusTable(reply *pb.StatusResponse) table {
	t := table{{"credbroker " + reply.GetVersion() + ", configuration loaded " + when(reply.GetConfigLoadedAt())}}
	for _, problem := range reply.GetConfigErrors() {
		t.row("reload refused: " + problem)
	}
	for _, problem := range reply.GetInvalidResources() {
		t.row("invalid: " + problem)
	}
	if problem := reply.GetStoreError(); problem != "" {
		t.row("database away: " + problem)
	}
	for _, s := range reply.GetSuspensions() {
		t.row("suspended: " + describeSuspension(s))
	}
	t.row("NAME", "TENANT", "SOURCE", "ROOT", "LAST MINT", "MINTED WITH", "STATE")
	var below table
	for _, c := range reply.GetCredentials() {
		state := "ok"
		if problem := cmp.Or(c.GetSourceError(), c.GetLastError()); problem != "" {
			state = "failing"
			below.row("error: " + c.GetName() + ": " + problem)
		}
		if reply.GetStoreError() != "" { // Nothing is minted.
			state = "failing"
		}
		if c.GetSuspended() {
			state = "suspended"
		}
		for _, warning := range c.GetWarnings() {
			below.row("warning: " + c.GetName() + ": " + warning)
		}
		t.row(c.GetName(), c.GetTenant(), c.GetSource(), c.GetRootVersion(), when(c.GetLastMintAt()), c.GetLastMintRootVersion(), state)
	}
	return append(t, below...)
}

func probeCommand(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "probe REF", Short: "Try a mint, and report on it without showing a secret",
		Long:    "Mint a session in your own name, and report how that went. The secret never leaves the broker. It needs the verb read.",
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
		t.field("Expires", when(reply.GetExpiresAt()))
		for _, warning := range reply.GetWarnings() {
			t.field("Warning", warning)
		}
		if err := out.print(cmd, reply, t); err != nil || reply.GetOk() {
			return err
		}
		return cli.Exit{Status: cli.Failed}
	})
}
