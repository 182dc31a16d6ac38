package credctl

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/json"
	kubeyaml "sigs.k8s.io/yaml"

	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/cli/credctl/manifest"
	"github.com/credbroker/credbroker/internal/kube/inject"
	"github.com/credbroker/credbroker/internal/text/yamltree"
)

func injectCommand(r *remote) *cobra.Command {
	var (
		settings     inject.Settings
		paths        []string
		printTargets bool
	)
	cmd := &cobra.Command{
		Use:   "inject -f MANIFEST --platform NAME --image IMAGE --broker HOST:PORT",
		Short: "Add the intercepting agent to the pods of a manifest that call a cloud",
		Long: `Add the intercepting agent to the pods of a manifest that call a cloud, as the
broker's webhook does, and print the manifest. This needs no broker and no cluster.

The CAs in --ca-file go into each pod, for its agent to check the broker with.
All other documents are printed as they are.`,
		Example: `  credctl inject -f components.yaml --platform cluster-api --ca-file ca.crt \
    --image registry.example/credbroker:0.2.0 --broker credbroker.credbroker.svc:8443
  credctl inject --platform kubermatic --print-targets`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().StringArrayVarP(&paths, "filename", "f", nil, "a YAML or JSON `FILE`, or - for stdin; may be repeated")
	cmd.Flags().BoolVar(&printTargets, "print-targets", false, "print the targets, as --targets reads them")
	settings.AddFlags(cmd.Flags(), "")
	_ = cmd.MarkFlagRequired("platform")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		var out []byte
		switch {
		case printTargets:
			out, err = targetsAsYAML(&settings)
		case len(paths) == 0 || strings.TrimSpace(settings.Image) == "" || settings.Broker == "":
			err = errors.New("give -f, --image and --broker, or --print-targets")
		default:
			out, err = injectFiles(cmd, r, &settings, paths)
		}
		if err != nil {
			return cli.Exit{Status: cli.Invalid, Err: err}
		}
		_, err = cmd.OutOrStdout().Write(out)
		return err
	}
	return cmd
}

func targetsAsYAML(settings *inject.Settings) ([]byte, error) {
	targets, err := settings.Targets()
	if err != nil {
		return nil, err
	}
	return kubeyaml.Marshal(targets.ByName())
}

// A manifestInjector counts what it does to the objects of manifests.
type manifestInjector struct {
	*inject.Injector
	cmd                     *cobra.Command
	objects, targets, added int
}

// injectFiles returns all or nothing, so that half a manifest is never applied.
func injectFiles(cmd *cobra.Command, r *remote, settings *inject.Settings, paths []string) (out []byte, err error) {
	m := manifestInjector{cmd: cmd}
	m.Injector, err = settings.Injector()
	if err != nil {
		return nil, err
	}
	m.ServerName = r.config.ServerName
	if r.config.CAFile != "" {
		m.CA, err = inject.ReadCA(r.config.CAFile)
		if err != nil {
			return nil, fmt.Errorf("--ca-file: %w", err)
		}
	}
	for _, path := range paths {
		text, err := readInput(cmd, path, manifest.MaxSize)
		if err != nil {
			return nil, err
		}
		if path == "-" {
			path = "standard input"
		}
		text, err = manifest.Edit(text, func(o manifest.Object) (bool, error) { return m.object(path, o) })
		if err != nil {
			return nil, fmt.Errorf("%s %w", path, err)
		}
		if len(out) > 0 {
			// An empty line would become part of a text that ends the file before.
			out = append(bytes.TrimSuffix(out, []byte("\n")), "\n---\n"...)
		}
		out = append(out, text...)
	}
	switch {
	case m.objects == 0:
		return nil, errors.New("the input is empty: it has no Kubernetes object")
	case m.targets == 0:
		note(cmd, "no pod in the input is a target; --print-targets shows what they are")
	case m.added > 0 && m.CA == "":
		note(cmd, "with no --ca-file, the agent accepts only a broker whose certificate is from a public CA")
	}
	return out, nil
}

// object adds the agent to an object's pod, if it has one that is a target.
func (m *manifestInjector) object(path string, o manifest.Object) (changed bool, err error) {
	m.objects++
	node, err := podOf(o)
	if node == nil {
		return false, err
	}
	var before map[string]any
	repeated, err := json.UnmarshalStrict(yamltree.JSON(node), &before, json.DisallowDuplicateFields)
	if err != nil || m.Targets.Match(before) == nil {
		return false, err
	}
	pod := runtime.DeepCopyJSON(before)
	outcome, err := m.Pod(pod)
	if err := cmp.Or(errors.Join(repeated...), err); err != nil {
		return false, fmt.Errorf("has a pod on line %d that cannot get an agent: %w", node.Line, err)
	}
	m.targets++
	place := fmt.Sprintf("%s:%d: %.60s %.253s", path, o.Line, o.Kind, o.Name)
	for _, warning := range outcome.Warnings {
		note(m.cmd, "%s: %s", place, warning)
	}
	if !outcome.Changed {
		if inject.HasAgent(pod) {
			note(m.cmd, "%s: it has an agent already, which stays as it is", place)
		}
		return false, nil
	}
	m.added++
	note(m.cmd, "%s: added the agent; list the service account %.253s as a caller, with the profile %s",
		place, inject.ServiceAccount(pod), cmp.Or(outcome.Target.Profile, "that fits it"))
	return true, manifest.Update(node, before, pod)
}

// podOf returns an object's pod or pod template, or nil. It goes by the shape, so any kind of workload is found.
func podOf(o manifest.Object) (*yaml.Node, error) {
	for _, path := range []string{"spec.template", "spec.jobTemplate.spec.template", "template"} {
		template, err := manifest.Find(o.Node, path)
		if err != nil {
			return nil, err
		}
		containers, err := manifest.Find(template, "spec.containers")
		if err != nil {
			return nil, err
		}
		if containers != nil {
			return template, nil
		}
	}
	if o.Kind == "Pod" {
		return o.Node, nil
	}
	return nil, nil
}
