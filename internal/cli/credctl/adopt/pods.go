package adopt

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/kube/inject"
)

const (
	accountPrefix = "system:serviceaccount:"
	agentName     = "credbroker-agent"
)

// A pod is what adoption needs to know of one that runs, or is about to.
type pod struct {
	Name
	cluster               Cluster
	account               string
	labels                labels.Set
	target                *inject.Target
	hasAgent, hostNetwork bool
	isAgentDown           bool
}

func (p pod) subject() string { return accountPrefix + p.Namespace + ":" + p.account }

func (p pod) runsIn(place inject.Place) bool { return p.target != nil && p.target.RunsIn == place }

// platformOf returns "" for a target of the operator's own.
func platformOf(target *inject.Target) string {
	for _, platform := range inject.Platforms {
		if target != nil && strings.HasPrefix(target.Name, platform+"-") {
			return platform
		}
	}
	return ""
}

// listPods returns a cluster's pods by namespace.
func (a *Adopter) listPods(ctx context.Context, cluster Cluster) (map[string][]pod, error) {
	pods := map[string][]pod{}
	err := a.each(ctx, cluster, listing{resource: core("pods")}, func(o *kube.Object) {
		name, phase := nameOf(o), kube.Text(o, "status", "phase")
		isIgnored := slices.ContainsFunc(a.IgnorePods, func(p Pattern) bool { return p.matches(name) })
		if isIgnored || phase == "Succeeded" || phase == "Failed" || o.GetDeletionTimestamp() != nil {
			return
		}
		hostNetwork, _, _ := unstructured.NestedBool(o.Object, "spec", "hostNetwork")
		pods[name.Namespace] = append(pods[name.Namespace], pod{
			Name: name, cluster: cluster, account: inject.ServiceAccount(o.Object), labels: o.GetLabels(),
			target: a.Targets.Match(o.Object), hasAgent: inject.HasAgent(o.Object), hostNetwork: hostNetwork,
			isAgentDown: isAgentDown(o),
		})
	})
	return pods, err
}

// isAgentDown goes by what the kubelet has reported. A pod that is yet to be scheduled has no report.
func isAgentDown(o *kube.Object) bool {
	statuses := append(items(o, "status", "initContainerStatuses"), items(o, "status", "containerStatuses")...)
	return slices.ContainsFunc(statuses, func(status *kube.Object) bool {
		return status.Object["name"] == agentName && status.Object["ready"] != true
	})
}

func matchesSubject(pattern, subject string) bool {
	only := &config.Credential{Spec: config.CredentialSpec{Callers: []config.Caller{{Subject: pattern}}}}
	return authz.Lists(only, "", subject)
}

// admit does not look at nodeLabel, nor at which Issuer vouches for the pod's cluster.
func admit(c config.Caller, p pod) bool {
	hasLabels := labels.SelectorFromValidatedSet(labels.Set(c.WantedPodLabels())).Matches(p.labels)
	return matchesSubject(c.Subject, p.subject()) && hasLabels && (!c.NoHostNetwork || !p.hostNetwork)
}

// callers are entries of a Credential.
type callers []config.Caller

func (cs callers) list(p pod) bool {
	return slices.ContainsFunc(cs, func(c config.Caller) bool { return admit(c, p) })
}

// single reports whether an entry picks out the pod, and not just all that share an account or a namespace with it.
func (cs callers) single(p pod) bool {
	return slices.ContainsFunc(cs, func(c config.Caller) bool {
		isBroad := p.account == "default" || strings.HasSuffix(c.Subject, ":*")
		return admit(c, p) && (!isBroad || c.PodLabels != nil)
	})
}

// cover reports whether an entry is for any account of a namespace.
func (cs callers) cover(namespace string) bool {
	return slices.ContainsFunc(cs, func(c config.Caller) bool {
		withoutAccount := c.Subject[:strings.LastIndex(c.Subject, ":")+1]
		return matchesSubject(withoutAccount, accountPrefix+namespace+":")
	})
}

// callsCloud reports whether a target gets the key of this Credential's cloud, and uses it.
func (t *try) callsCloud(target *inject.Target) bool {
	cloud := t.credential.ProfileCloud()
	isUnknownAPI := cloud == "" && target.RunsIn != inject.Platform
	return !target.Optional && (target.Clouds == nil || slices.Contains(target.Clouds, cloud) || isUnknownAPI)
}

// checkPods objects to each pod that would call the cloud with a placeholder, and fail.
// namespaces are known to get a copy of the Secret.
func (t *try) checkPods(ctx context.Context, namespaces []string) error {
	var own, tenants callers
	for _, c := range t.credential.Spec.Callers {
		if slices.Contains(t.tenantIssuers, c.Issuer) {
			tenants = append(tenants, c)
		} else {
			own = append(own, c)
		}
	}
	needy, err := t.platformPods(ctx, own, append(namespaces, t.From.Namespace))
	if err != nil {
		return err
	}
	if len(needy) == 0 {
		t.warn("no pod was found that calls the cloud for it; if some run in another cluster, give --pods-kubeconfig")
	}
	for _, p := range needy {
		t.checkPod(p, own)
		t.checkAuthority(ctx, p)
	}
	if t.TenantKubeconfigs == nil {
		t.missTenantCluster(needy, tenants)
	}
	for _, path := range t.TenantKubeconfigs {
		if err := t.checkTenantCluster(ctx, path); err != nil {
			return err
		}
	}
	return nil
}

// platformPods returns the pods outside the tenant's cluster that need an agent.
func (t *try) platformPods(ctx context.Context, listed callers, namespaces []string) ([]pod, error) {
	var needy, shared []pod
	for _, cluster := range t.podClusters() {
		all, err := t.pods.get(cluster.Client, func() (map[string][]pod, error) { return t.listPods(ctx, cluster) })
		if err != nil {
			return nil, err
		}
		for _, namespace := range slices.Sorted(maps.Keys(all)) {
			isTenants := slices.Contains(namespaces, namespace) || listed.cover(namespace)
			for _, p := range all[namespace] {
				switch {
				case p.target != nil && !t.callsCloud(p.target):
				case isTenants && (p.runsIn(inject.ControlPlane) || p.target != nil && listed.list(p) || listed.single(p)):
					needy = append(needy, p)
				case p.runsIn(inject.Platform):
					shared = append(shared, p)
				}
			}
		}
	}
	// A cluster can run two platforms. The controllers of the other one never see this Secret.
	platforms := platformsOf(needy)
	for _, p := range shared {
		if platform := platformOf(p.target); len(platforms) == 0 || platform == "" || platforms[platform] {
			needy = append(needy, p)
		}
	}
	return needy, nil
}

func (a *Adopter) podClusters() []Cluster { return append([]Cluster{a.Platform}, a.Others...) }

func platformsOf(pods []pod) map[string]bool {
	platforms := map[string]bool{}
	for _, p := range pods {
		platforms[platformOf(p.target)] = true
	}
	delete(platforms, "")
	return platforms
}

func (t *try) checkPod(p pod, listed callers) {
	if !p.hasAgent {
		t.object("agent", "the pod %s in %s has no agent; have one injected, and restart the pod", p.Name, p.cluster.Name)
	}
	if p.isAgentDown {
		t.object("agent-ready", "the agent of the pod %s in %s is not ready; wait for it, or read its log",
			p.Name, p.cluster.Name)
	}
	if !listed.list(p) {
		t.object("caller", "the pod %s in %s runs as %s, and no entry in the callers of the Credential %s admits it; "+
			"list it there, or give --ignore-pods if it never uses the key",
			p.Name, p.cluster.Name, p.subject(), t.credential.Name)
	}
}

// checkAuthority only warns, since such a pod fails from the moment that a Credential lists it, whatever its key.
func (t *try) checkAuthority(ctx context.Context, p pod) {
	cloud := t.credential.ProfileCloud()
	if p.target == nil || p.target.AuthoritySecret == "" || cloud != "openstack" && cloud != "vsphere" {
		return
	}
	if _, err := t.get(ctx, p.cluster, Name{p.Namespace, p.target.AuthoritySecret}); err != nil {
		t.warn("on this cloud, the pod %s trusts its agent only with a lasting CA; see docs/injection.md: %v", p.Name, err)
	}
}

func (t *try) missTenantCluster(needy []pod, tenants callers) {
	if tenants != nil {
		t.object("tenant-cluster", "the Credential lists %s in the tenant's own cluster; give --tenant-kubeconfig",
			tenants[0].Subject)
		return
	}
	platforms := platformsOf(needy)
	for _, target := range t.Targets {
		if target.RunsIn == inject.TenantCluster && platforms[platformOf(&target)] && t.callsCloud(&target) {
			t.warn("the tenant's own cluster was not searched, and %s would need an agent there; give --tenant-kubeconfig",
				target.Name)
			return
		}
	}
}

func (t *try) checkTenantCluster(ctx context.Context, path string) error {
	client, err := kube.ConnectAsUser(path, "")
	if err != nil {
		return fmt.Errorf("--tenant-kubeconfig: %w", err)
	}
	all, err := t.listPods(ctx, Cluster{client, path})
	if err != nil {
		return err
	}
	listed := callers(t.credential.Spec.Callers)
	for _, namespace := range slices.Sorted(maps.Keys(all)) {
		for _, p := range all[namespace] {
			if p.runsIn(inject.TenantCluster) && t.callsCloud(p.target) || p.target == nil && listed.single(p) {
				t.checkPod(p, listed)
			}
		}
	}
	return nil
}
