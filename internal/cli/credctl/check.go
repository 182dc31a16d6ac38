package credctl

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func validateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "validate DIR",
		Short: "Check documents as the broker would, with no broker",
		Long: "Check a directory or a file of documents as the broker would, and report every problem. " +
			"It reads no root, and uses no network.",
		Example: `  credctl validate config/
  credctl validate config/ --strict                 # in CI: fail on warnings too
  credctl validate config/ --secrets-dir secrets/   # also what templates yield`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] == "" {
				return errors.New("give one directory or file of documents")
			}
			return nil
		},
	}
	local := documentFlags(cmd)
	strict := cmd.Flags().Bool("strict", false, "treat warnings as errors")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var report config.Report
		local.dir = args[0]
		set, _ := local.check(cmd, &report, &report)
		errs, warnings := report.Errors(), report.Warnings()
		for _, p := range errs {
			note(cmd, "error: %s", p)
		}
		for _, p := range warnings {
			note(cmd, "warning: %s", p)
		}
		failsStrict := slices.ContainsFunc(warnings, func(p config.Problem) bool { return !p.Advice })
		if len(errs) > 0 || *strict && failsStrict {
			return cli.Usagef("invalid: %s, %s", count(len(errs), "error"), count(len(warnings), "warning"))
		}
		if err := notEmpty(set, args[0]); err != nil {
			return err
		}
		counts := []string{
			count(len(set.Issuers), "Issuer"),
			count(len(set.Credentials), "Credential"),
			count(len(set.Operators), "Operator"),
		}
		if len(set.Templates) > 0 {
			counts = append(counts, count(len(set.Templates), config.TemplateKind))
		}
		if len(set.Bootstraps) > 0 {
			counts = append(counts, count(len(set.Bootstraps), "Bootstrap"))
		}
		counts = append(counts, count(len(warnings), "warning"))
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "valid: %s\n", strings.Join(counts, ", "))
		return err
	}
	return cmd
}

// count returns a number with its noun, such as "1 lease" or "2 leases".
func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func explainCommand(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain REF --endpoint URL --issuer NAME --subject SUBJECT",
		Short: "Say whether a request would be allowed, by which rule, and what would allow it",
		Long: `Say whether a request would be allowed, by which rule, and what would allow it.
It runs the broker's own decision, and mints nothing. With --config it reads
documents from disk. Otherwise it asks the broker, and needs the verb read.`,
		Example: `  credctl explain env:MACHINE_ACME --endpoint https://ec2.eu-west-1.amazonaws.com \
    --issuer platform --subject system:serviceaccount:cluster-acme:machine-controller --config config/`,
	}
	r.takeRef(cmd)
	endpoint := endpointFlag(cmd)
	issuer := cmd.Flags().String("issuer", "", "the `NAME` of the caller's Issuer document (required)")
	subject := cmd.Flags().String("subject", "", "the caller's `SUBJECT` (required)")
	_ = cmd.MarkFlagRequired("issuer")
	_ = cmd.MarkFlagRequired("subject")
	method := cmd.Flags().String("method", "",
		"ask about a relayed call with this HTTP `METHOD`, to the whole URL in --endpoint")
	operation := cmd.Flags().String("operation", "",
		"with --method, the `NAME` of the call's operation, such as ec2:RunInstances, for a caller with a profile")
	local := documentFlags(cmd)
	local.configFlag(cmd)
	out := outputFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		question := &pb.ExplainRequest{
			Ref: refOf(args), Endpoint: utf8(*endpoint), Method: strings.ToUpper(utf8(*method)),
			Issuer: utf8(*issuer), Subject: utf8(*subject), Operation: utf8(*operation),
		}
		var reply *pb.ExplainResponse
		if local.areGiven(cmd) {
			reply, err = explainOffline(cmd, local, question)
		} else {
			err = r.call(cmd, func(ctx context.Context, c connection) (err error) {
				reply, err = c.Explain(ctx, question)
				return err
			})
		}
		if err != nil {
			return err
		}
		t := table{{"Verdict", "allowed"}}
		if !reply.GetAllowed() {
			t = table{{"Verdict", "denied"}}
		}
		if reply.GetDependsOnOperation() {
			t = table{{"Verdict", "allowed only if a profile lists the operation"}}
		}
		t.field("Reason", reply.GetReason())
		t.field("Profile", strings.Join(reply.GetProfiles(), ", "))
		t.field("Rule", reply.GetRule())
		t.field("Fix", reply.GetFix())
		if err := out.print(cmd, reply, t); err != nil {
			return err
		}
		if !reply.GetAllowed() {
			return cli.Exit{Status: cli.Denied}
		}
		return nil
	}
	return cmd
}

func explainOffline(cmd *cobra.Command, local *documents, q *pb.ExplainRequest) (*pb.ExplainResponse, error) {
	_, policy, err := local.load(cmd)
	if err != nil {
		return nil, err
	}
	e, err := policy.Explain(nil, authz.Question{
		Issuer: q.GetIssuer(), Subject: q.GetSubject(),
		Ref: wire.Ref(q.GetRef()), Endpoint: q.GetEndpoint(), Method: q.GetMethod(), Operation: q.GetOperation(),
	})
	if err != nil {
		return nil, cli.Exit{Status: cli.Invalid, Err: err}
	}
	return &pb.ExplainResponse{
		Allowed: e.Reason == "", Reason: string(e.Reason),
		Credential: e.Credential, Rule: utf8(e.Rule), Fix: utf8(e.Fix),
		Profiles: e.Profiles(), DependsOnOperation: e.DependsOnOperation,
	}, nil
}
