//go:build e2e

package e2e

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/credbroker/credbroker/internal/dev/throwaway"
	"github.com/credbroker/credbroker/internal/kube/inject"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// webhookValues has a target of the operator's own, and drops one of a platform's.
const webhookValues = `
webhook:
  enabled: true
  tenantHost: localhost
  targets:
    backup: {runsIn: platform, podLabels: {app: backup}}
    kubermatic-api: {disabled: true}
`

// restrictedController passes the restricted level, as Kubermatic's does.
const restrictedController = `
apiVersion: v1
kind: Pod
metadata: {name: controller, labels: {app: machine-controller}}
spec:
  automountServiceAccountToken: false
  securityContext: {runAsNonRoot: true, runAsUser: 65534, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: machine-controller
      image: controller
      args: [-command, '{"command": "controller", "args": ["-ca-bundle", "/pki/bundle.pem"]}']
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumeMounts: [{name: pki, mountPath: /pki}]
  volumes: [{name: pki, configMap: {name: pki}}]
`

// A webhookRig is a broker with the chart's flags, and an API server with the chart's webhooks.
// Only the ports and the files' paths differ from the chart's, and the Service leads to loopback.
type webhookRig struct {
	*world
	deployCluster
	broker *process
	// platform and tenant are the MutatingWebhookConfigurations of the two kinds of cluster.
	platform, tenant string
}

func newWebhookRig(t *testing.T, c deployCluster) *webhookRig {
	r := &webhookRig{world: newWorld(t), deployCluster: c}
	cert, key := r.CA.Issue(x509.ExtKeyUsageServerAuth, "credbroker.credbroker.svc", "localhost")
	r.Write("tls.crt", string(cert))
	r.Write("tls.key", string(key))
	rendered := r.world.run(append(deployHelm(t, "template credbroker"),
		"--values", r.Write("values.yaml", webhookValues), "--set-file", "webhook.caBundle=ca.crt")...)

	var flags []string
	for document := range strings.SplitSeq(rendered, "\n---\n") {
		var o struct {
			Kind string
			Data map[string]string
			Spec struct {
				Template struct {
					Spec struct{ Containers []struct{ Args []string } }
				}
			}
		}
		r.Must(yaml.Unmarshal([]byte(document), &o))
		switch o.Kind {
		case "MutatingWebhookConfiguration":
			r.platform = document
		case "ConfigMap":
			r.tenant += o.Data["manifest"]
			for name, content := range o.Data {
				r.Write("webhook/"+name, content)
			}
		case "Deployment":
			for _, arg := range o.Spec.Template.Spec.Containers[0].Args {
				if strings.HasPrefix(arg, "--webhook-") {
					flags = append(flags, strings.Replace(arg, "/etc/credbroker/", "", 1))
				}
			}
		}
	}
	r.broker, _ = r.serve(append(flags, "--webhook-listen=127.0.0.1:0")...)
	_, port, err := net.SplitHostPort(r.await(r.broker, `msg=serving .*webhook=(\S+)`))
	r.Must(err)
	r.platform = strings.ReplaceAll(r.platform, `"port":9443`, `"port":`+port)
	r.tenant = strings.ReplaceAll(r.tenant, ":9443/tenant/AUDIENCE", ":"+port+"/tenant/credbroker-acme")
	c.run(t, "", "-n", "credbroker", "delete", "service", "credbroker", "--ignore-not-found")
	c.run(t, "", "-n", "credbroker", "create", "service", "externalname", "credbroker", "--external-name=localhost")
	return r
}

// admit returns what the API server would store, or why it would not.
func (r *webhookRig) admit(namespace, pods, output string) (string, error) {
	return r.Try(pods, "-n", namespace, "create", "--dry-run=server", "-o", output, "-f", "-")
}

// webhookPods returns by name a pod for each target, and pods that differ from it in one thing.
func webhookPods(targets inject.Targets) (pods map[string]map[string]any, accounts []string) {
	pods, accounts = map[string]map[string]any{}, []string{"default"}
	add := func(name, account string, labels map[string]any) {
		pods[name] = map[string]any{
			"apiVersion": "v1", "kind": "Pod", "metadata": map[string]any{"name": name, "labels": labels},
			"spec": map[string]any{"serviceAccountName": account, "containers": []any{map[string]any{"name": "a", "image": "a"}}},
		}
	}
	add("backup", "default", map[string]any{"app": "backup"})
	add("broker", "default", map[string]any{"app": "backup", "app.kubernetes.io/name": "credbroker"})
	for _, target := range targets {
		labels := map[string]any{}
		for key, value := range target.PodLabels {
			labels[key] = value
		}
		add(target.Name, "default", labels)
		if target.MatchServiceAccount {
			accounts = append(accounts, target.ServiceAccount)
			add(target.Name+"-with-account", target.ServiceAccount, labels)
		}
		for i, key := range slices.Sorted(maps.Keys(labels)) {
			other := maps.Clone(labels)
			other[key] = "other"
			add(fmt.Sprint(target.Name, "-unlike-", i), "default", other)
		}
	}
	return pods, accounts
}

// check creates the pods. Those that the broker takes for targets must get the answer, and all others stay unchanged.
func (r *webhookRig) check(pods map[string]map[string]any, targets inject.Targets, answer string) {
	r.t.Helper()
	list, err := json.Marshal(map[string]any{"apiVersion": "v1", "kind": "List", "items": slices.Collect(maps.Values(pods))})
	r.Must(err)
	out, _ := r.admit("targets", string(list), `jsonpath=<{.metadata.name}:{.spec.initContainers[*].name}>`)
	for name, pod := range pods {
		got, want := "refused", "unchanged"
		if targets.Match(pod) != nil {
			want = answer
		}
		if strings.Contains(out, "<"+name+":>") {
			got = "unchanged"
		} else if strings.Contains(out, "<"+name+":credbroker-agent>") {
			got = "injected"
		}
		if got != want {
			r.t.Errorf("the pod %s is %s, want %s", name, got, want)
		}
	}
}

func admissionWebhook(t *testing.T, c deployCluster) {
	r := newWebhookRig(t, c)
	builtIn, err := inject.BuiltIn(inject.Platforms...)
	r.Must(err)
	allTargets, err := builtIn.With([]byte(strings.SplitAfter(webhookValues, "targets:\n")[1]))
	r.Must(err)
	platformTargets := slices.DeleteFunc(slices.Clone(allTargets), func(t inject.Target) bool { return t.RunsIn == inject.TenantCluster })
	pods, accounts := webhookPods(builtIn)
	c.namespace(t, "targets", "", accounts...)
	c.namespace(t, "hardened", "pod-security.kubernetes.io/enforce: restricted", "default")
	_, _ = c.Try("", "-n", "kube-system", "create", "serviceaccount", "default") // Another subtest may have.

	c.run(t, r.platform, "create", "-f", "-")
	var admitted string
	r.eventually("the webhook", func() bool {
		admitted, _ = r.admit("hardened", restrictedController, "jsonpath={.spec}")
		return strings.Contains(admitted, "credbroker-agent")
	})
	admissionCheckToken(t, admitted)
	Contains(t, admitted, "--addr=credbroker.credbroker.svc:8443", `"mountPath":"/pki/bundle.pem"`)
	ca, _ := r.admit("hardened", restrictedController, `jsonpath={.metadata.annotations.credbroker\.io/ca}`)
	if ca != string(r.CA.PEM) {
		t.Errorf("the pod has the CA %q, want the broker's", ca)
	}
	out, _ := r.admit("hardened", strings.Replace(restrictedController, "runAsUser: 65534", "runAsUser: 0", 1), "name")
	Contains(t, out, `violates PodSecurity "restricted`) // So the level was in force.
	out, _ = r.admit("targets", strings.ReplaceAll(restrictedController, "name: pki", "name: credbroker-state"), "name")
	Contains(t, out, "denied the request", "a volume named credbroker-state")
	r.check(pods, platformTargets, "injected")

	const driver = `{apiVersion: v1, kind: Pod, metadata: {name: driver, labels: {app: csi-azuredisk-controller}},
  spec: {hostNetwork: true, containers: [{name: azuredisk, image: driver}]}}`
	c.run(t, r.tenant, "create", "-f", "-")
	r.eventually("the webhook of a tenant's cluster", func() bool {
		out, _ = r.admit("kube-system", "---\n"+driver, "jsonpath={.spec}")
		return strings.Contains(out, "credbroker-agent")
	})
	Contains(t, out, `"audience":"credbroker-acme"`, "--addr=localhost:8443", "NET_BIND_SERVICE")
	r.check(pods, allTargets, "injected")
	// No review was unchanged, so the API server has asked about no pod that is no target.
	Contains(t, r.webhookMetrics(r.broker), `webhook_reviews_total{result="refused"} 1`, `webhook_reviews_total{result="unchanged"} 0`)

	r.Must(r.broker.stop(syscall.SIGTERM))
	r.check(pods, allTargets, "refused")
	if out, err := r.admit("kube-system", restrictedController, "name"); err != nil {
		t.Errorf("with no broker, a pod of the platform's kube-system is refused: %s", out)
	}
	// credctl gives the same pod, which then needs no webhook.
	offline := r.world.run("credctl", "inject", "-f", r.Write("pod.yaml", restrictedController), "--platform", "kubermatic",
		"--image", "registry.example/credbroker:0.2.0", "--broker", "credbroker.credbroker.svc:8443")
	out, _ = r.admit("hardened", offline, "jsonpath={.spec}")
	if diff := gocmp.Diff(admissionNormal(t, admitted), admissionNormal(t, out)); diff != "" {
		t.Errorf("the webhook (-) and credctl (+) differ:\n%s", diff)
	}
}

func (w *world) webhookMetrics(broker *process) string {
	reply, err := http.Get("http://" + w.await(broker, `msg=serving .*metrics=(\S+)`) + "/metrics")
	w.Must(err)
	defer reply.Body.Close()
	metrics, err := io.ReadAll(reply.Body)
	w.Must(err)
	return string(metrics)
}

// With no other flag than the image, the broker's address and CA come from its certificate.
func TestWebhookListener(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	broker, addr := w.serve("--webhook-listen=127.0.0.1:0", "--webhook-image=agent", "--memory-limit=128Mi")
	webhook := w.await(broker, `msg=serving .*webhook=(\S+)`)
	for range 140 { // The listener has room for 128.
		idle, err := net.Dial("tcp", webhook)
		w.Must(err)
		t.Cleanup(func() { _ = idle.Close() })
	}
	renewed := throwaway.NewCA()
	cert, key := renewed.Issue(x509.ExtKeyUsageServerAuth, "127.0.0.1")
	w.Write("tls.crt", string(cert)+string(renewed.PEM))
	w.Write("tls.key", string(key))

	pod, err := yaml.YAMLToJSON([]byte(restrictedController))
	w.Must(err)
	body := fmt.Sprintf(`{"apiVersion": "admission.k8s.io/v1", "request": {"operation": "CREATE", "kind": {"kind": "Pod"}, "object": %s}}`, pod)
	var review struct{ Response struct{ Patch []byte } }
	w.Must(json.Unmarshal([]byte(w.run("curl", "-sSf", "--cacert", w.Write("renewed.crt", string(renewed.PEM)), "-d", body, "https://"+webhook)), &review))
	_, port, _ := net.SplitHostPort(addr)
	Contains(t, string(review.Response.Patch), "--addr=broker.test:"+port, strings.ReplaceAll(string(renewed.PEM), "\n", `\n`))
	if metrics := w.webhookMetrics(broker); !regexp.MustCompile(`evicted_total\{listener="webhook"\} [1-9]`).MatchString(metrics) {
		t.Error("no idle connection was closed to make room")
	}
}

func TestWebhookChartValues(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	const certManager = "webhook.enabled=true,tls.certManager.enabled=true,tls.certManager.issuerRef.name=platform-ca"
	w.run(deployHelm(t, "lint --strict", certManager)...)
	Contains(t, w.run(deployHelm(t, "template credbroker", certManager)...),
		"cert-manager.io/inject-ca-from: credbroker/credbroker", "--webhook-ca-file=/etc/credbroker/tls/ca.crt",
		"ports: [{port: 9443}]", `pod-label-selector-namespace-alias":"credbroker"`, "from-api-allowed-ports")
	if out := w.run(deployHelm(t, "template credbroker", certManager, "webhook.platforms={kubermatic}")...); strings.Contains(out, "gardener") {
		t.Errorf("a platform that was not chosen is in the chart:\n%s", out)
	}
	for values, refusal := range map[string]string{
		"webhook.enabled=true":                             "needs the broker's CA",
		certManager + ",webhook.tenantHost=broker.test":    "needs webhook.caBundle",
		certManager + ",webhook.targets.a.runsIn=platform": "podLabels",
		certManager + ",webhook.audience=null":             "--reset-then-reuse-values",
	} {
		Contains(t, w.fails(deployHelm(t, "template credbroker", values)...), refusal)
	}

	fromWindows := "\ufeff" + strings.ReplaceAll(string(w.CA.PEM), "\n", "\r\n")
	command := append(deployHelm(t, "template credbroker", "webhook.enabled=true"),
		"--set-file", "webhook.caBundle="+w.Write("windows.crt", fromWindows+fromWindows))
	Contains(t, w.run(command...), `"caBundle":"`+base64.StdEncoding.EncodeToString(slices.Concat(w.CA.PEM, w.CA.PEM))+`"`)

	Contains(t, w.run(deployHelm(t, "template credbroker --kube-version 1.35.0", "injection.enabled=true")...), "k8s.io/v1beta1")
	out := w.run(deployHelm(t, "template credbroker --kube-version 1.36.0-eks", "injection.enabled=true")...)
	if strings.Contains(out, "beta") || !strings.Contains(out, "kind: MutatingAdmissionPolicy") {
		t.Errorf("from Kubernetes 1.36, the policies need no beta API:\n%s", out)
	}
}
