package credctl

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/cli/credctl/migrate"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/ref"
)

func secretsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "migrate --namespace NS --type TYPE (NAME... | --selector S)",
		Short: "Change the type of Secrets, without risking their data",
		Long: `Change the type of Secrets: back up, verify, delete, recreate, verify, and remove
the backup. It uses your own kubeconfig, and no broker. If it is interrupted, run it
again. Each Secret is absent for a moment, and gets a new uid.`,
		Example: `  credctl secrets migrate -n cluster-acme --type credbroker.io/credential cloud --dry-run
  credctl secrets migrate -n capi --type cluster.x-k8s.io/secret -l cluster.x-k8s.io/cluster-name`,
	}
	m := migrate.Migration{Progress: func(name, step string) { note(cmd, "%s: %s", name, step) }}
	f := cmd.Flags()
	f.StringVarP(&m.Namespace, "namespace", "n", "", "the `NAMESPACE` of the Secrets (required)")
	f.StringVar(&m.Type, "type", "", "their new `TYPE`, such as credbroker.io/credential (required)")
	_ = cmd.MarkFlagRequired("namespace")
	_ = cmd.MarkFlagRequired("type")
	f.BoolVar(&m.DryRun, "dry-run", false, "check that it would work, and change nothing")
	selector := f.StringP("selector", "l", "", "a label `SELECTOR`, in place of names")
	kubeconfig := f.String("kubeconfig", "", "the kubeconfig `FILE` (default: as kubectl)")
	kubeContext := f.String("context", "", "the kubeconfig's context `NAME`")

	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		matching, err := labels.Parse(*selector)
		switch {
		case err != nil:
			return cli.Usagef("--selector: %w", err)
		case matching.Empty() == (len(names) == 0):
			return cli.Usagef("give either the names of Secrets, or --selector")
		case m.Type == "" || strings.ContainsAny(m.Type, " \t\r\n"):
			return cli.Usagef("--type must be one word, such as credbroker.io/credential")
		case slices.ContainsFunc(append(names, m.Namespace), func(name string) bool { return !ref.IsName(name) }):
			return cli.Usagef("the namespace and each Secret need a name of %s", ref.NameRule)
		}
		m.Client, err = kube.ConnectAsUser(*kubeconfig, *kubeContext)
		if err != nil {
			return cli.Exit{Status: cli.Invalid, Err: err}
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), time.Minute)
		defer cancel()
		if len(names) == 0 {
			names, err = m.Select(ctx, matching)
			if err != nil {
				return err
			}
			if len(names) == 0 {
				note(cmd, "No Secret in %s matches the selector.", m.Namespace)
			}
		}
		if err := m.CheckRights(ctx, names); err != nil {
			return err
		}
		return migrateEach(cmd, m, names)
	}
	parent := &cobra.Command{Use: "secrets", Short: "Work on Kubernetes Secrets", Example: cmd.Example, Args: cobra.NoArgs}
	parent.RunE = func(*cobra.Command, []string) error { return cli.Usagef("give a command: 'credctl secrets migrate'") }
	parent.AddCommand(cmd)
	return parent
}

// migrateEach migrates the Secrets in turn. It goes on after a failure, since no Secret depends on another.
func migrateEach(cmd *cobra.Command, m migrate.Migration, names []string) error {
	var errs []error
	for _, name := range names {
		ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Minute)
		changed, err := m.Run(ctx, name)
		cancel()
		result := "already has"
		switch {
		case err != nil:
			errs = append(errs, fmt.Errorf("%s/%s: %w", m.Namespace, name, err))
			continue
		case changed && m.DryRun:
			result = "would get"
		case changed:
			result = "now has"
		}
		line := fmt.Sprintf("%s/%s %s the type %s", m.Namespace, name, result, m.Type)
		errs = append(errs, table{{line}}.print(cmd))
	}
	return errors.Join(errs...)
}
