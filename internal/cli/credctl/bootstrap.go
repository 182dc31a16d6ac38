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
	stage := &cobra.Command{
		Use: "stage --machine NAME -f FILE", Short: "Store a machine's boot data, and print a stub to use as its user data",
		Long: "Store Ignition or cloud-init data, and print a stub to use as the user data of one machine.",
		Example: `  credctl bootstrap stage --machine worker-1 -f worker.ign \
    --file /etc/kubernetes/azure.json=cluster-acme/azure-json/worker > user-data`,
	}
	stagedBy(r, stage, "the boot data's `FILE`", readBootData, func(ctx context.Context, c connection, boot client.Boot, data []byte) ([]byte, *client.Stub, error) {
		stub, err := c.Stage(ctx, boot, data)
		if err != nil {
			return nil, nil, err
		}
		return []byte(stub.UserData.Reveal()), stub, nil
	})

	secret := &cobra.Command{
		Use: "secret --machine NAME -f MANIFEST", Short: "Stage a Cluster API bootstrap Secret, and print one that holds the stub",
		Example: `  kubectl get secret worker-1 -o yaml | credctl bootstrap secret --machine worker-1 -f - --name worker-1-stub | kubectl create -f -`,
	}
	name := secret.Flags().String("name", "", "the `NAME` of the Secret to print (default: the same)")
	stagedBy(r, secret, "the Secret's `MANIFEST`", readBootstrapSecret, func(ctx context.Context, c connection, boot client.Boot, s bootstrapSecret) ([]byte, *client.Stub, error) {
		data, stub, err := c.StageSecret(ctx, boot, s.Type, s.Data)
		if err != nil {
			return nil, nil, err
		}
		if s.Data = data; *name != "" {
			s.Metadata.Name = *name
		}
		text, err := yaml.Marshal(s)
		return text, stub, err
	})

	release := &cobra.Command{
		Use: "release --machine NAME", Short: "Remove all that is staged for a machine", Example: "  credctl bootstrap release --machine worker-1",
	}
	boot := machineFlags(release)
	release.RunE = func(cmd *cobra.Command, _ []string) error {
		return r.call(cmd, func(ctx context.Context, c connection) error {
			removed, err := c.Release(ctx, *boot)
			if err != nil {
				return err
			}
			return table{{"Removed " + count(removed, "staging") + " of " + boot.Machine + "."}}.print(cmd)
		})
	}

	parent := &cobra.Command{Use: "bootstrap", Short: "Keep boot data out of a machine's user data", Example: stage.Example, Args: cobra.NoArgs}
	parent.RunE = func(*cobra.Command, []string) error { return cli.Usagef("give a command: stage, secret or release") }
	parent.AddCommand(stage, secret, release)
	return parent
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

// stagedBy makes a command that reads a file, stages it, and prints the result.
func stagedBy[T any](r *remote, cmd *cobra.Command, what string, read func(*cobra.Command, string) (T, error),
	stage func(context.Context, connection, client.Boot, T) ([]byte, *client.Stub, error),
) {
	boot := machineFlags(cmd)
	path := cmd.Flags().StringP("data", "f", "", what+", or - for standard input (required)")
	_ = cmd.MarkFlagRequired("data")
	cmd.Flags().StringVar(&boot.Storage, "storage", "", "the `STORAGE`: Broker, ClusterObjectStore, SSMParameterStore or UnencryptedUserData (default: the document's)")
	files := cmd.Flags().StringArray("file", nil, "add a file from a Secret, as `PATH=NAMESPACE/NAME/KEY`[,owner=USER:GROUP][,mode=0640]; may be repeated")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		for _, text := range *files {
			parts := fileForm.FindStringSubmatch(text)
			if parts == nil {
				return cli.Usagef("--file takes PATH=NAMESPACE/NAME/KEY, and then ,owner=USER:GROUP and ,mode=0640 if you need them")
			}
			options := map[string]string{}
			for option := range strings.SplitSeq(parts[5], ",") {
				name, value, _ := strings.Cut(option, "=")
				options[name] = value
			}
			boot.Files = append(boot.Files, client.SecretFile{Path: parts[1], Namespace: parts[2], Name: parts[3], Key: parts[4], Owner: options["owner"], Mode: options["mode"]})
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
				note(cmd, "Staged as %s in %s, for one machine, until %s.", stub.ID, stub.Storage, stub.ExpiresAt.Format(time.RFC3339))
			}
			_, err = cmd.OutOrStdout().Write(text)
			return err
		})
	}
}

// readBootData changes no byte, since the data may be packed or passed through.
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
	return io.ReadAll(io.LimitReader(in, bootstrap.MaxData+1)) // The client names the limit.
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
	} else if len(objects) != 1 || objects[0].Kind != "Secret" {
		return s, cli.Usagef("%s must hold one Secret, and nothing else", path)
	}
	s.Data = map[string][]byte{}
	if json.Unmarshal(yamltree.JSON(objects[0].Node), &s) != nil { // That error may quote the data.
		return s, cli.Usagef("the Secret in %s is malformed; its data must be base64, and its labels text", path)
	}
	if s.Data == nil {
		s.Data = map[string][]byte{}
	}
	for key, value := range s.StringData {
		s.Data[key] = []byte(value)
	}
	s.APIVersion, s.Kind, s.StringData = "v1", "Secret", nil
	return s, nil
}
