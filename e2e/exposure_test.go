//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// exposure runs with no rights but those of the manual's ClusterRole.
func exposure(p *platform) {
	const root = "exposed-0123456789abcdef"
	stand := placeholder.New(secret.New("key"), "exposed", "exposed", 1).Secret().Reveal()
	page, err := os.ReadFile("../docs/exposure.md")
	p.Must(err)
	p.Apply(string(regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(page)[1]) + fmt.Sprintf(`---
{apiVersion: v1, kind: Namespace, metadata: {name: exposed}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: exposed}}
---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: presets.kubermatic.k8c.io},
  spec: {group: kubermatic.k8c.io, scope: Cluster, names: {kind: Preset, plural: presets}, versions: [{name: v1,
    served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}
---
{apiVersion: v1, kind: Secret, type: %s, stringData: {token: %s}, metadata: {name: root, namespace: exposed,
  annotations: {credbroker.io/adopted-from: exposed/source, credbroker.io/swapped-at: %q}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: source, namespace: exposed}, stringData: {token: %s}}
---
{apiVersion: v1, kind: Pod, metadata: {name: old, namespace: exposed},
  spec: {containers: [{name: c, image: c, envFrom: [{secretRef: {name: source}}]}]}}
`, ours, root, time.Now().UTC().Format(time.RFC3339), stand))
	p.Kubectl("", "wait", "--for=condition=Established", "crd/presets.kubermatic.k8c.io")
	p.Apply("{apiVersion: kubermatic.k8c.io/v1, kind: Preset, metadata: {name: hetzner}, spec: {token: " + root + "}}")
	p.Kubectl("", "-n", "exposed", "patch", "pod", "old", "--subresource", "status", "-p", `{"status": {"phase": "Running",
		"containerStatuses": [{"name": "c", "state": {"running": {"startedAt": "2020-01-01T00:00:00Z"}}}]}}`)
	p.Kubectl("", "create", "clusterrolebinding", "exposure", "--clusterrole", "credbroker-exposure", "--serviceaccount", "exposed:default")
	kubeconfig := p.Kubeconfig(strings.TrimSpace(p.Kubectl("", "-n", "exposed", "create", "token", "default")))

	ends := func(status int, flags ...string) string {
		p.t.Helper()
		out, err := p.try(append([]string{"credctl", "exposure", "--roots-namespace", "exposed", "--kubeconfig", kubeconfig}, flags...)...)
		got := 0
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			got = exit.ExitCode()
		}
		if got != status || strings.Contains(out, root) || strings.Contains(out, stand) {
			p.t.Fatalf("want status %d and no secret, got %v:\n%s", status, err, out)
		}
		return out
	}
	Contains(p.t, ends(3), "Preset.kubermatic.k8c.io", "spec.token", "last-applied-configuration",
		"stale pod: read Secret source", "Copies: 2. Stale pods: 1. Not read: 0.")
	p.Kubectl("", "delete", "preset", "hetzner")
	Contains(p.t, ends(3, "-o", "json"), `"what": "stale pod"`, `"copies": 0`)
	p.Kubectl("", "-n", "exposed", "delete", "pod", "old")
	Contains(p.t, ends(0, "-o", "json", "--kubeconfig", p.Admin), `"findings": []`, `"clean": true`)
	Contains(p.t, ends(1, "--kind", "nodes"), "Node cannot be listed", "forbidden")
	p.Kubectl("{apiVersion: v1, kind: ConfigMap, metadata: {name: jar, namespace: exposed}, binaryData: {a.jar: UEsDBA==}}", "create", "-f", "-")
	Contains(p.t, ends(1), "holds zip", "--accept-unread")
	Contains(p.t, ends(0, "--accept-unread", "exposed/jar", "-o", "json"), `"clean": false`, `"accepted": 1`)
	Contains(p.t, ends(2, "--roots-namespace", "default"), "no root to look for")
}
