package credctl

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func showCommand(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "show REF", Short: "Print a Credential as a document, also one that a template yields",
		Long: `Print a Credential as a document, also one that a CredentialTemplate yields.
With --config it reads documents from disk. Otherwise it asks the broker, and
needs the verb read. It prints no root and no placeholder.`,
		Example: "  credctl show cluster-acme\n  credctl show cluster-acme --config config/ --secrets-dir secrets/",
	}
	r.takeRef(cmd)
	local := documentFlags(cmd)
	local.configFlag(cmd)
	format := cli.Choice(cmd, "output", "o", "the format", "yaml", "json")

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var reply *pb.ShowCredentialResponse
		if local.areGiven(cmd) {
			reply, err = showOffline(cmd, local, refOf(args))
		} else {
			err = r.call(cmd, func(ctx context.Context, c connection) (err error) {
				reply, err = c.ShowCredential(ctx, &pb.ShowCredentialRequest{Ref: refOf(args)})
				return err
			})
		}
		if err != nil {
			return err
		}
		if reply.GetTemplate() != "" {
			note(cmd, "CredentialTemplate %q yields this Credential.", reply.GetTemplate())
		}
		if *format == "json" {
			return printJSON(cmd, reply.GetDocument())
		}
		return printYAML(cmd, reply.GetDocument())
	}
	return cmd
}

func showOffline(cmd *cobra.Command, local *documents, wanted *pb.Ref) (*pb.ShowCredentialResponse, error) {
	set, _, err := local.load(cmd)
	if err != nil {
		return nil, err
	}
	r := wire.Ref(wanted)
	found := slices.DeleteFunc(slices.Clone(set.Credentials),
		func(doc *config.Credential) bool { return !slices.Contains(doc.References(), r) })
	switch {
	case len(found) == 0:
		return nil, cli.Usagef("no Credential has the reference %s; correct it, or add the Credential or its Secret", r)
	case len(found) > 1:
		return nil, cli.Usagef("%s matches both %q and %q; ask for one by name", r, found[0].Name, found[1].Name)
	}
	document, err := found[0].Document()
	return &pb.ShowCredentialResponse{Document: string(document), Template: found[0].Template}, err
}

func printJSON(cmd *cobra.Command, document string) error {
	var indented bytes.Buffer
	if err := json.Indent(&indented, []byte(document), "", "  "); err != nil {
		return err
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), indented.String())
	return err
}

// printYAML goes through a tree of nodes, which keeps the fields in their order.
func printYAML(cmd *cobra.Command, document string) error {
	var tree yaml.Node
	if err := yaml.Unmarshal([]byte(document), &tree); err != nil {
		return err
	}
	dropStyle(&tree)
	encoder := yaml.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent(2)
	if err := encoder.Encode(&tree); err != nil {
		return err
	}
	return encoder.Close()
}

// dropStyle removes JSON's braces and quotes. The encoder quotes again what needs it.
func dropStyle(n *yaml.Node) {
	n.Style = 0
	for _, child := range n.Content {
		dropStyle(child)
	}
}
