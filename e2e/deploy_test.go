//go:build e2e

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/credbroker/credbroker/internal/brokertest"
	"github.com/credbroker/credbroker/internal/kubetest"
)

const deployPostgres = "replicas=3,database.type=postgres,database.postgres.secretName=database"

func deployPath(t *testing.T, name string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join("..", "deploy", name))
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func deployTemplate(t *testing.T, values ...string) []string {
	t.Helper()
	words := []string{"helm", "template", "credbroker", deployPath(t, "helm/credbroker"), "-n", "credbroker"}
	for _, value := range values {
		words = append(words, "--set", value)
	}
	return words
}

func deployRender(t *testing.T, values ...string) string {
	t.Helper()
	return newWorld(t).run(deployTemplate(t, values...)...)
}

// A deployCluster is shared by subtests, so its methods take the test to fail.
type deployCluster struct{ *kubetest.Cluster }

func (c deployCluster) run(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	out, err := c.Try(stdin, args...)
	if err != nil {
		t.Fatalf("kubectl %q: %v\n%s", args, err, out)
	}
	return out
}

func (c deployCluster) namespace(t *testing.T, name, labels string, accounts ...string) {
	t.Helper()
	manifests := []string{fmt.Sprintf("apiVersion: v1\nkind: Namespace\nmetadata: {name: %s, labels: {%s}}", name, labels)}
	for _, account := range accounts {
		manifests = append(manifests, fmt.Sprintf("apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: %s, namespace: %s}", account, name))
	}
	c.run(t, strings.Join(manifests, "\n---\n"), "create", "-f", "-")
}

func TestDeployToACluster(t *testing.T) {
	c := deployCluster{kubetest.Start(t)}
	c.namespace(t, "credbroker", "pod-security.kubernetes.io/enforce: restricted")
	t.Run("chart", func(t *testing.T) { deployChart(t, c) })
	t.Run("injection", func(t *testing.T) { admissionInjection(t, c) })
	t.Run("placement", func(t *testing.T) { admissionPlacement(t, c) })
}

func deployChart(t *testing.T, c deployCluster) {
	install := func(values ...string) (pod string) {
		t.Helper()
		c.run(t, deployRender(t, values...), "apply", "--warnings-as-errors", "-f", "-")
		spec := c.run(t, "", "-n", "credbroker", "get", "deployment", "credbroker", "-o", "jsonpath={.spec.template.spec}")
		pod = `{"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "credbroker-", "namespace": "credbroker"}, "spec": ` + spec + "}"
		c.run(t, pod, "create", "-f", "-")
		return pod
	}
	may := func(want string, questions ...string) {
		t.Helper()
		for _, question := range questions {
			out, _ := c.Try("", append([]string{"auth", "can-i", "--as=system:serviceaccount:credbroker:credbroker"}, strings.Fields(question)...)...)
			if !strings.HasPrefix(out, want) {
				t.Errorf("may the broker %s? Want %s, got %s", question, want, out)
			}
		}
	}
	c.namespace(t, "tenant", "")

	pod := install("tenantNamespaces={tenant}")
	Contains(t, pod, `"claimName":"credbroker"`, "--data-dir=")
	out, _ := c.Try(strings.Replace(pod, `"allowPrivilegeEscalation":false`, `"allowPrivilegeEscalation":true`, 1), "create", "-f", "-")
	Contains(t, out, `violates PodSecurity "restricted`) // So the profile was in force.
	may("yes", "watch secrets -n tenant", "get pods -n tenant", "create tokenreviews -A")
	may("no", "delete secrets -n tenant", "update secrets -n tenant", "list secrets -n credbroker", "list secrets -n default", "get nodes -A")

	pod = install(deployPostgres, "rbac.readNodes=true,rbac.allNamespaces=true,networkPolicy.allowEKSPodIdentity=true",
		"envFrom[0].secretRef.name=roots,env[0].name=HTTPS_PROXY,env[0].value=http://proxy.example,extraArgs={--caller-rate=500}",
		"nodeSelector.pool=platform,podLabels.team=platform,networkPolicy.metricsFrom[0].podSelector.matchLabels.app=prometheus")
	Contains(t, pod, `{"name":"CREDBROKER_DATABASE_URL","valueFrom":{"secretKeyRef":{"key":"url","name":"database"}}}`, `"roots"`, "--caller-rate=500")
	if strings.Contains(pod, "--data") {
		t.Errorf("with PostgreSQL, no argument may name a database: %s", pod)
	}
	may("yes", "list secrets -A", "get nodes -A")
	may("no", "delete secrets -A")
	Contains(t, c.run(t, "", "-n", "credbroker", "get", "poddisruptionbudget,networkpolicy", "-o", "yaml"),
		"maxUnavailable: 1", "- 169.254.0.0/16", "- fd00:ec2::/32", "cidr: 169.254.170.23/32")
}
