//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// admissionPod is a pod with lines added to its spec.
func admissionPod(namespace, spec string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: Pod\nmetadata: {name: app, namespace: %s}\nspec:\n  containers: [{name: app, image: app}]\n  %s\n", namespace, spec)
}

func admissionPlacement(t *testing.T, c deployCluster) {
	const (
		taint       = "may not tolerate the control-plane taint"
		name        = "may not choose a node by name"
		toleration  = "tolerations: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]"
		blanket     = "tolerations: [{operator: Exists}]"
		affinity    = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{%s: [{key: %s, operator: %s, values: [one]}]}]}}}"
		daemonSets  = "--as=system:serviceaccount:kube-system:daemon-set-controller"
		ofDaemonSet = "metadata: {ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: logs, uid: a}], "
	)
	byField := fmt.Sprintf(affinity, "matchFields", "metadata.name", "In")
	c.namespace(t, "apps", "", "default", "tolerant", "pinned", "self-made")
	c.run(t, "", "-n", "kube-system", "create", "serviceaccount", "default")
	c.run(t, admissionPod("apps", blanket+"\n  nodeName: one"), "create", "-f", "-") // It is older than the policy.

	c.namespace(t, "shoot", "gardener.cloud/role: shoot", "default")
	c.namespace(t, "project", "gardener.cloud/role: project", "default")

	c.install(t, "placementPolicy.enabled=true", `placementPolicy.tolerantNamespaces.gardener\.cloud/role={shoot,extension}`)
	c.run(t, "", "create", "clusterrolebinding", "tolerant", "--clusterrole=credbroker-control-plane", "--serviceaccount=apps:tolerant")
	c.run(t, "", "create", "clusterrolebinding", "pinned", "--clusterrole=credbroker-node-name", "--serviceaccount=apps:pinned")
	c.run(t, "", "-n", "apps", "create", "rolebinding", "self-made", "--clusterrole=cluster-admin", "--serviceaccount=apps:self-made")
	create := func(pod string, flags ...string) (string, error) {
		return c.Try(strings.Replace(pod, "name: app,", "name: new,", 1), append([]string{"create", "--dry-run=server", "-f", "-"}, flags...)...)
	}
	newWorld(t).eventually("the policy", func() bool {
		out, _ := create(admissionPod("apps", toleration))
		return strings.Contains(out, taint)
	})

	in := func(spec string) string { return admissionPod("apps", spec) }
	with := func(metadata, spec string) string { return strings.Replace(in(spec), "metadata: {", metadata, 1) }
	mirror := with("metadata: {annotations: {kubernetes.io/config.mirror: a}, ", blanket+"\n  nodeName: one")
	for _, test := range []struct {
		what, pod, refusal string
		flags              []string
	}{
		{"a plain pod", in(""), "", nil},
		{"another taint", in("tolerations: [{key: gpu, operator: Exists}]"), "", nil},
		{"a pool of nodes", in("nodeSelector: {pool: one}"), "", nil},
		{"avoiding a node", in(fmt.Sprintf(affinity, "matchExpressions", "kubernetes.io/hostname", "NotIn")), "", nil},
		{"the toleration", in(toleration), taint, nil},
		{"the taint's old name", in("tolerations: [{key: node-role.kubernetes.io/master, operator: Exists}]"), taint, nil},
		{"every taint", in(blanket), taint, nil},
		{"every taint of one effect", in(`tolerations: [{key: "", operator: Exists, effect: NoSchedule}]`), taint, nil},
		{"nodeName", in("nodeName: one"), name, nil},
		{"a hostname selector", in("nodeSelector: {kubernetes.io/hostname: one}"), name, nil},
		{"a hostname affinity", in(fmt.Sprintf(affinity, "matchExpressions", "kubernetes.io/hostname", "In")), name, nil},
		{"a field affinity", in(byField), name, nil},
		{"a permitted toleration", in(toleration + "\n  serviceAccountName: tolerant"), "", nil},
		{"a permitted nodeName", in("nodeName: one\n  serviceAccountName: pinned"), "", nil},
		{"nodeName with the other permission", in("nodeName: one\n  serviceAccountName: tolerant"), name, nil},
		{"a toleration with the other permission", in(blanket + "\n  serviceAccountName: pinned"), taint, nil},
		{"a RoleBinding in its own namespace", in(blanket + "\n  serviceAccountName: self-made"), taint, nil},
		{"kube-system", admissionPod("kube-system", blanket+"\n  nodeName: one"), "", nil},
		{"the toleration in a tolerant namespace", admissionPod("shoot", toleration), "", nil},
		{"every taint in a tolerant namespace", admissionPod("shoot", blanket), taint, nil},
		{"nodeName in a tolerant namespace", admissionPod("shoot", "nodeName: one"), name, nil},
		{"the toleration with another value of that label", admissionPod("project", toleration), taint, nil},
		{"a DaemonSet's pod", with(ofDaemonSet, byField), "", []string{daemonSets}},
		{"a DaemonSet's pod with every taint", with(ofDaemonSet, byField+"\n  "+blanket), taint, []string{daemonSets}},
		{"a pod that claims a DaemonSet", with(ofDaemonSet, byField), name, nil},
		{"a mirror pod", mirror, "", []string{"--as=system:node:one", "--as-group=system:nodes"}},
		{"a pod that claims to be a mirror", mirror, taint, nil},
	} {
		if out, err := create(test.pod, test.flags...); (err == nil) != (test.refusal == "") || !strings.Contains(out, test.refusal) {
			t.Errorf("%s: want the refusal %q, got: %s", test.what, test.refusal, out)
		}
	}

	c.run(t, "", "-n", "apps", "label", "pod", "app", "still=editable")
	c.run(t, strings.Replace(in("schedulingGates: [{name: wait}]"), "name: app,", "name: gated,", 1), "create", "-f", "-")
	for patch, refusal := range map[string]string{
		`{"op": "add", "path": "/spec/tolerations/-", "value": {"operator": "Exists"}}`:           taint,
		`{"op": "add", "path": "/spec/nodeSelector", "value": {"kubernetes.io/hostname": "one"}}`: name,
	} {
		out, _ := c.Try("", "-n", "apps", "patch", "pod", "gated", "--type=json", "-p", "["+patch+"]")
		Contains(t, out, refusal)
	}
}

// admissionControllers have the parts of each platform's pod that matter. Every root has "real-" in its name or value.
var admissionControllers = []struct{ name, patch, labels, spec string }{
	{"machine-controller", "machine-controller", "{app: machine-controller}", `{
		shareProcessNamespace: true,
		initContainers: [{name: prober, image: prober}],
		containers: [{name: logs, image: logs}, {name: machine-controller, image: controller, env: [
			{name: AWS_ACCESS_KEY_ID, valueFrom: {secretKeyRef: {name: real-keys, key: id}}},
			{name: AWS_SECRET_ACCESS_KEY, value: real-secret},
			{name: KEPT, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]}]}`},
	{"webhook", "machine-controller", "{app: machine-controller-webhook}", `{
		containers: [{name: machine-controller, image: controller, env: [
			{name: AWS_ACCESS_KEY_ID, value: real-id},
			{name: AWS_SECRET_ACCESS_KEY, valueFrom: {secretKeyRef: {name: real-keys, key: secret, optional: true}}}]}]}`},
	{"gardener", "", "{app: kubernetes, role: machine-controller-manager}", `{
		automountServiceAccountToken: false,
		containers: [{name: machine-controller-manager, image: manager}, {name: machine-controller-manager-provider-aws, image: provider}]}`},
	{"cluster-api", "cluster-api", "{cluster.x-k8s.io/provider: infrastructure-aws}", `{
		containers: [{name: manager, image: provider,
			env: [{name: AWS_SHARED_CREDENTIALS_FILE, value: /home/.aws/credentials}],
			volumeMounts: [{name: cert, mountPath: /cert}, {name: credentials, mountPath: /home/.aws}]}],
		volumes: [{name: cert, secret: {secretName: cert}}, {name: credentials, secret: {secretName: real-keys}}]}`},
}

func admissionInjection(t *testing.T, c deployCluster) {
	c.namespace(t, "cluster-acme", "credbroker.io/inject: enabled", "default")
	c.namespace(t, "unlabelled", "", "default")
	c.namespace(t, "strict", "credbroker.io/inject: enabled, pod-security.kubernetes.io/enforce: restricted", "default")
	c.install(t, "injection.enabled=true")
	admit := func(namespace, labels, spec string) string {
		t.Helper()
		pod := fmt.Sprintf("apiVersion: v1\nkind: Pod\nmetadata: {name: controller, labels: %s}\nspec: %s", labels, strings.ReplaceAll(spec, "\t", " "))
		return c.run(t, pod, "-n", namespace, "create", "--dry-run=server", "-o", "jsonpath={.spec}", "-f", "-")
	}

	for _, controller := range admissionControllers {
		var injected string
		newWorld(t).eventually("the policy for "+controller.name, func() bool {
			injected = admit("cluster-acme", controller.labels, controller.spec)
			return strings.Contains(injected, "credbroker-agent")
		})
		if strings.Contains(injected, "real-") {
			t.Errorf("%s still has its keys: %s", controller.name, injected)
		}
		admissionCheckToken(t, injected)
		if controller.patch == "machine-controller" {
			Contains(t, injected, `{"name":"AWS_ACCESS_KEY_ID","value":"CREDBROKER"}`,
				`{"name":"AWS_SECRET_ACCESS_KEY","valueFrom":{"secretKeyRef":{"key":"value","name":"credbroker-placeholder"}}}`)
		}

		if controller.patch == "" {
			continue
		}

		// The plain patch gives the same pod, and the policy leaves that one alone.
		deployment := fmt.Sprintf("apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: a}\nspec: {template: {spec: %s}}", strings.ReplaceAll(controller.spec, "\t", " "))
		patched := c.run(t, deployment, "patch", "--local", "-f", "-", "--patch-file", deployPath(t, "agent/"+controller.patch+".yaml"), "-o", "jsonpath={.spec.template.spec}")
		admissionCheckToken(t, patched)
		if controller.patch == "machine-controller" {
			again := "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: a}\nspec: {template: {spec: " + patched + "}}"
			Contains(t, c.run(t, again, "patch", "--local", "-f", "-", "--patch-file", deployPath(t, "agent/machine-controller-openstack.yaml"), "-o", "yaml"),
				"CREDBROKER_POD_KEY", "CREDBROKER_PLACEHOLDER", "/openstack/$(POD_UID)/identity/v3")
		}
		if diff := gocmp.Diff(admissionNormal(t, injected), admissionNormal(t, admit("cluster-acme", controller.labels, patched))); diff != "" {
			t.Errorf("%s: the policy (-) and the patch (+) differ:\n%s", controller.name, diff)
		}
	}

	first := admissionControllers[0]
	for what, spec := range map[string]string{
		"another namespace":         admit("unlabelled", first.labels, first.spec),
		"another pod":               admit("cluster-acme", "{app: etcd}", first.spec),
		"another cloud's container": admit("cluster-acme", "{role: machine-controller-manager}", "{containers: [{name: provider-gcp, image: a}]}"),
	} {
		if strings.Contains(spec, "credbroker") {
			t.Errorf("%s got the agent: %s", what, spec)
		}
	}
	Contains(t, admit("strict", first.labels, `{containers: [{name: machine-controller, image: a, securityContext: {runAsNonRoot: true,
		allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}}]}`), "credbroker-agent")
}

// admissionCheckToken wants the agent to start first, and no other container to reach its token.
func admissionCheckToken(t *testing.T, text string) {
	t.Helper()
	var spec struct {
		ShareProcessNamespace      bool
		InitContainers, Containers []struct {
			Name, RestartPolicy string
			VolumeMounts        []struct{ Name string }
		}
		Volumes []struct {
			Name      string
			Projected json.RawMessage
		}
	}
	if err := json.Unmarshal([]byte(text), &spec); err != nil {
		t.Fatal(err)
	}
	var holders []string
	for _, volume := range spec.Volumes {
		for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
			if strings.Contains(string(volume.Projected), `"audience":"credbroker"`) && slices.Contains(container.VolumeMounts, struct{ Name string }{volume.Name}) {
				holders = append(holders, container.Name)
			}
		}
	}
	if agent := spec.InitContainers[0]; agent.RestartPolicy != "Always" || spec.ShareProcessNamespace ||
		agent.Name != "credbroker-agent" || !slices.Equal(holders, []string{agent.Name}) {
		t.Errorf("want a sidecar that alone has the token, but %q have it: %s", holders, text)
	}
}

// admissionNormal sorts a pod spec's named lists, and drops the token with a random name that every pod gets.
func admissionNormal(t *testing.T, text string) (spec any) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &spec); err != nil {
		t.Fatal(err)
	}
	name := func(v any) string {
		object, _ := v.(map[string]any)
		name, _ := object["name"].(string)
		return name
	}
	var normal func(any) any
	normal = func(v any) any {
		switch v := v.(type) {
		case map[string]any:
			for key := range v {
				v[key] = normal(v[key])
			}
		case []any:
			v = slices.DeleteFunc(v, func(e any) bool { return strings.HasPrefix(name(normal(e)), "kube-api-access-") })
			slices.SortStableFunc(v, func(a, b any) int { return cmp.Compare(name(a), name(b)) })
			return v
		}
		return v
	}
	return normal(spec)
}
