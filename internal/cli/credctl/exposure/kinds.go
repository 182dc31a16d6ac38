package exposure

import (
	"context"
	_ "embed"
	"errors"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A kind is one list of a cluster.
type kind struct {
	// name is as kubectl takes it, such as Secret or Machine.cluster.k8s.io.
	name, path string
	// isEverywhere says that a server which lacks the kind is no cluster.
	isEverywhere bool
}

var (
	namespaces = kind{"Namespace", "/api/v1/namespaces", false}
	secrets    = kind{"Secret", "/api/v1/secrets", true}
	configMaps = kind{"ConfigMap", "/api/v1/configmaps", true}
	pods       = kind{"Pod", "/api/v1/pods", true}

	// builtIn are Kubernetes' kinds that have data, a pod's template, or annotations that people write.
	// Namespaces come first, since they tell which Secrets are the roots' sources.
	builtIn = []kind{
		namespaces, secrets, configMaps,
		{name: "PodTemplate", path: "/api/v1/podtemplates"},
		{name: "ReplicationController", path: "/api/v1/replicationcontrollers"},
		{name: "ServiceAccount", path: "/api/v1/serviceaccounts"},
		{name: "Service", path: "/api/v1/services"},
		{name: "Deployment", path: "/apis/apps/v1/deployments"},
		{name: "ReplicaSet", path: "/apis/apps/v1/replicasets"},
		{name: "StatefulSet", path: "/apis/apps/v1/statefulsets"},
		{name: "DaemonSet", path: "/apis/apps/v1/daemonsets"},
		{name: "ControllerRevision", path: "/apis/apps/v1/controllerrevisions"},
		{name: "Job", path: "/apis/batch/v1/jobs"},
		{name: "CronJob", path: "/apis/batch/v1/cronjobs"},
	}

	//go:embed kinds.txt
	platformKinds string

	kindForm = regexp.MustCompile(`^(?:\*|[A-Za-z0-9-]+)(?:\.[a-z0-9-]+)*$`)
)

// IsKind reports whether a text has the form of an entry in [Search.Kinds].
func IsKind(text string) bool { return kindForm.MatchString(text) }

// wantedKinds returns the entries of kinds.txt and the extra ones, by their group.
func wantedKinds(extra []string) map[string][]string {
	byGroup := map[string][]string{}
	for _, entry := range slices.Concat(strings.Split(platformKinds, "\n"), extra) {
		if IsKind(entry) {
			_, group, _ := strings.Cut(entry, ".")
			byGroup[group] = append(byGroup[group], entry)
		}
	}
	return byGroup
}

// discover returns the kinds to search in a cluster, besides Pods.
func (r *run) discover(ctx context.Context, c *Cluster) ([]kind, error) {
	var all metav1.APIGroupList
	if err := c.Reader.Get(ctx, "/apis", &all); err != nil {
		return nil, err
	}
	if all.Groups == nil {
		return nil, errors.New("the answer is not that of a Kubernetes API server")
	}
	core := metav1.APIGroup{Versions: []metav1.GroupVersionForDiscovery{{Version: "v1"}}}
	kinds := slices.Clone(builtIn)
	for _, group := range append(all.Groups, core) {
		if r.wanted[group.Name] == nil {
			continue
		}
		for _, k := range r.kindsOf(ctx, c, group) {
			isSame := func(other kind) bool { return other.path == k.path }
			if !slices.ContainsFunc(kinds, isSame) && !isSame(pods) {
				kinds = append(kinds, k)
			}
		}
	}
	return kinds, nil
}

// kindsOf returns each wanted resource of a group once. Cluster API's providers share groups, but not versions.
func (r *run) kindsOf(ctx context.Context, c *Cluster, group metav1.APIGroup) (kinds []kind) {
	seen := map[string]bool{}
	for _, version := range group.Versions { // The preferred one comes first.
		path, suffix := "/apis/"+group.Name+"/"+version.Version, "."+group.Name
		if group.Name == "" {
			path, suffix = "/api/v1", ""
		}
		var list metav1.APIResourceList
		if err := c.Reader.Get(ctx, path, &list); err != nil {
			r.unread(Place{Cluster: c.Name, Kind: "*" + suffix}, "cannot be discovered: "+r.safe(err.Error()))
			continue
		}
		for _, resource := range list.APIResources {
			isList := slices.Contains(resource.Verbs, "list") && !strings.Contains(resource.Name, "/")
			if isList && !seen[resource.Name] && r.wants(group.Name, resource) {
				seen[resource.Name] = true
				kinds = append(kinds, kind{name: r.safe(resource.Kind) + suffix, path: path + "/" + resource.Name})
			}
		}
	}
	return kinds
}

// wants reports whether any entry names a resource, and records which do.
func (r *run) wants(group string, resource metav1.APIResource) (isWanted bool) {
	for _, entry := range r.wanted[group] {
		name, _, _ := strings.Cut(entry, ".")
		if name == "*" || strings.EqualFold(name, resource.Name) || strings.EqualFold(name, resource.Kind) {
			r.served[entry], isWanted = true, true
		}
	}
	return isWanted
}
