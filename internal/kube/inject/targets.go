package inject

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/json"

	"github.com/credbroker/credbroker/internal/text/yamltree"
)

// The chart has a copy of these files, which a test compares.
//
//go:embed targets/*.yaml
var builtIn embed.FS

// Platforms are those that have built-in targets.
var Platforms = []string{"kubermatic", "gardener", "cluster-api"}

// A Place is where a target's pods run.
type Place string

// These are the places.
const (
	// ControlPlane is a namespace of the platform's cluster that belongs to one tenant's cluster.
	ControlPlane Place = "control-plane"
	// Platform is for a pod that serves many tenants.
	Platform Place = "platform"
	// TenantCluster is the tenant's own cluster.
	TenantCluster Place = "tenant-cluster"
)

// A Target is a kind of pod that calls a cloud.
type Target struct {
	Name string `json:"-"`
	// Disabled removes the built-in target of this name.
	Disabled bool  `json:"disabled,omitempty"`
	RunsIn   Place `json:"runsIn"`
	// Clouds are the providers that it calls. None means any.
	Clouds []string `json:"clouds,omitempty"`
	// Optional says that it does not usually get the key in a cluster's Secret, so a swap need not wait for its agent.
	Optional bool `json:"optional,omitempty"`

	// PodLabels must all be on the pod.
	PodLabels map[string]string `json:"podLabels"`
	// ServiceAccount and Profile are for its entry in a Credential's callers.
	ServiceAccount string `json:"serviceAccount,omitempty"`
	Profile        string `json:"profile,omitempty"`
	// MatchServiceAccount is for labels that other pods have too.
	MatchServiceAccount bool `json:"matchServiceAccount,omitempty"`

	// Containers get the agent's files. If the pod has none of them, all its containers do.
	Containers []string `json:"containers,omitempty"`
	// CAFlags are the flags, without dashes, that name a file of CAs.
	CAFlags []string `json:"caFlags,omitempty"`
	// CAFiles are files of CAs that only a configuration names. Each counts if it lies in a volume.
	CAFiles []string `json:"caFiles,omitempty"`
	// AuthoritySecret is a Secret of the pod's namespace. If it exists, the agent signs with the CA in it.
	AuthoritySecret string            `json:"authoritySecret,omitempty"`
	AddLabels       map[string]string `json:"addLabels,omitempty"`
}

// Targets are sorted by name.
type Targets []Target

// BuiltIn returns the targets of the given platforms.
func BuiltIn(platforms ...string) (Targets, error) {
	var all Targets
	for _, platform := range platforms {
		text, err := builtIn.ReadFile("targets/" + platform + ".yaml")
		if err != nil {
			return nil, fmt.Errorf("%.64q is no platform; choose from %s", platform, strings.Join(Platforms, ", "))
		}
		all, err = all.With(text)
		if err != nil {
			return nil, fmt.Errorf("the list for %s %w", platform, err)
		}
	}
	return all, nil
}

// With adds the targets in a YAML file, which maps names to targets. Each replaces the one of its name.
// The errors are worded to follow the file's name.
func (ts Targets) With(text []byte) (Targets, error) {
	byName := ts.ByName()
	for document, err := range yamltree.Documents(text) {
		if err != nil {
			return nil, err
		}
		var added map[string]Target
		unknown, err := json.UnmarshalStrict(yamltree.JSON(document), &added)
		if err := cmp.Or(err, errors.Join(unknown...)); err != nil {
			return nil, fmt.Errorf("must map names to targets, as 'credctl inject --print-targets' does: %w", err)
		}
		for _, name := range slices.Sorted(maps.Keys(added)) {
			target := added[name]
			target.Name = name
			if target.Disabled {
				delete(byName, name)
				continue
			}
			if err := target.check(); err != nil {
				return nil, fmt.Errorf("has the target %.64q, %w", name, err)
			}
			byName[name] = target
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b Target) int { return cmp.Compare(a.Name, b.Name) }), nil
}

// ByName returns the targets in the form that With reads.
func (ts Targets) ByName() map[string]Target {
	byName := map[string]Target{}
	for _, target := range ts {
		byName[target.Name] = target
	}
	return byName
}

func (t *Target) check() error {
	switch {
	case len(validation.IsDNS1123Label(t.Name)) > 0:
		return errors.New("whose name may have only up to 63 small letters, digits and dashes")
	case !slices.Contains([]Place{ControlPlane, Platform, TenantCluster}, t.RunsIn):
		return fmt.Errorf("whose runsIn must be %s, %s or %s", ControlPlane, Platform, TenantCluster)
	case len(t.PodLabels) == 0:
		return errors.New("which needs podLabels, or it would match every pod")
	case t.MatchServiceAccount && t.ServiceAccount == "":
		return errors.New("whose matchServiceAccount needs a serviceAccount")
	case slices.ContainsFunc(t.CAFlags, func(flag string) bool { return flag == "" || flag[0] == '-' }):
		return errors.New("whose caFlags must be names with no leading dash")
	case slices.ContainsFunc(t.CAFiles, func(file string) bool { return !path.IsAbs(file) }):
		return errors.New("whose caFiles must be absolute paths")
	}
	for _, labels := range []map[string]string{t.PodLabels, t.AddLabels} {
		for key, value := range labels {
			if len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(value)) > 0 {
				return fmt.Errorf("whose label %.64q is not one that Kubernetes allows", key)
			}
		}
	}
	return nil
}

// Match returns the first target that a pod or a pod template is, or nil. The broker's own pods are never one.
func (ts Targets) Match(pod map[string]any) *Target {
	labels := child(child(pod, "metadata"), "labels")
	if labels["app.kubernetes.io/name"] == "credbroker" {
		return nil
	}
	for i := range ts {
		if ts[i].matches(labels, ServiceAccount(pod)) {
			return &ts[i]
		}
	}
	return nil
}

func (t *Target) matches(labels object, account string) bool {
	for key, value := range t.PodLabels {
		if labels[key] != value {
			return false
		}
	}
	return !t.MatchServiceAccount || account == t.ServiceAccount
}

// ServiceAccount returns the name of the account that a pod or a pod template runs as.
func ServiceAccount(pod map[string]any) string {
	spec := child(pod, "spec")
	return cmp.Or(text(spec, "serviceAccountName"), text(spec, "serviceAccount"), "default")
}

// HasAgent reports whether a pod or a pod template has an agent that intercepts. One that serves a preset does not.
func HasAgent(pod map[string]any) bool {
	return slices.ContainsFunc(allContainers(child(pod, "spec")), func(c object) bool {
		words := commandLine(c)
		isAgent := text(c, "name") == agentName || len(words) > 0 && path.Base(words[0]) == agentName
		return isAgent && len(flagValues(words, "intercept")) > 0
	})
}
