package credctl

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/bootstrap"
	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/cli/credctl/manifest"
	"github.com/credbroker/credbroker/internal/text/yamltree"
)

func bootstrapCommand(r *remote) *cobra.Command {
	stage := stageCommand(r)
	cmd := &cobra.Command{
		Use: "bootstrap", Short: "Keep boot data out of a machine's user data", Args: cobra.NoArgs,
		Example: stage.Example,
	}
	cmd.RunE = func(*cobra.Command, []string) error { return cli.Usagef("give a command: stage, secret or release") }
	cmd.AddCommand(stage, stageSecretCommand(r), releaseCommand(r))
	return cmd
}

func stageCommand(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stage --machine NAME -f FILE",
		Short: "Store a machine's boot data, and print a stub to use as its user data",
		Long:  "Store Ignition or cloud-init data, and print a stub to use as the user data of one machine.",
		Example: `  credctl bootstrap stage --machine worker-1 -f worker.ign \
    --file /etc/kubernetes/azure.json=cluster-acme/azure-json/worker > user-data`,
	}
	stage := func(ctx context.Context, c connection, boot client.Boot, data []byte) ([]byte, *client.Stub, error) {
		stub, err := c.Stage(ctx, boot, data)
		if err != nil {
			return nil, nil, err
		}
		return []byte(stub.UserData.Reveal()), stub, nil
	}
	setUpStaging(r, cmd, "the boot data's `FILE`", readBootData, stage)
	return cmd
}

func stageSecretCommand(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "secret --machine NAME -f MANIFEST",
		Short: "Stage a Cluster API bootstrap Secret, and print one that holds the stub",
		Example: "  kubectl get secret worker-1 -o yaml | " +
			"credctl bootstrap secret --machine worker-1 -f - --name worker-1-stub | kubectl create -f -",
	}
	name := cmd.Flags().String("name", "", "the `NAME` of the Secret to print (default: the same)")
	stage := func(ctx context.Context, c connection, boot client.Boot, s bootstrapSecret) ([]byte, *client.Stub, error) {
		data, stub, err := c.StageSecret(ctx, boot, s.Type, s.Data)
		if err != nil {
			return nil, nil, err
		}
		s.Data = data
		if *name != "" {
			s.Metadata.Name = *name
		}
		text, err := yaml.Marshal(s)
		return text, stub, err
	}
	setUpStaging(r, cmd, "the Secret's `MANIFEST`", readBootstrapSecret, stage)
	return cmd
}

func releaseCommand(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "release --machine NAME", Short: "Remove all that is staged for a machine",
		Example: "  credctl bootstrap release --machine worker-1",
	}
	boot := machineFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return r.call(cmd, func(ctx context.Context, c connection) error {
			removed, err := c.Release(ctx, *boot)
			if err != nil {
				return err
			}
			return table{{"Removed " + count(removed, "staging") + " of " + boot.Machine + "."}}.print(cmd)
		})
	}
	return cmd
}

func machineFlags(cmd *cobra.Command) *client.Boot {
	var boot client.Boot
	cmd.Args = cobra.NoArgs
	cmd.Flags().StringVar(&boot.Machine, "machine", "", "the machine's `NAME` (required)")
	_ = cmd.MarkFlagRequired("machine")
	cmd.Flags().StringVar(&boot.Bootstrap, "bootstrap", "", "the `NAME` of the Bootstrap document, if several list you")
	return &boot
}

var fileForm = regexp.MustCompile(`^(?s)(.+)=([^/=,]+)/([^/=,]+)/([^/=,]+)((?:,(?:owner|mode)=[^,=]+)*)$`)

// parseSecretFile reads the value of one --file flag.
func parseSecretFile(text string) (client.SecretFile, error) {
	parts := fileForm.FindStringSubmatch(text)
	if parts == nil {
		return client.SecretFile{}, cli.Usagef(
			"--file takes PATH=NAMESPACE/NAME/KEY, and then ,owner=USER:GROUP and ,mode=0640 if you need them")
	}
	options := map[string]string{}
	for option := range strings.SplitSeq(parts[5], ",") {
		name, value, _ := strings.Cut(option, "=")
		options[name] = value
	}
	return client.SecretFile{
		Path: parts[1], Namespace: parts[2], Name: parts[3], Key: parts[4],
		Owner: options["owner"], Mode: options["mode"],
	}, nil
}

// setUpStaging gives cmd the flags and the body of a command that reads a file, stages it, and prints the result.
func setUpStaging[T any](r *remote, cmd *cobra.Command, what string, read func(*cobra.Command, string) (T, error),
	stage func(context.Context, connection, client.Boot, T) ([]byte, *client.Stub, error),
) {
	boot := machineFlags(cmd)
	path := cmd.Flags().StringP("data", "f", "", what+", or - for standard input (required)")
	_ = cmd.MarkFlagRequired("data")
	cmd.Flags().StringVar(&boot.Storage, "storage", "",
		"the `STORAGE`: Broker, ClusterObjectStore, SSMParameterStore or UnencryptedUserData (default: the document's)")
	files := cmd.Flags().StringArray("file", nil,
		"add a file from a Secret, as `PATH=NAMESPACE/NAME/KEY`[,owner=USER:GROUP][,mode=0640]; may be repeated")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		for _, text := range *files {
			file, err := parseSecretFile(text)
			if err != nil {
				return err
			}
			boot.Files = append(boot.Files, file)
		}
		input, err := read(cmd, *path)
		if err != nil {
			return cli.Exit{Status: cli.Invalid, Err: err}
		}
		return r.call(cmd, func(ctx context.Context, c connection) error {
			text, stub, err := stage(ctx, c, *boot, input)
			if err != nil {
				return err
			}
			for _, warning := range stub.Warnings {
				note(cmd, "warning: %s", warning)
			}
			if stub.ID != "" {
				note(cmd, "Staged as %s in %s, for one machine, until %s.",
					stub.ID, stub.Storage, stub.ExpiresAt.Format(time.RFC3339))
			}
			_, err = cmd.OutOrStdout().Write(text)
			return err
		})
	}
}

// readBootData reads the data unchanged, since it may be compressed, or be passed on to the machine as it is.
func readBootData(cmd *cobra.Command, path string) ([]byte, error) {
	in := cmd.InOrStdin()
	if path != "-" {
		file, err := os.Open(path) //nolint:gosec // The user's own.
		if err != nil {
			return nil, err
		}
		defer file.Close()
		in = file
	}
	return io.ReadAll(io.LimitReader(in, bootstrap.MaxData+1)) // The client refuses the extra byte, and names the limit.
}

// A bootstrapSecret has no annotations, since kubectl keeps a copy of the data in one.
type bootstrapSecret struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name            string            `json:"name"`
		Namespace       string            `json:"namespace,omitempty"`
		Labels          map[string]string `json:"labels,omitempty"`
		OwnerReferences []any             `json:"ownerReferences,omitempty"`
	} `json:"metadata"`
	Type       string            `json:"type"`
	Data       map[string][]byte `json:"data"`
	StringData map[string]string `json:"stringData,omitempty"`
}

func readBootstrapSecret(cmd *cobra.Command, path string) (s bootstrapSecret, err error) {
	text, err := readInput(cmd, path, manifest.MaxSize)
	if err != nil {
		return s, err
	}
	objects, err := manifest.Objects(text)
	if err != nil {
		return s, cli.Usagef("%s %w", path, err)
	}
	if len(objects) != 1 || objects[0].Kind != "Secret" {
		return s, cli.Usagef("%s must hold one Secret, and nothing else", path)
	}
	s.Data = map[string][]byte{}
	if err := json.Unmarshal(yamltree.JSON(objects[0].Node), &s); err != nil {
		// err may quote the data, so it is not shown.
		return s, cli.Usagef("the Secret in %s is malformed; its data must be base64, and its labels text", path)
	}
	if s.Data == nil {
		s.Data = map[string][]byte{}
	}
	for key, value := range s.StringData {
		s.Data[key] = []byte(value)
	}
	s.StringData = nil
	s.APIVersion, s.Kind = "v1", "Secret"
	return s, nil
}
