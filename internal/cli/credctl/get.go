package credctl

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/credbroker/credbroker/internal/cli"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func getCommand(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get REF --endpoint URL",
		Short: "Get a short-lived credential for an endpoint",
		Long:  "Get a short-lived credential for an endpoint. The table shows no secret; the other formats do.",
		Example: `  credctl get env:MACHINE_ACME --endpoint https://ec2.eu-central-1.amazonaws.com
  eval "$(credctl get acme-aws --endpoint ec2.eu-central-1.amazonaws.com -o env)"

  # In ~/.aws/config:
  credential_process = credctl get acme-aws --endpoint ec2.eu-central-1.amazonaws.com -o credential-process`,
	}
	r.takeRef(cmd)
	endpoint := endpointFlag(cmd)
	out := outputFlag(cmd, "env", "credential-process")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return r.call(cmd, func(ctx context.Context, c connection) error {
			reply, err := pb.NewCredentialServiceClient(c.Conn()).Issue(ctx,
				&pb.IssueRequest{Ref: refOf(args), Endpoint: utf8(*endpoint)})
			if err != nil {
				return err
			}
			return printCredential(cmd, out, reply)
		})
	}
	return cmd
}

func printCredential(cmd *cobra.Command, out output, reply *pb.IssueResponse) error {
	if out.is("json") {
		return out.print(cmd, reply, nil)
	}
	credential := reply.GetCredential()
	view, known := viewOf(credential)
	switch {
	case !known:
		return errors.New("this release of credctl cannot show that kind of credential; use -o json, or upgrade")
	case out.is("credential-process") && view.forProcess == nil:
		return cli.Usagef("credential-process is a format of AWS; use -o env or json")
	case out.is("credential-process"):
		return json.NewEncoder(cmd.OutOrStdout()).Encode(view.forProcess)
	case out.is("env"):
		return printVariables(cmd.OutOrStdout(), view.variables)
	}
	return out.print(cmd, reply, credentialTable(reply, view))
}

func endpointFlag(cmd *cobra.Command) *string {
	endpoint := cmd.Flags().String("endpoint", "", "the `URL` that the credential will be sent to (required)")
	_ = cmd.MarkFlagRequired("endpoint")
	return endpoint
}

// utf8 lets a bad argument reach the broker, which says what is wrong with it.
func utf8(s string) string { return strings.ToValidUTF8(s, "\ufffd") }

func credentialTable(reply *pb.IssueResponse, view sessionView) (t table) {
	c := reply.GetCredential()
	t.field("Credential", c.GetName())
	t.field("Tenant", c.GetTenant())
	t.field("Endpoint", c.GetEndpoint())
	for _, row := range view.rows {
		t.field(row.name, row.value)
	}
	if view.forProcess != nil {
		t.field("Secret", "hidden; use -o env, json or credential-process")
	} else {
		t.field("Secret", "hidden; use -o env or json")
	}
	t.field("Expires", when(c.GetExpiresAt()))
	t.field("Lease", c.GetLeaseId())
	t.field("Request id", reply.GetRequestId())
	return t
}

func printVariables(w io.Writer, variables []namedValue) error {
	var text strings.Builder
	for _, v := range variables {
		text.WriteString("export " + v.name + "=" + cli.ShellQuote(v.value) + "\n")
	}
	_, err := io.WriteString(w, text.String())
	return err
}
