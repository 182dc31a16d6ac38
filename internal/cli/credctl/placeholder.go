package credctl

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func placeholderCommand(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "placeholder REF", Short: "Show the values to give a platform in place of a root",
		Long: `Show the values to give a platform in place of a Credential's root, by the names of
the root's fields. They work only through an agent whose caller the Credential lists.
Keep them from other tenants. It needs the verb placeholder.`,
		Example: "  credctl placeholder acme-hetzner -o json | jq -r .TOKEN",
	}
	r.takeRef(cmd)
	return r.query(cmd, func(ctx context.Context, c connection, out output, args []string) error {
		reply, err := c.GetPlaceholder(ctx, &pb.GetPlaceholderRequest{Ref: refOf(args)})
		if err != nil {
			return err
		}
		fields := reply.GetFields()
		if out.is("json") {
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetIndent("", "  ")
			return encoder.Encode(fields)
		}
		var t table
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			t.row(name, fields[name])
		}
		return t.print(cmd)
	})
}
