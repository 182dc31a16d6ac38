package credctl

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/cli/credctl/manifest"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/providerspec"
	"github.com/credbroker/credbroker/internal/text/textfile"
	"github.com/credbroker/credbroker/internal/text/yamltree"
)

// A machine is an object that has a provider spec, or should have.
type machine struct {
	manifest.Object
	place string
	spec  []byte
	err   error
}

// tenantsObjects holds the Machines to check, and the Secrets and ConfigMaps that they may refer to.
type tenantsObjects struct {
	machines []machine
	others   map[providerspec.Reference]manifest.Object // by kind, namespace and name; Key is empty
	cluster  *kube.Client
	// asController says to treat a reference that leads to nothing as an unmodified controller does.
	asController bool
}

// readInput reads a file, or standard input for "-".
func readInput(cmd *cobra.Command, path string, limit int64) ([]byte, error) {
	if path == "-" {
		return textfile.ReadAll("standard input", cmd.InOrStdin(), limit)
	}
	return textfile.Read(path, limit)
}

func readMachines(cmd *cobra.Command, paths []string) (*tenantsObjects, error) {
	t := &tenantsObjects{others: map[providerspec.Reference]manifest.Object{}}
	emptyList := false
	for _, path := range paths {
		text, err := readInput(cmd, path, manifest.MaxSize)
		if path == "-" {
			path = "standard input"
		}
		if err != nil {
			return nil, cli.Exit{Status: cli.Invalid, Err: err}
		}
		objects, err := manifest.Objects(text)
		if err != nil {
			return nil, cli.Usagef("%s %w", path, err)
		}
		for _, o := range objects {
			place := fmt.Sprintf("%s:%d", path, o.Line)
			switch o.Kind {
			case "Machine":
				t.machines = append(t.machines, newMachine(o, place, "spec.providerSpec.value"))
			case "MachineSet", "MachineDeployment":
				t.machines = append(t.machines, newMachine(o, place, "spec.template.spec.providerSpec.value"))
			case "Secret", "ConfigMap":
				id := providerspec.Reference{Kind: o.Kind, Namespace: cmp.Or(o.Namespace, "default"), Name: o.Name}
				t.others[id] = o
			case "": // The document is an empty mapping.
			case "List", "MachineList", "MachineSetList", "MachineDeploymentList":
				if items, _ := manifest.Find(o.Node, "items"); items == nil || items.Tag == "!!str" {
					return nil, cli.Usagef("%s: the %s has no list of items; check the indentation", place, o.Kind)
				}
				emptyList = true
			default:
				if looksLikeMachine(o.Kind) {
					err := errors.New("kind is misspelt; write Machine, MachineSet or MachineDeployment")
					t.machines = append(t.machines, machine{Object: o, place: place, err: err})
					continue
				}
				note(cmd, "%s: skipped the %.60s, which is no Machine, MachineSet or MachineDeployment", place, o.Kind)
			}
		}
	}
	if len(t.machines) == 0 && !emptyList {
		return nil, cli.Usagef("found no Machine, MachineSet or MachineDeployment in the input")
	}
	return t, nil
}

// looksLikeMachine reports whether a kind is one of machine-controller's, in any case or in the plural.
func looksLikeMachine(kind string) bool {
	singular := strings.TrimSuffix(strings.ToLower(kind), "s")
	return slices.Contains([]string{"machine", "machineset", "machinedeployment"}, singular)
}

func newMachine(o manifest.Object, place, path string) machine {
	value, err := manifest.Find(o.Node, path)
	if value == nil {
		err = cmp.Or(err, errors.New("has no "+path+"; only machine-controller's objects do"))
		return machine{Object: o, place: place, err: err}
	}
	return machine{Object: o, place: place, spec: yamltree.JSON(value)}
}

// lookUp returns the value that a reference names: from the cluster if there is one, and else from the manifests.
func (t *tenantsObjects) lookUp(ctx context.Context, r providerspec.Reference) (string, error) {
	if t.cluster != nil {
		value, err := t.cluster.Value(ctx, r.Kind, r.Namespace, r.Name, r.Key)
		if apierrors.IsNotFound(err) {
			return "", providerspec.ErrNoObject
		}
		if errors.Is(err, kube.ErrNoKey) {
			return "", providerspec.ErrNoKey
		}
		return value, err
	}
	o, ok := t.others[providerspec.Reference{Kind: r.Kind, Namespace: r.Namespace, Name: r.Name}]
	if !ok {
		return "", errors.New("it is not in the files; add it, or give the tenant's cluster with --kubeconfig")
	}
	for _, section := range []string{"stringData", "data"} {
		data, _ := manifest.Find(o.Node, section) // A repeated section gives no value.
		for _, pair := range yamltree.Pairs(data) {
			if pair.Key.Value != r.Key {
				continue
			}
			if pair.Value.Tag == "!!null" {
				return "", nil
			}
			if section == "stringData" || r.Kind == "ConfigMap" {
				return pair.Value.Value, nil
			}
			text, err := base64.StdEncoding.DecodeString(pair.Value.Value)
			if err != nil {
				return "", errors.New("its data is not base64")
			}
			return string(text), nil
		}
	}
	return "", providerspec.ErrNoKey
}
