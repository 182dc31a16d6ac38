package credctl

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/cli/credctl/adopt"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/kube/inject"
)

// An adoption is one run of the command.
type adoption struct {
	adopt.Adopter
	plan    adopt.Plan
	targets inject.Settings
	out     output
	undo    bool

	kubeconfig, kubeContext, rootsKubeconfig string
	podsKubeconfigs, ignorePods              []string
}

func adoptCommand(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "adopt NAMESPACE/NAME --to NAMESPACE/NAME",
		Short: "Move a root to the broker, and leave placeholders in the platform's Secret",
		Long: `Copy a platform's key to a Secret that the broker reads, wait until the broker has
verified it, and then write placeholders into the platform's Secret. It refuses while
a pod that will need an agent has none. If it is interrupted, run it again.

A * in the source, or --selector, takes many Secrets. --to, --label, --annotation,
--credential and --tenant-kubeconfig may hold $(namespace), $(name), and $(1) for the
first *. It needs the verbs read and placeholder; --undo needs no broker.

Exit status: 0 done, 1 a Secret failed, 2 bad usage, 3 a Secret was refused.`,
		Example: `  credctl adopt kubermatic/credential-aws-x7k2 --to credbroker-roots/cluster-x7k2 --dry-run
  credctl adopt 'kubermatic/credential-aws-*' --to 'credbroker-roots/cluster-$(1)' --label cloud=aws
  credctl adopt kubermatic/credential-aws-x7k2 --to credbroker-roots/cluster-x7k2 --undo`,
		Args: cobra.MaximumNArgs(1),
	}
	a := &adoption{out: outputFlag(cmd), targets: inject.Settings{Platforms: inject.Platforms}}
	a.addFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		a.Timeout = r.timeout
		if err := a.prepare(args); err != nil {
			return cli.Exit{Status: cli.Invalid, Err: err}
		}
		if a.undo {
			return a.runAll(cmd, a.Undo)
		}
		return r.call(cmd, func(ctx context.Context, c connection) error {
			a.Broker = c
			err := a.CheckVerbs(ctx)
			if errors.Is(err, client.ErrDenied) {
				return cli.Exit{Status: cli.Denied, Err: err}
			} else if err != nil {
				return err
			}
			return a.runAll(cmd, a.Adopt)
		})
	}
	return cmd
}

func (a *adoption) addFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringVar(&a.plan.To, "to", "", "the root's Secret, as `NAMESPACE/NAME` (required)")
	_ = cmd.MarkFlagRequired("to")
	f.BoolVar(&a.DryRun, "dry-run", false, "make the checks, and write nothing")
	f.BoolVar(&a.CopyOnly, "copy-only", false, "stop before the swap, so that 'credctl exposure' can show where the root is")
	f.BoolVar(&a.undo, "undo", false, "give the platform its root back")
	f.StringVarP(&a.plan.Selector, "selector", "l", "", "a label `SELECTOR` for the platform's Secrets")
	f.StringArrayVar(&a.plan.Labels, "label", nil, "a label of the root's Secret, as `KEY=VALUE` (repeatable)")
	f.StringArrayVar(&a.plan.Annotations, "annotation", nil,
		"an annotation of the root's Secret, as `KEY=VALUE` (repeatable)")
	f.StringVar(&a.plan.Credential, "credential", "", "the `NAME` of the Credential, if several read the root's Secret")

	f.StringVar(&a.kubeconfig, "kubeconfig", "",
		"the `FILE` for the platform's Secret (default: as kubectl, or the pod's own)")
	f.StringVar(&a.kubeContext, "context", "", "that kubeconfig's context `NAME`")
	f.StringVar(&a.rootsKubeconfig, "roots-kubeconfig", "",
		"the `FILE` for the root's Secret, if that is in another cluster")
	f.StringArrayVar(&a.podsKubeconfigs, "pods-kubeconfig", nil,
		"the `FILE` for a further cluster with the platform's pods (repeatable)")
	f.StringArrayVar(&a.plan.TenantKubeconfigs, "tenant-kubeconfig", nil,
		"the `FILE` for a cluster of the tenant's own (repeatable)")

	a.targets.AddTargetFlags(f, "")
	f.BoolVar(&a.RemoveCA, "remove-ca", false, "remove a pinned CA from the platform's Secret")
	f.StringSliceVar(&a.Ignore, "ignore", nil, "a `CHECK` that only warns: "+strings.Join(adopt.Ignorable, ", "))
	f.StringSliceVar(&a.ignorePods, "ignore-pods", nil, "pods that never use the key, as `NAMESPACE/NAME` with any *")
	f.DurationVar(&a.Wait, "wait", 2*time.Minute, "how long the broker may take to notice the root's Secret")
}

// prepare checks the flags, and dials nothing.
func (a *adoption) prepare(args []string) error {
	selector, err := labels.Parse(a.plan.Selector)
	switch {
	case err != nil:
		return fmt.Errorf("--selector: %w", err)
	case len(args) == 0 && selector.Empty():
		return errors.New("give the platform's Secret as NAMESPACE/NAME, or --selector")
	case a.undo && a.CopyOnly:
		return errors.New("give only one of --undo and --copy-only")
	case a.Timeout <= 0 || a.Wait <= 0:
		return errors.New("--timeout and --wait must be more than 0")
	case len(args) == 0:
		args = []string{"*/*"}
	}
	a.plan.From, err = adopt.ParsePattern(args[0])
	if err != nil {
		return fmt.Errorf("the platform's Secret %w", err)
	}
	if err := a.plan.Check(); err != nil {
		return err
	}
	for _, check := range a.Ignore {
		if !slices.Contains(adopt.Ignorable, check) {
			return fmt.Errorf("--ignore takes only %s", strings.Join(adopt.Ignorable, ", "))
		}
	}
	for _, text := range a.ignorePods {
		pattern, err := adopt.ParsePattern(text)
		if err != nil {
			return fmt.Errorf("--ignore-pods %w", err)
		}
		a.IgnorePods = append(a.IgnorePods, pattern)
	}
	a.Targets, err = a.targets.Targets()
	if err != nil {
		return err
	}
	return a.connect()
}

func (a *adoption) connect() (err error) {
	a.Platform.Name = "the platform's cluster"
	if a.kubeconfig+a.kubeContext+os.Getenv("KUBECONFIG") == "" && kube.InCluster() {
		a.Platform.Client, err = kube.Connect("")
	} else {
		a.Platform.Client, err = kube.ConnectAsUser(a.kubeconfig, a.kubeContext)
	}
	if err != nil {
		return err
	}
	a.Roots = a.Platform
	if a.rootsKubeconfig != "" {
		a.Roots.Name = a.rootsKubeconfig
		a.Roots.Client, err = kube.ConnectAsUser(a.rootsKubeconfig, "")
		if err != nil {
			return fmt.Errorf("--roots-kubeconfig: %w", err)
		}
	}
	for _, path := range a.podsKubeconfigs {
		other, err := kube.ConnectAsUser(path, "")
		if err != nil {
			return fmt.Errorf("--pods-kubeconfig: %w", err)
		}
		a.Others = append(a.Others, adopt.Cluster{Client: other, Name: path})
	}
	return nil
}

// runAll goes on after a failure, since no Secret depends on another.
func (a *adoption) runAll(cmd *cobra.Command, do func(context.Context, adopt.Job) adopt.Result) error {
	names, err := a.Select(cmd.Context(), a.plan)
	if err != nil {
		return err
	}
	if len(names) == 0 {
		note(cmd, "No Secret matches.")
	}
	results := make([]adopt.Result, 0, len(names))
	for i, name := range names {
		a.Progress = func(step string) { note(cmd, "[%d/%d] %s: %s", i+1, len(names), name, step) }
		result := adopt.Result{Secret: name.String(), Outcome: adopt.Failed}
		if job, err := a.plan.Job(name); err != nil {
			result.Error = err.Error()
		} else {
			result = do(cmd.Context(), job)
		}
		a.tell(result)
		results = append(results, result)
	}
	if err := a.print(cmd, results); err != nil {
		return err
	}
	has := func(outcome adopt.Outcome) bool {
		return slices.ContainsFunc(results, func(r adopt.Result) bool { return r.Outcome == outcome })
	}
	switch {
	case has(adopt.Failed):
		return cli.Exit{Status: cli.Failed}
	case has(adopt.Refused):
		return cli.Exit{Status: cli.Denied}
	}
	return nil
}

func (a *adoption) tell(result adopt.Result) {
	for _, warning := range result.Warnings {
		a.Progress("warning: " + warning)
	}
	for _, refusal := range result.Refusals {
		a.Progress("refused (" + refusal.Check + "): " + refusal.Message)
	}
	if result.Error != "" {
		a.Progress("failed: " + result.Error)
	} else if result.Refusals == nil {
		a.Progress(a.word(result.Outcome))
	}
}

func (a *adoption) word(outcome adopt.Outcome) string {
	if a.DryRun && outcome != adopt.Failed {
		return "would be " + string(outcome)
	}
	return string(outcome)
}

func (a *adoption) print(cmd *cobra.Command, results []adopt.Result) error {
	if a.out.is("json") {
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetIndent("", "  ")
		return encoder.Encode(map[string]any{"dryRun": a.DryRun, "results": results})
	}
	t := table{{"SECRET", "ROOT", "CREDENTIAL", "OUTCOME", "CHECKS"}}
	for _, r := range results {
		var checks []string
		for _, refusal := range r.Refusals {
			checks = append(checks, refusal.Check)
		}
		slices.Sort(checks)
		t.row(r.Secret, r.Root, r.Credential, a.word(r.Outcome), strings.Join(slices.Compact(checks), ","))
	}
	return t.print(cmd)
}
